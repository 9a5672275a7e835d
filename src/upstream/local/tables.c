/*
 * The host's tables are followed by event triggers, so there is little to do here: the history is
 * loaded from pglsn_kafka.source_history, and ddl/drift.c looks for DDL that the triggers missed.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/capture_keys.h"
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

/* The names (TablePattern) in the list that are spelled out and that no table has. */
static List *
missing_tables(const List *patterns)
{
	List *missing = NIL;

	foreach_ptr(TablePattern, name, patterns)
		if (name->schema && name->table &&
			!OidIsValid(get_relname_relid(name->table, get_namespace_oid(name->schema, true))))
			missing = lappend(missing, name);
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
	MemoryContext caller = sql_enter();
	List *patterns = table_list_parse(settings_relay.tables);
	List *missing = missing_tables(patterns);
	const TablePattern *name = missing ? linitial(missing) : NULL;

	if (name || (!patterns && !captures_list() && !sql("SELECT FROM pglsn_kafka.routes LIMIT 1")))
		problem_raise_hint(
			PROBLEM(BACKLOG_NOT_READ, slot,
					name ? psprintf("table %s does not exist",
									quote_qualified_identifier(name->schema, name->table))
						 : "no table or route is configured"),
			"%sCorrect pglsn_kafka.tables or add a route. To read it as things are, and "
			"pass over other tables' rows, call pglsn_kafka.reset_slot().",
			name ? suggestion(name) : "");
	sql_leave(caller);
}

void
local_tables_compare(bool wal2json, bool accepted)
{
	MemoryContext caller = sql_enter();
	Drift drift = drift_find_at_start(table_list_parse(settings_relay.tables), wal2json);

	worker_lock_control()->found_drift = drift.problem && !accepted;
	shared_unlock();
	if (drift.problem && !accepted)
		problem_raise(drift.problem);
	drift_repair(&drift);
	sql_leave(caller);
}

static void
warn_of_risks(const Description *table, const List *patterns)
{
	Route *route = table ? rules_own_route(table, patterns, sources_recorded) : NULL;

	foreach_ptr(Problem, risk, route ? risks_of_table(table, route, false) : NIL)
		problem_report(risk, WARNING);
}

static void
warn_of_listed_views(const List *patterns)
{
	foreach_ptr(const TablePattern, name, patterns)
	{
		const Description *view = rules_strength(name) == TABLE_MATCH_LITERAL
									  ? sources_describe(get_relname_relid(
											name->table, get_namespace_oid(name->schema, true)))
									  : NULL;

		if (view && view->query && view->query->problem)
			problem_warn_hint(
				PROBLEM(LISTED_VIEW_UNFIT, description_name(view), view->query->problem), "%s",
				view->query->hint);
	}
}

void
local_tables_warn(void)
{
	MemoryContext caller = sql_enter();
	List *patterns = table_list_parse(settings_relay.tables);

	foreach_ptr(const TablePattern, name, missing_tables(patterns))
		problem_warn(problem_detail(PROBLEM(LISTED_TABLE_MISSING,
											quote_qualified_identifier(name->schema, name->table),
											report_entry->status.database),
									"%sIt is relayed once it is created.", suggestion(name)));
	warn_of_listed_views(patterns);
	foreach_oid(relid,
				sql_oids(sql("SELECT relid FROM pglsn_kafka.sources WHERE description->'route' "
							 "<> 'null' OR description->'parent' = '0' ORDER BY 1")))
		warn_of_risks(sources_recorded(relid), patterns);
	sql_leave(caller);
}

/* The history lives on, and what it is loaded from goes with the transaction. */
TableHistory *
local_tables_open_history(Upstream *upstream, XLogRecPtr position)
{
	TableHistory *history = table_history_create(rules_of_list(settings_relay.tables), NULL);
	MemoryContext caller;
	const List *changes;

	table_history_expect_renames(history, sources_load_once_listed());
	caller = MemoryContextSwitchTo(CurTransactionContext);

	/* This comes first, since it deletes the overlays of tables that are long gone. */
	changes = sources_load_history(position);
	table_history_take_overlays(history, sources_load_overlays());
	table_history_learn_all(history, changes);
	MemoryContextSwitchTo(caller);
	return history;
}

TableHistory *
local_tables_open_present(Upstream *upstream)
{
	TableHistory *history = table_history_create(rules_of_list(settings_relay.tables), NULL);

	table_history_learn_all(history, sources_load_present());
	return history;
}

/* Asks for the schemas in which partitions are to be expected. Needs a transaction. */
static void
expect_partitions(TableFilter *filter, const Router *present)
{
	List *schemas = NIL;
	StringInfoData array;

	initStringInfo(&array);
	foreach_ptr(const Description, table, router_relayed_tables(present))
	{
		Oid schema = get_namespace_oid(table->table.schema, true);

		if (list_member_oid(schemas, schema) ||
			(!table->parent && get_rel_relkind(table->table.oid) != RELKIND_PARTITIONED_TABLE))
			continue;
		schemas = lappend_oid(schemas, schema);
		appendStringInfo(&array, "%s%u", array.len ? "," : "", schema);
		filter->schemas = lappend(filter->schemas, table->table.schema);
	}
	if (!schemas)
		return;
	foreach_row(row,
				sql("SELECT nspname, relname FROM pg_class c "
					"JOIN pg_namespace n ON n.oid = relnamespace "
					"WHERE n.oid = ANY (string_to_array($1, ',')::oid[]) AND relkind IN ('r', 'm') "
					"AND c.oid NOT IN (SELECT relid FROM pglsn_kafka.sources) "
					"ORDER BY pg_stat_get_tuples_inserted(c.oid) DESC, relpages DESC "
					"LIMIT " MOST_BYSTANDERS,
					array.data))
	{
		TableName *table = palloc(sizeof(TableName));

		*table = (TableName){InvalidOid, row[0], row[1]};
		filter->bystanders = lappend(filter->bystanders, table);
	}
}

/* The row that wal2json last failed on may be of a table that only the whole schemas let in. */
void
local_tables_finish_filter(Upstream *upstream, const Router *present, TableFilter *filter)
{
	if (strcmp(report_entry->status.decoder, settings_decoder_name(DECODER_WAL2JSON)) != 0 ||
		worker_control()->restart_state.exceeded_limit)
		return;
	sql_begin();
	expect_partitions(filter, present);
	sql_commit();
}

static bool add_relation(TableMeasure *measure, Oid oid);

/* The caller has it locked, which keeps its partitions from being dropped. */
static bool
add_locked(TableMeasure *measure, Relation relation)
{
	Form_pg_class form = relation->rd_rel;
	BlockNumber pages =
		RELKIND_HAS_STORAGE(form->relkind) ? RelationGetNumberOfBlocks(relation) : 0;

	measure->bytes += (int64) pages * BLCKSZ;
	if (form->relkind == RELKIND_RELATION)
	{
		measure->has_pages |= pages > 0;
		measure->rows += (int64) Max(form->reltuples, 0);
	}
	foreach_oid(partition, form->relkind == RELKIND_PARTITIONED_TABLE
							   ? find_inheritance_children(RelationGetRelid(relation), NoLock)
							   : NIL)
		if (!add_relation(measure, partition))
			return false;
	return !OidIsValid(form->reltoastrelid) || add_relation(measure, form->reltoastrelid);
}

/* Each lock is given up at once, so that a migration does not wait for the relay's transaction. */
static bool
add_relation(TableMeasure *measure, Oid oid)
{
	Relation relation;
	bool is_added;

	if (!ConditionalLockRelationOid(oid, AccessShareLock))
		return false;
	relation = try_relation_open(oid, NoLock);
	is_added = relation && add_locked(measure, relation);
	if (relation)
		relation_close(relation, NoLock);
	UnlockRelationOid(oid, AccessShareLock);
	return is_added;
}

bool
local_tables_measure(Upstream *upstream, const Description *table, TableMeasure *measure)
{
	*measure = (TableMeasure){0};
	if (!add_relation(measure, table->table.oid))
		return false;
	measure->has_unique_key = capture_keys_have_index(table) && !capture_keys_problem(table, NULL);
	return true;
}

Oid
local_tables_base_type(Upstream *upstream, Oid type)
{
	sql_begin();
	type = SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(type)) ? getBaseType(type) : InvalidOid;
	sql_commit();
	return type;
}
