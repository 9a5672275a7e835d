/*
 * Which tables can have retention. set_retention() refuses a table by these rules, and the worker
 * checks them again as it goes, since tables change. All need a transaction. Those that return
 * nothing raise an error if their rule is broken.
 */
#ifndef PGLSN_RETENTION_RULES_H
#define PGLSN_RETENTION_RULES_H

#include "storage/lockdefs.h"
#include "utils/relcache.h"

#include "retention/retention.h"

/* Whether the rows that commit to the table now are events, given pglsn_kafka.tables. */
extern bool retention_is_relayed(Oid table, const List *patterns);

/* The source is a user's table that is not temporary, and `keep` is in range. */
extern void retention_validate(const Retention *retention);

typedef struct TimeColumn
{
	AttrNumber number; /* invalid if retention has none */
	Oid type;		   /* without domains */
} TimeColumn;

/*
 * The time_column in `table`, which is the source or a partition. Raises an error if it is unfit.
 */
extern TimeColumn retention_time_column(const Retention *retention, Oid table);

/* The member (the source or a partition) has the source's owner, is logged, and is a heap. */
extern void retention_check_member(Oid source, Relation member);

/*
 * A DELETE on the member is possible, does not cascade to a relayed table, and runs no other role's
 * code as a superuser.
 */
extern void retention_check_deletion(Relation member);

/* The OIDs of the tables to which foreign keys pass a DELETE on, directly or not. */
extern List *retention_cascades(Oid table);

#endif
