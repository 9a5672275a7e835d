/*
 * backfill(): reads a table with the caller's rights and writes its rows to the WAL as records.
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

#include "api/emit.h"
#include "catalog/rules.h"
#include "catalog/sources.h"
#include "catalog/tracking.h"
#include "route/mapping.h"
#include "server/encoding.h"
#include "server/printer.h"
#include "server/sql.h"
#include "server/value.h"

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
	const char *name;
	List *patterns;
	int column_count;
	RowColumn *columns;
	Printer *printers;
	List *parts;
	int64 rows;
} Backfill;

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
	if (!(route = rules_resolve(lineage, backfill->patterns, backfill->columns,
								backfill->column_count)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" is not relayed", get_rel_name(table)),
				errhint("Add it to pglsn_kafka.tables, or call pglsn_kafka.add_route()."));
	part = palloc0(sizeof(Part));
	part->shape.lineage = &((Description *) linitial(lineage))->table;
	part->shape.column_count = backfill->column_count;
	part->shape.columns = backfill->columns;
	part->mapping = mapping_create(route, &part->shape, backfill->columns);
	backfill->parts = lcons(part, backfill->parts);
	MemoryContextSwitchTo(caller);
	return part;
}

/* The query's first column is tableoid. */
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
	Row row = {&part->shape, palloc0(sizeof(Bytes) * backfill->column_count), false};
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

/* Values print under the relay's settings, while the condition runs under the caller's. */
static void
send_batch(Backfill *backfill, SPITupleTable *batch)
{
	MemoryContext caller = MemoryContextSwitchTo(backfill->row_context);
	int level = NewGUCNestLevel();

	for (int i = 0; value_settings[i][0]; i++)
		set_config_option(value_settings[i][0], value_settings[i][1], PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	for (uint64 i = 0; i < batch->numvals; i++)
	{
		CHECK_FOR_INTERRUPTS();
		send_row(backfill, batch->vals[i], batch->tupdesc);
		MemoryContextReset(backfill->row_context);
	}
	AtEOXact_GUC(true, level);
	MemoryContextSwitchTo(caller);
}

static char *
build_query(Oid table, const char *name, const char *condition)
{
	const char *order = sql_value(sql(
		"SELECT string_agg(quote_ident(attname), ', ' ORDER BY n) "
		"FROM pg_constraint, unnest(conkey) WITH ORDINALITY k (number, n), pg_attribute "
		"WHERE conrelid = $1::oid AND contype = 'p' AND attrelid = conrelid AND attnum = number",
		OID_TEXT(table)));
	char *query =
		psprintf("SELECT tableoid, * FROM %s%s WHERE (%s\n)",
				 get_rel_relkind(table) == RELKIND_RELATION ? "ONLY " : "", name, condition);
	List *statements = raw_parser(query, RAW_PARSE_DEFAULT);
	SelectStmt *select = (SelectStmt *) linitial_node(RawStmt, statements)->stmt;

	/* Text that closed our parenthesis could bring rows that are not the table's. */
	if (list_length(statements) != 1 || select->op != SETOP_NONE || select->groupClause ||
		select->sortClause || select->limitCount || select->limitOffset)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("the condition is not one expression"),
				errhint("Write only what would follow WHERE."));
	return order ? psprintf("%s ORDER BY %s", query, order) : query;
}

Datum
pglsn_kafka_backfill(PG_FUNCTION_ARGS)
{
	Oid table = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0);
	const char *condition = PG_ARGISNULL(1) ? "true" : text_to_cstring(PG_GETARG_TEXT_PP(1));
	const Description *source = sources_describe(table);
	Backfill backfill = {0};
	Portal cursor;

	if (!source)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("the source is not a table"),
				errhint("Pass the name of a relayed table."));
	encoding_init();
	backfill.name = quote_qualified_identifier(source->table.schema, source->table.name);
	backfill.patterns = tracking_patterns();
	SPI_connect();
	backfill.context = CurrentMemoryContext;
	backfill.row_context = AllocSetContextCreate(backfill.context, "row", ALLOCSET_DEFAULT_SIZES);
	cursor = SPI_cursor_open_with_args(NULL, build_query(table, backfill.name, condition), 0, NULL,
									   NULL, NULL, false, CURSOR_OPT_NO_SCROLL);
	MemoryContextSwitchTo(backfill.context);
	learn_columns(&backfill, cursor->tupDesc);
	part_for(&backfill, table);
	emit_prepare("backfill()", ERROR);
	for (SPI_cursor_fetch(cursor, true, BATCH_ROWS); SPI_processed > 0;
		 SPI_cursor_fetch(cursor, true, BATCH_ROWS))
	{
		SPITupleTable *batch = SPI_tuptable;

		send_batch(&backfill, batch);
		SPI_freetuptable(batch);
	}
	SPI_cursor_close(cursor);
	SPI_finish();
	PG_RETURN_INT64(backfill.rows);
}
