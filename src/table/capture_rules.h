/*
 * What a table must be like for its changes to be captured. Nothing here reads the catalog, so DDL,
 * check() and the relay judge alike.
 */
#ifndef PGLSN_TABLE_CAPTURE_RULES_H
#define PGLSN_TABLE_CAPTURE_RULES_H

#include "server/problem.h"
#include "table/description.h"

/* For the captured table itself or a partition, whichever holds rows. NULL if it is fit. */
extern Problem *capture_rules_problem(const Description *captured, const Description *member);

/* Whether a change from the first, which may be NULL, is one that the relay had to know of. */
extern bool capture_rules_differ(const Description *old, const Description *current);

/* Whether the records, their key or the filter have any use for the field. */
extern bool capture_rules_needs(const Description *captured, const CaptureField *field);

/*
 * For two descriptions of one captured table: whether the later capture sends this field of every
 * row that the earlier one did. Any other filter counts as a narrower one.
 */
extern bool capture_rules_still_send(const Description *old, const Description *current,
									 const CaptureField *field);

#endif
