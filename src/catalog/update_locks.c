/*
 * An update that times out has lost its transaction by the time that anyone asks who was in its
 * way. So the names that it waited for are kept in static memory.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/update_locks.h"
#include "server/writers.h"
#include "server/sql.h"

#define NAMES_SIZE 1024

/* The arguments of an update_locks_take() that has not returned. */
static struct
{
	char altered[NAMES_SIZE];
	char given_triggers[NAMES_SIZE];
} awaited;

static List *
locks_on(const char *relations, LOCKMODE mode)
{
	List *locks = NIL;

	foreach_row(row, sql("SELECT unnest($1::text[])", relations))
		locks = lappend(locks, writers_table_lock(sql_own_table(row[0]), mode));
	return locks;
}

void
update_locks_take(const char *altered, const char *given_triggers)
{
	strlcpy(awaited.altered, altered, NAMES_SIZE);
	strlcpy(awaited.given_triggers, given_triggers, NAMES_SIZE);
	writers_lock_out(list_concat(locks_on(altered, AccessExclusiveLock),
								 locks_on(given_triggers, ShareRowExclusiveLock)));
	awaited.altered[0] = '\0';
}

const char *
update_locks_name_holder(TimestampTz since)
{
	if (!awaited.altered[0])
		return NULL;
	return sql_value(sql(
		"WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted) "
		"SELECT CASE WHEN l.pid IS NULL THEN format('prepared transaction %L', p.gid) "
		"  ELSE format('process %s (role %s)', l.pid, coalesce(quote_ident(a.usename), 'none')) END "
		"FROM held l JOIN pg_class c ON c.oid = l.relation LEFT JOIN pg_stat_activity a USING (pid) "
		"LEFT JOIN (held x JOIN pg_prepared_xacts p ON p.transaction = x.transactionid) "
		"  ON l.pid IS NULL AND x.virtualtransaction = l.virtualtransaction "
		"WHERE l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
		"AND c.relnamespace = 'pglsn_kafka'::regnamespace AND (c.relname = ANY ($1::name[]) "
		"  OR c.relname = ANY ($2::name[]) AND l.mode NOT IN ('AccessShareLock', 'RowShareLock')) "
		"AND (p.gid IS NOT NULL OR a.xact_start <= $3::timestamptz) "
		"ORDER BY coalesce(p.prepared, a.xact_start) LIMIT 1",
		awaited.altered, awaited.given_triggers, timestamptz_to_str(since)));
}
