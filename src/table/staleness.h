/*
 * What a change to a captured table, or to its capture, does to the records that its topic already
 * has. Nothing here reads the catalog, so the judgement is the same for any server.
 */
#ifndef PGLSN_TABLE_STALENESS_H
#define PGLSN_TABLE_STALENESS_H

#include "table/description.h"
#include "table/stale_cause.h"

/* All zeros is none. */
typedef struct Staleness
{
	StaleCauses causes;
	const char *words[STALE_CAUSE_COUNT]; /* for a mark of that cause, or NULL */
} Staleness;

/* Whether a column that has just been added has a value in the rows that were there. */
typedef bool (*IsFilled)(const Description *table, const char *column);

/*
 * For two descriptions of one table that is captured to one topic. Their filters are not compared,
 * since a renamed column changes a filter's text and not its meaning.
 */
extern Staleness staleness_of_change(const Description *old, const Description *current,
									 IsFilled is_filled);

/*
 * Of a change that gives a column other values. `cause` is for the values themselves, and `what`
 * follows the column's name.
 */
extern Staleness staleness_of_rewrite(const Description *table, const char *column,
									  StaleCause cause, const char *what);

/*
 * Whether equal rows of the two tables get keys with the same bytes, if the tables have one name.
 */
extern bool staleness_keeps_keys(const Description *old, const Description *current);

#endif
