#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "catalog/retention_following.h"
#include "catalog/retention_rules.h"
#include "catalog/rules.h"
#include "catalog/sources.h"
#include "relay/report.h"
#include "relay/retention_review.h"
#include "relay/worker.h"
#include "server/encoding.h"
#include "server/sql.h"
#include "settings/settings.h"

/* Sessions say when they commit a change, but not after PREPARE TRANSACTION. */
#define UNASKED_US SECONDS(10)
#define LOCKED_OUT_US MILLISECONDS(200)

static struct
{
	bool is_reading;
	uint64 changes; /* RelayControl.retention_changed as of the last try */
	Instant due;
} review;

static MemoryContext
begin(void)
{
	sql_begin();
	return MemoryContextSwitchTo(CurTransactionContext);
}

static void
commit(MemoryContext caller)
{
	MemoryContextSwitchTo(caller);
	sql_commit();
}

void
retention_review_gap(const char *reason)
{
	MemoryContext caller = begin();

	retention_stop_all(reason);
	commit(caller);
	review.due = 0;
	retention_review_refresh();
}

static bool
same_name(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

/* The TablePatterns that these values of the setting have and `now` lacks. */
static List *
lost_patterns(const List *values, const List *now)
{
	List *before = NIL;
	ListCell *cell, *other;

	foreach(cell, values)
		before = list_concat(before, table_list_parse(lfirst(cell)));
	foreach(cell, before)
	{
		const TablePattern *pattern = lfirst(cell);
		bool kept = false;

		foreach(other, now)
			kept |= same_name(pattern->schema, ((TablePattern *) lfirst(other))->schema) &&
					same_name(pattern->table, ((TablePattern *) lfirst(other))->table);
		if (kept)
			before = foreach_delete_current(before, cell);
	}
	return before;
}

static bool
is_unchanged_since(const Description *table, XLogRecPtr position)
{
	return sql("SELECT FROM pglsn_kafka.source_history JOIN pglsn_kafka.sources "
			   "USING (relid, version) WHERE relid = $1::oid AND commit_lsn < $2::pg_lsn",
			   OID_TEXT(table->table.oid), LSN_TEXT(position)) != NIL;
}

/*
 * The list applies to the whole backlog, but a route only from its commit on. So a table that has
 * a route now may still have rows in the backlog that only a lost pattern would have taken.
 */
static bool
backlog_may_need(const Description *table, const List *lost, XLogRecPtr position)
{
	const char *oid = OID_TEXT(table->table.oid);
	ListCell *cell;

	if (is_unchanged_since(table, position))
		return false;
	foreach(cell, sql("SELECT description->>'schema', description->>'name' "
					  "FROM pglsn_kafka.source_history WHERE relid = $1::oid "
					  "AND description ? 'name'",
					  oid))
		if (rules_match(lost, ((char **) lfirst(cell))[0], ((char **) lfirst(cell))[1]))
			return true;
	return (table->route && table->route->automatic) ||
		   rules_match(lost, table->table.schema, table->table.name);
}

/* Of a view that read the table at the relay's position or later, whatever has become of it. */
static bool
backlog_may_need_view(const Description *table, const List *lost, XLogRecPtr position)
{
	ListCell *cell;

	foreach(cell, sources_recorded_views(table->table.oid))
		if (backlog_may_need(lfirst(cell), lost, position))
			return true;
	foreach(cell,
			sql("SELECT description->>'schema', description->>'name' "
				"FROM pglsn_kafka.source_history h WHERE description->'query'->>'table' = $1 "
				"AND description->'route' = 'null' AND NOT EXISTS (SELECT "
				"  FROM pglsn_kafka.source_history WHERE relid = h.relid "
				"  AND version > h.version AND commit_lsn < $2::pg_lsn) "
				"AND (relid, version) NOT IN (SELECT relid, version FROM pglsn_kafka.sources)",
				OID_TEXT(table->table.oid), LSN_TEXT(position)))
		if (rules_match(lost, ((char **) lfirst(cell))[0], ((char **) lfirst(cell))[1]) ==
			TABLE_MATCH_LITERAL)
			return true;
	return false;
}

/* What came and went within the backlog has left no trace yet, so only this is proof. */
static bool
is_relayed_throughout(Oid source, const List *patterns, XLogRecPtr position)
{
	ListCell *cell, *view;

	foreach(cell, sources_lineage(source))
	{
		const Description *table = lfirst(cell);

		foreach(view, sources_recorded_views(table->table.oid))
			if (sources_view_route(lfirst(view), patterns) &&
				is_unchanged_since(lfirst(view), position))
				return true;
		if (!is_unchanged_since(table, position))
			return false;
		if (table->route || rules_is_listed(table, patterns))
			return true;
	}
	return false;
}

static void
review_backlog(Retention *retention, const List *patterns, const List *lost, XLogRecPtr position)
{
	ListCell *cell;

	foreach(cell, sources_lineage(retention->source))
		if (backlog_may_need(lfirst(cell), lost, position))
			retention_stop(retention, "the table was taken out of pglsn_kafka.tables while it had "
									  "a backlog");
		else if (backlog_may_need_view(lfirst(cell), lost, position))
			retention_stop(retention, "a view of it was taken out of pglsn_kafka.tables while it "
									  "had a backlog");
	if (!is_relayed_throughout(retention->source, patterns, position))
		retention_stop(retention, "pglsn_kafka.tables lost an entry while the backlog held a "
								  "change to the table or to how it is relayed");
}

void
retention_review_start(XLogRecPtr position)
{
	MemoryContext caller = begin();
	List *patterns = table_list_parse(settings_relay.tables);
	List *lost = lost_patterns(retention_exchange_tables(settings_relay.tables), patterns);
	ListCell *cell;

	/* This relay may be gone again by the time that such a term commits. */
	foreach(cell, lost ? retention_list_uncommitted() : NIL)
	{
		Retention *retention = lfirst(cell);

		if (sources_describe(retention->source) &&
			!retention_is_relayed(retention->source, patterns))
			retention_stop(retention, "the table ceased to be relayed");
	}
	retention_following_stop_unrelayed(patterns);
	foreach(cell, lost ? retention_list() : NIL)
		review_backlog(lfirst(cell), patterns, lost, position);
	commit(caller);
	review.is_reading = true;
	review.due = 0;
	retention_review_refresh();
}

/* The counters of a table that was listed before go on. */
static void
publish(const List *retentions)
{
	RelayStatus *status = &report_entry->status;
	int count = Min(list_length(retentions), SHARED_MAX_RETENTIONS);
	RetentionStatus *next = palloc0(sizeof(RetentionStatus) * count);
	int worker;

	for (int i = 0; i < count; i++)
	{
		const Retention *retention = list_nth(retentions, i);

		next[i].source = retention->source;
		next[i].term = retention->term;
		next[i].stopped = retention->stop != NULL;
		next[i].approved = review.is_reading && !retention->stop;
		encoding_publish(next[i].table, sizeof(next[i].table),
						 retention_table_name(retention->source));
	}
	shared_lock(LW_EXCLUSIVE);
	for (int i = 0; i < count; i++)
	{
		const RetentionStatus *old = shared_find_retention(status, next[i].source);

		if (old)
			next[i].progress = old->progress;
		if (old && old->term != next[i].term)
			next[i].progress.problem[0] = '\0';
	}
	memcpy(status->retentions, next, sizeof(RetentionStatus) * count);
	status->retention_count = count;
	worker = report_entry->control.retention_pid;
	if (!worker && count > 0)
		worker = shared->launcher_pid;
	shared_unlock();
	shared_wake(worker);
}

static bool
try_locks(void)
{
	static const char *const tables[] = {"retention", "retention_state", "routes", "sources"};

	for (size_t i = 0; i < lengthof(tables); i++)
	{
		Oid table = sql_own_table(tables[i]);

		if (OidIsValid(table) && !ConditionalLockRelationOid(table, RowExclusiveLock))
			return false;
	}
	return true;
}

void
retention_review_refresh(void)
{
	Instant now = clock_now();
	MemoryContext caller;

	if (now < review.due && review.changes == worker_control()->retention_changed)
		return;
	review.changes = worker_control()->retention_changed;
	review.due = now + LOCKED_OUT_US;
	caller = begin();
	if (try_locks())
	{
		if (review.is_reading)
			retention_following_stop_unrelayed(table_list_parse(settings_relay.tables));
		publish(retention_list());
		review.due = now + UNASKED_US;
	}
	commit(caller);
}
