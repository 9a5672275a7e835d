/*
 * Tells whoever changes a captured table, or its capture, what that does to the topic.
 */
#ifndef PGLSN_DDL_CAPTURE_WARNINGS_H
#define PGLSN_DDL_CAPTURE_WARNINGS_H

#include "table/description.h"

/* `by_hand` if it is the capture that was changed. */
extern void capture_warnings_of_change(const Description *old, const Description *current,
									   bool by_hand);

/* Rows change with no event. `cause` follows "since". */
extern void capture_warnings_of_rewrite(const Description *table, const char *cause);

#endif
