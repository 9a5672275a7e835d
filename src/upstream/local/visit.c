/*
 * A scan is an SPI cursor that runs with the caller's rights. Its values are printed under the
 * settings that the relay has, so that a row gives the same record here as in the stream.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/capture_keys.h"
#include "catalog/key_lookup.h"
#include "catalog/lookup.h"
#include "ddl/new_routes.h"
#include "ddl/tracking.h"
#include "route/wal_message.h"
#include "server/compat.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/printer.h"
#include "server/problem.h"
#include "server/shared.h"
#include "server/sql.h"
#include "server/timelines.h"
#include "server/writers.h"
#include "settings/settings.h"
#include "store/sources.h"
#include "table/rules.h"
#include "upstream/local/visit.h"

#define BATCH_ROWS 500

typedef struct LocalVisit
{
	Visit visit;
	List *patterns; /* of pglsn_kafka.tables */

	/* From prepare_scan() */
	SPIPlanPtr plan;
	Printer *printers;
	Datum *datums; /* room for one row */
	bool *nulls;
} LocalVisit;

static List *
query(Visit *visit, const char *const *query_and_arguments, int argument_count)
{
	return sql_run(query_and_arguments, argument_count);
}

static void
find_table(Visit *visit, const char *name, Oid oid, RowScan *scan)
{
	if (name)
		oid = DatumGetObjectId(DirectFunctionCall1(regclassin, CStringGetDatum(name)));
	if (!(scan->source = sources_describe(oid)))
		PROBLEM_RAISE(SOURCE_OF_WRONG_KIND);
	scan->kind = get_rel_relkind(oid);
	((LocalVisit *) visit)->patterns = tracking_patterns();
}

/* A relay reads ALTER DATABASE only at its start, and would pass over the rows that follow ours. */
static void
require_current_list(const Description *source)
{
	const SharedRelay *relay;
	uint64 relays_digest = 0;

	if (!shared)
		return;
	shared_lock(LW_SHARED);
	if ((relay = shared_find(MyDatabaseId)) && !request_pending(&relay->control.restart))
		relays_digest = relay->status.catalog_settings;
	shared_unlock();
	if (relays_digest && relays_digest != settings_catalog_digest())
		PROBLEM_RAISE(LIST_NOT_SEEN, description_noun(source), description_name(source));
}

static Route *
find_route(Visit *visit, const RowScan *scan, Oid table, TableName **name)
{
	List *patterns = ((LocalVisit *) visit)->patterns;
	const Description *source = scan->source, *view;
	List *lineage = sources_lineage(table);
	Route *route = NULL;

	if (!source->query)
		route = rules_resolve(lineage, patterns, scan->shape.columns, scan->shape.column_count);
	else if ((view = sources_recorded(source->table.oid)))
		route = sources_view_route(view, patterns);
	if (!route)
		problem_raise_hint(
			PROBLEM(SOURCE_NOT_RELAYED, description_noun(source), get_rel_name(table)), "%s",
			sources_is_relayed(source, patterns)
				? "Its rows are sent through a view. Pass the name of that."
				: "Add it to pglsn_kafka.tables, or call pglsn_kafka.add_route().");
	if (route->automatic && table == source->table.oid)
		require_current_list(source);
	*name = &((Description *) linitial(lineage))->table;
	return route;
}

/*
 * It reads the latest rows at any isolation level. A transaction's own snapshot may be older than
 * the route, and neither the backfill nor the relay would send the rows that committed in between.
 */
static Portal
open_on_latest(SPIPlanPtr plan)
{
	Portal cursor;

	if (!IsolationUsesXactSnapshot())
		return SPI_cursor_open(NULL, plan, NULL, NULL, false);
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	cursor = SPI_cursor_open(NULL, plan, NULL, NULL, true);
	PopActiveSnapshot();
	return cursor;
}

/*
 * The condition is read under the caller's settings. A view is planned under the relay's, since
 * that is when partitions are ruled out. Another search path would have the condition read again.
 */
static Portal
open_cursor(const RowScan *scan, SPIPlanPtr plan)
{
	const char *path = pstrdup(GetConfigOption("search_path", false, false));
	Portal cursor;
	int level;

	if (!scan->source->query)
		return open_on_latest(plan);
	level = fixed_settings_push_for_rows(true);
	set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	cursor = open_on_latest(plan);
	AtEOXact_GUC(true, level);
	return cursor;
}

/* This cursor reads no row. Opening it checks the caller's rights, and gives the columns. */
static void
prepare_scan(Visit *visit, RowScan *scan)
{
	LocalVisit *local = (LocalVisit *) visit;
	MemoryContext caller = CurrentMemoryContext;
	RowShape *shape = &scan->shape;
	Portal cursor;

	local->plan = SPI_prepare_cursor(scan->query, 0, NULL, CURSOR_OPT_NO_SCROLL);
	cursor = open_cursor(scan, local->plan);
	MemoryContextSwitchTo(caller);
	shape->column_count = cursor->tupDesc->natts - 1;
	shape->columns = palloc(sizeof(RowColumn) * shape->column_count);
	local->datums = palloc(sizeof(Datum) * cursor->tupDesc->natts);
	local->nulls = palloc(sizeof(bool) * cursor->tupDesc->natts);
	local->printers = palloc(sizeof(Printer) * shape->column_count);
	for (int i = 0; i < shape->column_count; i++)
	{
		printer_init(&local->printers[i], SPI_gettypeid(cursor->tupDesc, i + 2));
		shape->columns[i] = (RowColumn){SPI_fname(cursor->tupDesc, i + 2), local->printers[i].type};
	}
	SPI_cursor_close(cursor);
	scan->turn_to(scan, scan->source->table.oid);
}

static void
await_route(Visit *visit, const Description *source)
{
	new_routes_lock_out_writers(source->query ? source->query->table : source->table.oid);
	new_routes_await_commits();
}

static void
give_row(const LocalVisit *local, RowScan *scan, HeapTuple tuple, TupleDesc descriptor)
{
	Datum *datums = local->datums;
	const List *wanted;
	Bytes *values = palloc0(sizeof(Bytes) * scan->shape.column_count);
	TextRoom room = {WAL_MESSAGE_MAX_BYTES, false};
	ListCell *cell;

	heap_deform_tuple(tuple, descriptor, datums, local->nulls);
	wanted = scan->turn_to(scan, DatumGetObjectId(datums[0]));
	foreach(cell, wanted)
	{
		int column = lfirst_int(cell);

		if (!local->nulls[column + 1])
			values[column] =
				printer_print_within(&local->printers[column], datums[column + 1], &room);
	}
	scan->take_row(scan, values, room.is_exceeded);
}

/*
 * Values print under the relay's settings, and a view is computed under them. A table's condition
 * runs under the caller's. False if there were no more rows.
 */
static bool
give_batch(const LocalVisit *local, RowScan *scan, Portal cursor, MemoryContext row_context)
{
	MemoryContext caller = CurrentMemoryContext;
	int level = scan->source->query ? fixed_settings_push_for_rows(true) : 0;
	SPITupleTable *batch;
	uint64 count;

	SPI_cursor_fetch(cursor, true, BATCH_ROWS);
	batch = SPI_tuptable;
	count = batch->numvals;
	if (!scan->source->query)
		level = fixed_settings_push_for_rows(false);
	MemoryContextSwitchTo(row_context);
	for (uint64 i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		give_row(local, scan, batch->vals[i], batch->tupdesc);
		MemoryContextReset(row_context);
	}
	AtEOXact_GUC(true, level);
	MemoryContextSwitchTo(caller);
	SPI_freetuptable(batch);
	return count > 0;
}

static void
scan_rows(Visit *visit, RowScan *scan)
{
	const LocalVisit *local = (LocalVisit *) visit;
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "row", ALLOCSET_DEFAULT_SIZES);
	Portal cursor = open_cursor(scan, local->plan);

	while (give_batch(local, scan, cursor, row_context))
		continue;
	SPI_cursor_close(cursor);
}

/* Whoever changes a table's rows holds one of these locks until the transaction ends. */
static bool
is_changed_here(Oid table)
{
	foreach_oid(member, lookup_members(table, NoLock))
	{
		const LOCKTAG *tag = &writers_table_lock(member, NoLock)->tag;

		if (compat_holds_lock(tag, RowExclusiveLock) || compat_holds_lock(tag, AccessExclusiveLock))
			return true;
	}
	return list_member_oid(sources_recorded_here(), table);
}

static void
require_comparable(Visit *visit, const Description *table)
{
	const Description *present = sources_recorded(table->table.oid);
	const char *name = description_name(table);
	const Problem *collision;

	if (!present || strcmp(description_print(present), description_print(table)) != 0)
		PROBLEM_RAISE(COMPARISON_OVERTAKEN, name);
	if (is_changed_here(table->table.oid))
		PROBLEM_RAISE(COMPARISON_IN_WRITER, name, "changed it");
	if (!capture_keys_have_index(table))
		PROBLEM_RAISE(COMPARISON_LACKS_KEY, name);
	if ((collision = capture_keys_problem(table, NULL)))
		problem_raise_hint(
			problem_detail(PROBLEM(COMPARISON_LACKS_KEY, name), "%s.", collision->message), "%s",
			collision->hint);
}

static List *
run_lookup(const Description *table, const List *keys)
{
	MemoryContext caller = CurrentMemoryContext;
	int count = list_length(table->capture->key);
	Datum *values = palloc(sizeof(Datum) * count);
	Oid *types = palloc(sizeof(Oid) * count);
	List *array_types, *arrays, *found = NIL;
	StringInfoData columns;
	const char *text;

	initStringInfo(&columns);
	foreach_ptr(const char, name, table->capture->key)
		appendStringInfo(&columns, "%s%s", columns.len ? ", " : "", quote_identifier(name));
	text = key_lookup_query(table, columns.data, keys, &array_types, &arrays);
	for (int i = 0; i < count; i++)
	{
		Oid input, parameter;

		getTypeInputInfo(types[i] = list_nth_oid(array_types, i), &input, &parameter);
		values[i] = OidInputFunctionCall(input, list_nth(arrays, i), parameter, -1);
	}
	PushActiveSnapshot(GetLatestSnapshot());
	SPI_execute_with_args(text, count, types, values, NULL, true, 0);
	PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		FoundKey *key = palloc0(sizeof(FoundKey));

		for (int i = 1; i <= count; i++)
			key->texts = lappend(key->texts,
								 SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, i));
		key->number = atoi(SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, count + 1));
		found = lappend(found, key);
	}
	return found;
}

/*
 * Reading a key from text can run a domain's check that the table's owner wrote, so it
 * runs as that owner, as in the snapshot worker. The rollback restores the role, releases the
 * table's lock, and frees the query's result.
 */
static bool
find_keys(Visit *visit, const Description *table, const List *keys, List **found)
{
	Form_pg_class form = lookup_class(table->table.oid);
	volatile bool are_valid = true;
	Subtransaction sub;

	if (!form)
		PROBLEM_RAISE(COMPARISON_OVERTAKEN, description_name(table));
	*found = NIL;
	sub = sql_sub_begin();
	PG_TRY();
	{
		SetUserIdAndSecContext(form->relowner, SECURITY_LOCAL_USERID_CHANGE |
												   SECURITY_RESTRICTED_OPERATION |
												   SECURITY_NOFORCE_RLS);
		fixed_settings_push_for_rows(true);
		set_config_option("jit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
						  false);
		*found = run_lookup(table, keys);
		sql_sub_end(sub, false);
	}
	PG_CATCH();
	{
		ErrorData *error = sql_sub_catch(sub);

		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
			ReThrowError(error);
		are_valid = false;
	}
	PG_END_TRY();
	return are_valid;
}

static List *
list_histories(Visit *visit)
{
	List *histories = NIL;

	foreach_ptr(const TimeLineHistoryEntry, timeline, timelines_list())
		histories =
			lappend_oid(histories, timelines_history_name(GetSystemIdentifier(), timeline->tli, 0));
	return histories;
}

void
local_visit_run(Visitor visitor, void *argument)
{
	static const VisitMethods methods = {.query = query,
										 .find_table = find_table,
										 .find_route = find_route,
										 .prepare_scan = prepare_scan,
										 .await_route = await_route,
										 .scan = scan_rows,
										 .require_comparable = require_comparable,
										 .find_keys = find_keys,
										 .list_histories = list_histories};
	LocalVisit local = {.visit = {.methods = &methods, .relays_views = true}};

	encoding_init();
	SPI_connect();
	visitor(&local.visit, argument);
	SPI_finish();
}
