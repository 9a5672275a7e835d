/*
 * backfill(): reads a table or view with the caller's rights and writes its rows to the WAL as
 * records.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "api/backfill_order.h"
#include "api/emit.h"
#include "catalog/rules.h"
#include "catalog/sources.h"
#include "catalog/tracking.h"
#include "route/mapping.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/printer.h"

#define BATCH_ROWS 500
#define ROWS_PER_NOTICE 100000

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
	const char *name;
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
	Record record;
	ListCell *cell;

	foreach(cell, mapping_columns(part->mapping))
	{
		int column = lfirst_int(cell);
		Datum datum = heap_getattr(tuple, column + 2, descriptor, &is_null);

		if (!is_null)
			row.values[column] = printer_print(&backfill->printers[column], datum);
	}
	mapping_apply(part->mapping, &row, &record);
	emit_record(&record);
	if (++backfill->rows % ROWS_PER_NOTICE == 0)
		ereport(NOTICE, errmsg("backfill of %s: %lld rows so far", backfill->name,
							   (long long) backfill->rows));
}

/*
 * Values print under the relay's settings, and a view is computed under them. A table's condition
 * runs under the caller's.
 */
static bool
send_batch(Backfill *backfill, Portal cursor)
{
	int level = backfill->source->query ? fixed_settings_push(true) : 0;
	SPITupleTable *batch;
	uint64 count;

	SPI_cursor_fetch(cursor, true, BATCH_ROWS);
	batch = SPI_tuptable;
	count = batch->numvals;
	if (!backfill->source->query)
		level = fixed_settings_push(false);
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

static char *
build_query(const Backfill *backfill, const char *condition)
{
	Oid table = backfill->source->table.oid;
	const char *order = backfill_order_of(table);
	char *query = psprintf(
		"SELECT %s, * FROM %s%s WHERE (%s\n)",
		backfill->source->query ? psprintf("%u::pg_catalog.oid", table) : "tableoid",
		get_rel_relkind(table) == RELKIND_RELATION ? "ONLY " : "", backfill->name, condition);
	List *statements = raw_parser(query, RAW_PARSE_DEFAULT);
	SelectStmt *select = (SelectStmt *) linitial_node(RawStmt, statements)->stmt;

	/* Text that closed our parenthesis could bring rows that are not the table's. */
	if (list_length(statements) != 1 || select->op != SETOP_NONE || select->groupClause ||
		select->sortClause || select->limitCount || select->limitOffset)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("the condition is not one expression"),
				errhint("Write only what would follow WHERE."));
	return order ? psprintf("%s ORDER BY %s", query, order) : query;
}

/*
 * The condition is read under the caller's settings. A view is planned under the relay's, since
 * that is when partitions are ruled out. Another search path would have the condition read again.
 */
static Portal
open_cursor(const Backfill *backfill, const char *condition)
{
	SPIPlanPtr plan =
		SPI_prepare_cursor(build_query(backfill, condition), 0, NULL, CURSOR_OPT_NO_SCROLL);
	const char *path = pstrdup(GetConfigOption("search_path", false, false));
	Portal cursor;
	int level;

	if (!backfill->source->query)
		return SPI_cursor_open(NULL, plan, NULL, NULL, false);
	level = fixed_settings_push(true);
	set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	cursor = SPI_cursor_open(NULL, plan, NULL, NULL, false);
	AtEOXact_GUC(true, level);
	return cursor;
}

Datum
pglsn_kafka_backfill(PG_FUNCTION_ARGS)
{
	Oid table = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0);
	const char *condition = PG_ARGISNULL(1) ? "true" : text_to_cstring(PG_GETARG_TEXT_PP(1));
	const Description *source = sources_describe(table);
	Backfill backfill = {.source = source};
	Portal cursor;

	if (!source)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("the source is not a table or an ordinary view"),
				errhint("Pass the name of a relayed table or view."));
	encoding_init();
	backfill.name = quote_qualified_identifier(source->table.schema, source->table.name);
	backfill.patterns = tracking_patterns();
	SPI_connect();
	backfill.context = CurrentMemoryContext;
	backfill.row_context = AllocSetContextCreate(backfill.context, "row", ALLOCSET_DEFAULT_SIZES);
	cursor = open_cursor(&backfill, condition);
	MemoryContextSwitchTo(backfill.context);
	learn_columns(&backfill, cursor->tupDesc);
	part_for(&backfill, table);
	emit_prepare("backfill()", ERROR);
	backfill_order_warn(source);
	while (send_batch(&backfill, cursor))
		continue;
	SPI_cursor_close(cursor);
	SPI_finish();
	PG_RETURN_INT64(backfill.rows);
}
