/*
 * Which tables can have retention. set_retention() refuses by these, and the worker asks again,
 * since tables change. All need a transaction; those that return nothing raise an error.
 */
#ifndef PGLSN_RETENTION_RULES_H
#define PGLSN_RETENTION_RULES_H

#include "storage/lockdefs.h"
#include "utils/relcache.h"

#include "retention/retention.h"

/* Whether the rows that commit to the table now are events, given pglsn_kafka.tables. */
extern bool retention_is_relayed(Oid table, const List *patterns);

/* The source is a lasting table of a user's, and `keep` is a length of time that suits it. */
extern void retention_validate(const Retention *retention);

typedef struct TimeColumn
{
	AttrNumber number; /* invalid if retention has none */
	Oid type;		   /* without domains */
} TimeColumn;

/* The column in this table, the source or one of its partitions. An error if it is unfit. */
extern TimeColumn retention_time_column(const Retention *retention, Oid table);

/* The worker can act as the source's owner on this member, whose rows all reach the WAL. */
extern void retention_check_member(Oid source, Relation member);

/* A DELETE on the member can work, and takes no events with it. */
extern void retention_check_deletion(Relation member);

/* The OIDs of the tables to which foreign keys pass a DELETE on, directly or not. */
extern List *retention_cascades(Oid table);

#endif
