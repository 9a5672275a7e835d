/*
 * Leaves the stale marks that DDL and changes to captures call for. They are written in the
 * statement's own transaction, so they commit with it. Whether a snapshot follows is for the relay
 * to decide; see relay/snapshot/auto_snapshots.h. These need a transaction.
 */
#ifndef PGLSN_DDL_CAPTURE_MARKS_H
#define PGLSN_DDL_CAPTURE_MARKS_H

#include "nodes/nodes.h"

#include "ddl/tracking_cause.h"
#include "table/description.h"

/*
 * For a table that had a capture of its own, or has one, or both. Either description may be NULL.
 * `current` is about to be recorded.
 */
extern void capture_marks_of_change(const Description *old, const Description *current,
									TrackingCause cause);

/* For a captured table, when pglsn_kafka.topic_prefix or the database's name has changed. */
extern void capture_marks_of_prefix(const Description *table, const char *old_prefix,
									const char *prefix);

/* For a captured table, when the values of a type, by its name, are written in another way. */
extern void capture_marks_of_type(const Description *table, const char *type, const char *what);

/* What a statement did that no description shows. Each is a list of OIDs. */
typedef struct StatementEffects
{
	const List *changed;  /* relations */
	const List *reshaped; /* relations and composite types that gained or lost a column */
	const List *emptied;  /* captured tables that lost a partition with rows */
} StatementEffects;

/* Whether capture_marks_of_statement() may have work. This reads no table. */
extern bool capture_marks_may_follow(const Node *statement, const StatementEffects *effects);

/* Call it when the statement has run. */
extern void capture_marks_of_statement(const Node *statement, const StatementEffects *effects);

#endif
