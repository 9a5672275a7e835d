#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "store/captures.h"
#include "ddl/drift.h"
#include "catalog/risks.h"
#include "table/rules.h"
#include "store/sources.h"
#include "catalog/spelling.h"
#include "worker/report.h"
#include "upstream/local/tables.h"
#include "worker/worker.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "settings/table_list.h"
#include "server/problem.h"

/* Begins a transaction, in a memory context of its own. Returns the caller's. */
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

/* The names (TablePattern) in the list that are spelled out and that no table has. */
static List *
missing_tables(const List *patterns)
{
	List *missing = NIL;
	ListCell *cell;

	foreach(cell, patterns)
	{
		TablePattern *name = lfirst(cell);

		if (name->schema && name->table &&
			!OidIsValid(get_relname_relid(name->table, get_namespace_oid(name->schema, true))))
			missing = lappend(missing, name);
	}
	return missing;
}

/* A sentence with a space after it, or nothing. */
static const char *
suggestion(const TablePattern *name)
{
	const char *nearest = spelling_nearest_table(name->schema, name->table);

	return nearest ? psprintf("Did you mean %s? ", nearest) : "";
}

void
local_tables_check_backlog(Upstream *upstream, const char *slot)
{
	MemoryContext caller = begin();
	List *patterns = table_list_parse(settings_relay.tables);
	List *missing = missing_tables(patterns);
	const TablePattern *name = missing ? linitial(missing) : NULL;

	if (name || (!patterns && !captures_list() && !sql("SELECT FROM pglsn_kafka.routes LIMIT 1")))
		problem_raise(problem_hint(
			PROBLEM(BACKLOG_NOT_READ, slot,
					name ? psprintf("table %s does not exist",
									quote_qualified_identifier(name->schema, name->table))
						 : "no table or route is configured"),
			"%sCorrect pglsn_kafka.tables or add a route. To read it as things are, and "
			"pass over other tables' rows, call pglsn_kafka.reset_slot().",
			name ? suggestion(name) : ""));
	commit(caller);
}

void
local_tables_compare(bool wal2json, bool accepted)
{
	MemoryContext caller = begin();
	List *drifts = drift_find(table_list_parse(settings_relay.tables), wal2json);
	const char *problem = drift_problem(drifts);

	worker_lock_control()->found_drift = problem && !accepted;
	shared_unlock();
	if (problem && !accepted)
		PROBLEM_RAISE(REMOTE_ROWS_MISSED, problem);
	drift_repair(drifts);
	commit(caller);
}

static void
warn_of_risks(const Description *table, const List *patterns)
{
	Route *route = table ? rules_own_route(table, patterns, sources_recorded) : NULL;
	ListCell *cell;

	foreach(cell, route ? risks_of_table(table, route, false) : NIL)
		problem_report(lfirst(cell), WARNING);
}

static void
warn_of_listed_views(const List *patterns)
{
	ListCell *cell;

	foreach(cell, patterns)
	{
		const TablePattern *name = lfirst(cell);
		const Description *view = rules_strength(name) == TABLE_MATCH_LITERAL
									  ? sources_describe(get_relname_relid(
											name->table, get_namespace_oid(name->schema, true)))
									  : NULL;

		if (view && view->query && view->query->problem)
			ereport(WARNING, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("view %s in pglsn_kafka.tables is not relayed because %s",
						   description_name(view), view->query->problem),
					errhint("%s", view->query->hint));
	}
}

void
local_tables_warn(Upstream *upstream)
{
	MemoryContext caller = begin();
	List *patterns = table_list_parse(settings_relay.tables);
	ListCell *cell;

	foreach(cell, missing_tables(patterns))
	{
		const TablePattern *name = lfirst(cell);

		ereport(WARNING, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table %s in pglsn_kafka.tables does not exist in database \"%s\"",
					   quote_qualified_identifier(name->schema, name->table),
					   report_entry->status.database),
				errdetail("%sIt is relayed once it is created.", suggestion(name)));
	}
	warn_of_listed_views(patterns);
	foreach(cell, sql_oids(sql("SELECT relid FROM pglsn_kafka.sources WHERE description->'route' "
							   "<> 'null' OR description->'parent' = '0' ORDER BY 1")))
		warn_of_risks(sources_recorded(lfirst_oid(cell)), patterns);
	commit(caller);
}
