/*
 * A capture's filter, which may have what a relayed view's condition may.
 *
 * It is stored as the relay runs it: over built-in types, with an enum as its label's text and
 * each constant in a form that reads the same under any settings. So only the names and types of
 * its columns can outdate it. These need a transaction, and raise an error if it is refused.
 */
#ifndef PGLSN_CATALOG_CAPTURE_FILTER_H
#define PGLSN_CATALOG_CAPTURE_FILTER_H

#include "nodes/nodes.h"

#include "table/description.h"

/* The raw tree of text that is one expression and nothing more. `what` is for the error. */
extern Node *capture_filter_parse(const char *text, const char *what);

/* The stored form of a filter as a user has typed it, under this session's settings. */
extern char *capture_filter_normalize(const Description *table, const char *typed);

/*
 * Compiles the capture's stored filter into table->filter, and stores its text anew with the
 * present column names. `named` is the description whose column names the stored text has: the
 * table as it is, or as it was before a rename.
 */
extern void capture_filter_compile(Description *table, const Description *named);

/*
 * Whether each row that passes the filter of `narrow` can be shown to pass that of `wide`. Those
 * are two captures of `table`, and either may have no filter.
 */
extern bool capture_filter_implies(const Description *narrow, const Description *wide,
								   const Description *table);

extern bool capture_filter_has_label(const char *stored, const char *label);

#endif
