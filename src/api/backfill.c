/*
 * backfill(): reads a table or view of the upstream, maps its rows as the relay would, and emits
 * the records in the caller's transaction. They reach the relay like those of send(), or through
 * the queue if the relay reads a remote server; see api/emit.h. So a backfill that fails or is
 * rolled back sends nothing.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "api/emit.h"
#include "api/sql_function.h"
#include "route/mapping.h"
#include "route/wal_message.h"
#include "server/problem.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "upstream/choice.h"

#define KEY_COLUMNS                                                                                \
	"FROM pg_constraint CROSS JOIN unnest(conkey) WITH ORDINALITY k (number, n) "                  \
	"JOIN pg_attribute ON attrelid = conrelid AND attnum = number "                                \
	"JOIN pg_type t ON t.oid = atttypid "                                                          \
	"LEFT JOIN pg_attrdef ON adrelid = conrelid AND adnum = number "                               \
	"WHERE conrelid = $1::oid AND contype = 'p' "

#define ROWS_PER_NOTICE 100000
#define MOST_LETTER_KEY_BYTES (1024 * 1024)

EMITTING_FUNCTION(pglsn_kafka_backfill);

/* The source, or one of its partitions. */
typedef struct Part
{
	RowShape shape;
	Mapping *mapping;
} Part;

typedef struct Backfill
{
	RowScan scan;

	/* The arguments */
	const char *name;
	Oid oid;
	const char *condition;

	Visit *visit;
	Emitter *emitter;
	MemoryContext context;
	List *parts;
	Part *part; /* that the next row is of */
	int64 rows;
} Backfill;

/* Parses the query as the upstream will, or the two could disagree on where a string ends. */
static List *
parse(Visit *visit, const char *query)
{
	int level = NewGUCNestLevel();
	List *statements;

	if (visit->has_standard_strings)
		set_config_option("standard_conforming_strings", "on", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	statements = raw_parser(query, RAW_PARSE_DEFAULT);
	AtEOXact_GUC(true, level);
	return statements;
}

/* For RowScan.query, in the order of the primary key. */
static char *
build_query(Visit *visit, const Description *source, char kind, const char *condition)
{
	const char *order = sql_value(
		visit_query(visit, "SELECT string_agg(quote_ident(attname), ', ' ORDER BY n) " KEY_COLUMNS,
					OID_TEXT(source->table.oid)));
	char *query =
		psprintf("SELECT %s, * FROM %s%s WHERE (%s\n)",
				 source->query ? psprintf("%u::pg_catalog.oid", source->table.oid) : "tableoid",
				 kind == RELKIND_RELATION ? "ONLY " : "", description_name(source), condition);
	List *statements = parse(visit, query);
	SelectStmt *select = (SelectStmt *) linitial_node(RawStmt, statements)->stmt;

	/* Text that closed our parenthesis could bring rows that are not the table's. */
	if (list_length(statements) != 1 || select->op != SETOP_NONE || select->groupClause ||
		select->sortClause || select->limitCount || select->limitOffset)
		PROBLEM_RAISE(CONDITION_NOT_EXPRESSION);
	return order ? psprintf("%s ORDER BY %s", query, order) : query;
}

/* In place of a record that is too large for the WAL, or whose row was too large to print. */
static void
emit_letter(Emitter *emitter, const Record *record)
{
	Record letter = RECORD_INIT;

	/* With no topic, a retry cannot pass off the missing payload as a tombstone. */
	letter.source = record->source;
	letter.key = record->key.length <= MOST_LETTER_KEY_BYTES ? record->key : NULL_BYTES;
	letter.is_partial = true;
	letter.fault = bytes_of(psprintf("the row for topic \"%s\" is too large to backfill or to keep "
									 "whole: it takes more than 256 MB as text",
									 record->topic.data && topic_is_legal(record->topic)
										 ? pnstrdup(record->topic.data, record->topic.length)
										 : ""));
	emit_add(emitter, &letter);
}

/* A number at the end of a key counts up, though the application may be what counts. */
static bool
key_tells_time(Visit *visit, const Description *table)
{
	return visit_query(visit,
					   "SELECT " KEY_COLUMNS "AND (typcategory = 'D' OR attidentity <> '' "
					   "OR typcategory = 'N' AND n = cardinality(conkey) "
					   "OR pg_get_expr(adbin, adrelid) ~ '\\mnextval\\(|uuid\\w*v7\\(')",
					   OID_TEXT(table->table.oid)) != NIL;
}

static const char *
likely_order(const Description *table)
{
	for (int i = 0; i < table->column_count; i++)
		if (table->columns[i].type == TIMESTAMPTZOID || table->columns[i].type == TIMESTAMPOID)
			return quote_identifier(table->columns[i].name);
	return "<a column that counts up>";
}

static const char *
view_to_write(const Description *table)
{
	const char *name = description_name(table);
	const char *view =
		quote_qualified_identifier(table->table.schema, psprintf("%s_in_order", table->table.name));
	const char *routing =
		table->route
			? psprintf("UPDATE pglsn_kafka.routes SET source = %s WHERE source = %s::regclass;",
					   quote_literal_cstr(view), quote_literal_cstr(name))
			: psprintf("SELECT pglsn_kafka.add_route(%s); and take the table out of "
					   "pglsn_kafka.tables.",
					   quote_literal_cstr(view));

	return psprintf("To send them in order, relay and backfill a view in its place: CREATE VIEW %s "
					"AS SELECT * FROM %s ORDER BY %s; %s",
					view, name, likely_order(table), routing);
}

/* Warns unless the order of the query is likely to be that in which the rows were written. */
static void
warn_of_order(Visit *visit, const Description *source)
{
	if (source->query ? source->query->is_ordered : key_tells_time(visit, source))
		return;
	problem_warn_hint(
		problem_detail(
			PROBLEM(BACKFILL_UNORDERED, description_noun(source), description_name(source)), "%s",
			source->query ? "It has no ORDER BY."
						  : "It has no primary key that says when a row was written."),
		"%s",
		source->query		   ? "Add one with CREATE OR REPLACE VIEW."
		: !visit->relays_views ? "Where the order matters, send a stretch of time with each call."
							   : view_to_write(source));
}

/* Each partition may have a route of its own. */
static const List *
turn_to(RowScan *scan, Oid table)
{
	Backfill *backfill = (Backfill *) scan;
	MemoryContext caller;
	ListCell *cell;
	Route *route;
	Part *part;

	if (backfill->part && backfill->part->shape.lineage->oid == table)
		return mapping_columns(backfill->part->mapping);
	foreach(cell, backfill->parts)
		if ((backfill->part = lfirst(cell))->shape.lineage->oid == table)
			return mapping_columns(backfill->part->mapping);
	caller = MemoryContextSwitchTo(backfill->context);
	backfill->part = part = palloc(sizeof(Part));
	part->shape = scan->shape;
	route = UPSTREAM_ASK(backfill->visit, find_route, scan, table, &part->shape.lineage);
	part->mapping = mapping_create(route, &part->shape, part->shape.columns);
	backfill->parts = lcons(part, backfill->parts);
	MemoryContextSwitchTo(caller);
	return mapping_columns(part->mapping);
}

static void
take_row(RowScan *scan, Bytes *values, bool lacks_values)
{
	Backfill *backfill = (Backfill *) scan;
	Row row = {.shape = &backfill->part->shape, .values = values};
	Record record;

	mapping_apply(backfill->part->mapping, &row, &record);
	if (!lacks_values && wal_message_fits(&record))
		emit_add(backfill->emitter, &record);
	else
		emit_letter(backfill->emitter, &record);
	if (++backfill->rows % ROWS_PER_NOTICE == 0)
		ereport(NOTICE, errmsg("backfill of %s: %lld rows so far", description_name(scan->source),
							   (long long) backfill->rows));
}

/* All that can refuse the call comes first, so that a refused call has held up no writer. */
static void
send_rows(Visit *visit, void *argument)
{
	Backfill *backfill = argument;
	RowScan *scan = &backfill->scan;

	backfill->visit = visit;
	backfill->context = CurrentMemoryContext;
	UPSTREAM_DO(visit, find_table, backfill->name, backfill->oid, scan);
	scan->query = build_query(visit, scan->source, scan->kind, backfill->condition);
	UPSTREAM_DO(visit, prepare_scan, scan);
	backfill->emitter = emit_begin("backfill()");
	warn_of_order(visit, scan->source);
	UPSTREAM_DO(visit, await_route, scan->source);
	UPSTREAM_DO(visit, scan, scan);
	emit_flush(backfill->emitter);
}

static void
require_execute(const char *signature, const char *hint)
{
	const char *name = psprintf(EXTENSION_NAME ".%s", signature);

	if (!sql_is_true(sql_value(sql("SELECT has_function_privilege($1::oid, $2, 'EXECUTE')",
								   OID_TEXT(GetUserId()), name))))
		problem_raise_hint(PROBLEM(BACKFILL_DENIED), "%sGRANT EXECUTE ON FUNCTION %s.", hint, name);
}

static void
authorize_remote(void)
{
	require_execute("add_remote_route(text, text, name, name, name, jsonb, name, name, text, text)",
					"The condition runs as the relay's role on the remote server, so the role "
					"also needs ");
}

static int64
backfill(FunctionCallInfo fcinfo, const char *name, Oid oid)
{
	Backfill call = {.scan = {.turn_to = turn_to, .take_row = take_row},
					 .name = name,
					 .oid = oid,
					 .condition = PG_ARGISNULL(1) ? "true" : text_to_cstring(PG_GETARG_TEXT_PP(1))};

	upstream_visit(send_rows, &call, authorize_remote);
	return call.rows;
}

SQL_FUNCTION(pglsn_kafka_backfill)
{
	settings_refuse_with_remote("backfill() of this database's table",
								"Pass the name of the remote table as text.");
	PG_RETURN_INT64(backfill(fcinfo, NULL, PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0)));
}

/*
 * backfill(text, text), since a remote table has no regclass. PostgreSQL resolves
 * backfill('outbox') to this function too, so a role that was granted only backfill(regclass, text)
 * would be refused. Everyone may therefore call this one, and it asks for the privilege on the
 * other.
 */
SQL_FUNCTION(pglsn_kafka_backfill_by_name)
{
	const char *name = PG_ARGISNULL(0) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(0));

	require_execute("backfill(regclass, text)", "The role needs ");
	PG_RETURN_INT64(backfill(fcinfo, name, InvalidOid));
}
