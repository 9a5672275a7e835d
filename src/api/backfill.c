/*
 * backfill(): reads a table or view with the caller's rights and emits its rows as records.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "api/backfill_query.h"
#include "api/emit.h"
#include "api/remote_backfill.h"
#include "api/sql_function.h"
#include "ddl/new_routes.h"
#include "table/rules.h"
#include "store/sources.h"
#include "ddl/tracking.h"
#include "route/mapping.h"
#include "route/wal_message.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/printer.h"
#include "server/shared.h"
#include "server/sql.h"
#include "settings/settings.h"

#define BATCH_ROWS 500

EMITTING_FUNCTION(pglsn_kafka_backfill);

/* One for each partition, since each may have a route of its own. */
typedef struct Part
{
	RowShape shape;
	Mapping *mapping;
} Part;

typedef struct Backfill
{
	MemoryContext context;
	MemoryContext row_context;
	const Description *source;
	List *patterns;
	int column_count;
	RowColumn *columns;
	Printer *printers;
	List *parts;
	int64 rows;
} Backfill;

static Route *
route_of(const Backfill *backfill, const List *lineage)
{
	const Description *view;

	if (!backfill->source->query)
		return rules_resolve(lineage, backfill->patterns, backfill->columns,
							 backfill->column_count);
	view = sources_recorded(backfill->source->table.oid);
	return view ? sources_view_route(view, backfill->patterns) : NULL;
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
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the relay may not know yet that %s %s is in pglsn_kafka.tables",
					   description_noun(source), description_name(source)),
				errdetail("It has not seen an ALTER DATABASE or ALTER ROLE of its settings."),
				errhint("Commit that change, call pglsn_kafka.restart(), and then backfill."));
}

static Part *
part_for(Backfill *backfill, Oid table)
{
	MemoryContext caller;
	List *lineage;
	ListCell *cell;
	Route *route;
	Part *part;

	foreach(cell, backfill->parts)
		if (((Part *) lfirst(cell))->shape.lineage->oid == table)
			return lfirst(cell);
	caller = MemoryContextSwitchTo(backfill->context);
	lineage = sources_lineage(table);
	if (!(route = route_of(backfill, lineage)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s \"%s\" is not relayed", description_noun(backfill->source),
					   get_rel_name(table)),
				sources_is_relayed(backfill->source, backfill->patterns)
					? errhint("Its rows are sent through a view. Pass the name of that.")
					: errhint("Add it to pglsn_kafka.tables, or call pglsn_kafka.add_route()."));
	if (route->automatic && !backfill->parts)
		require_current_list(backfill->source);
	part = palloc0(sizeof(Part));
	part->shape.lineage = &((Description *) linitial(lineage))->table;
	part->shape.column_count = backfill->column_count;
	part->shape.columns = backfill->columns;
	part->mapping = mapping_create(route, &part->shape, backfill->columns);
	backfill->parts = lcons(part, backfill->parts);
	MemoryContextSwitchTo(caller);
	return part;
}

/* The query's first column is tableoid, or a view's own OID. */
static void
learn_columns(Backfill *backfill, TupleDesc descriptor)
{
	backfill->column_count = descriptor->natts - 1;
	backfill->columns = palloc(sizeof(RowColumn) * backfill->column_count);
	backfill->printers = palloc(sizeof(Printer) * backfill->column_count);
	for (int i = 0; i < backfill->column_count; i++)
	{
		printer_init(&backfill->printers[i], SPI_gettypeid(descriptor, i + 2));
		backfill->columns[i] =
			(RowColumn){SPI_fname(descriptor, i + 2), backfill->printers[i].type};
	}
}

static void
send_row(Backfill *backfill, HeapTuple tuple, TupleDesc descriptor)
{
	bool is_null;
	Part *part = part_for(backfill, DatumGetObjectId(heap_getattr(tuple, 1, descriptor, &is_null)));
	Row row = {.shape = &part->shape,
			   .values = palloc0(sizeof(Bytes) * backfill->column_count),
			   .oversized = false};
	TextRoom room = {WAL_MESSAGE_MAX_BYTES, false};
	Record record;
	ListCell *cell;

	foreach(cell, mapping_columns(part->mapping))
	{
		int column = lfirst_int(cell);
		Datum datum = heap_getattr(tuple, column + 2, descriptor, &is_null);

		if (!is_null)
			row.values[column] = printer_print_within(&backfill->printers[column], datum, &room);
	}
	mapping_apply(part->mapping, &row, &record);
	backfill_query_emit(&record, room.is_exceeded);
	backfill_query_count_row(&backfill->source->table, &backfill->rows);
}

/*
 * Values print under the relay's settings, and a view is computed under them. A table's condition
 * runs under the caller's.
 */
static bool
send_batch(Backfill *backfill, Portal cursor)
{
	int level = backfill->source->query ? fixed_settings_push_for_rows(true) : 0;
	SPITupleTable *batch;
	uint64 count;

	SPI_cursor_fetch(cursor, true, BATCH_ROWS);
	batch = SPI_tuptable;
	count = batch->numvals;
	if (!backfill->source->query)
		level = fixed_settings_push_for_rows(false);
	MemoryContextSwitchTo(backfill->row_context);
	for (uint64 i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		send_row(backfill, batch->vals[i], batch->tupdesc);
		MemoryContextReset(backfill->row_context);
	}
	AtEOXact_GUC(true, level);
	MemoryContextSwitchTo(backfill->context);
	SPI_freetuptable(batch);
	return count > 0;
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
open_cursor(const Backfill *backfill, SPIPlanPtr plan)
{
	const char *path = pstrdup(GetConfigOption("search_path", false, false));
	Portal cursor;
	int level;

	if (!backfill->source->query)
		return open_on_latest(plan);
	level = fixed_settings_push_for_rows(true);
	set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	cursor = open_on_latest(plan);
	AtEOXact_GUC(true, level);
	return cursor;
}

static int64
backfill_own(Oid table, const char *condition)
{
	const Description *source = sources_describe(table);
	Backfill backfill = {.source = source};
	SPIPlanPtr plan;
	Portal cursor;

	if (!source)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("the source is not a table or an ordinary view"),
				errhint("Pass the name of a relayed table or view."));
	encoding_init();
	backfill.patterns = tracking_patterns();
	SPI_connect();
	backfill.context = CurrentMemoryContext;
	backfill.row_context = AllocSetContextCreate(backfill.context, "row", ALLOCSET_DEFAULT_SIZES);
	plan = SPI_prepare_cursor(backfill_query_build(NULL, source, get_rel_relkind(table), condition),
							  0, NULL, CURSOR_OPT_NO_SCROLL);

	/* This cursor reads no row. A call that is refused must not have held up any writer. */
	cursor = open_cursor(&backfill, plan);
	MemoryContextSwitchTo(backfill.context);
	learn_columns(&backfill, cursor->tupDesc);
	part_for(&backfill, table);
	emit_prepare("backfill()", ERROR);
	backfill_query_warn(NULL, source);
	SPI_cursor_close(cursor);

	new_routes_lock_out_writers(source->query ? source->query->table : table);
	new_routes_await_commits();
	cursor = open_cursor(&backfill, plan);
	while (send_batch(&backfill, cursor))
		continue;
	SPI_cursor_close(cursor);
	SPI_finish();
	return backfill.rows;
}

static const char *
condition_argument(FunctionCallInfo fcinfo)
{
	return PG_ARGISNULL(1) ? "true" : text_to_cstring(PG_GETARG_TEXT_PP(1));
}

SQL_FUNCTION(pglsn_kafka_backfill)
{
	settings_refuse_with_remote("backfill() of this database's table",
								"Pass the name of the remote table as text.");
	PG_RETURN_INT64(
		backfill_own(PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0), condition_argument(fcinfo)));
}

static void
require_execute(const char *signature, const char *hint)
{
	const char *name = psprintf(EXTENSION_NAME ".%s", signature);

	if (!sql_is_true(sql_value(sql("SELECT has_function_privilege($1::oid, $2, 'EXECUTE')",
								   OID_TEXT(GetUserId()), name))))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for function backfill"),
				errhint("%sGRANT EXECUTE ON FUNCTION %s.", hint, name));
}

/*
 * A remote table has no regclass. But a name in quotes now means this function wherever it meant
 * the other, so everyone may call this one, and it asks for the other's privilege.
 */
SQL_FUNCTION(pglsn_kafka_backfill_by_name)
{
	const char *name = PG_ARGISNULL(0) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(0));

	require_execute("backfill(regclass, text)", "The role needs ");
	if (!settings_name_remote())
		PG_RETURN_INT64(backfill_own(
			name ? DatumGetObjectId(DirectFunctionCall1(regclassin, CStringGetDatum(name)))
				 : InvalidOid,
			condition_argument(fcinfo)));
	require_execute("add_remote_route(text, text, name, name, name, jsonb, name, name, text, text)",
					"The condition runs as the relay's role on the remote server, so the role "
					"also needs ");
	PG_RETURN_INT64(remote_backfill(name, condition_argument(fcinfo)));
}
