#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "api/backfill_query.h"
#include "api/emit.h"
#include "route/wal_message.h"
#include "server/sql.h"

#define KEY_COLUMNS                                                                                \
	"FROM pg_constraint CROSS JOIN unnest(conkey) WITH ORDINALITY k (number, n) "                  \
	"JOIN pg_attribute ON attrelid = conrelid AND attnum = number "                                \
	"JOIN pg_type t ON t.oid = atttypid "                                                          \
	"LEFT JOIN pg_attrdef ON adrelid = conrelid AND adnum = number "                               \
	"WHERE conrelid = $1::oid AND contype = 'p' "

#define ROWS_PER_NOTICE 100000
#define MOST_LETTER_KEY_BYTES (1024 * 1024)

static List *
ask(const Remote *server, const char *query, const Description *source)
{
	const char *oid = OID_TEXT(source->table.oid);

	return server ? connection_query(server->sql, query, oid) : sql(query, oid);
}

/* As the server that runs it will, or the two could disagree on where a string ends. */
static List *
parse(const Remote *server, const char *query)
{
	int level = NewGUCNestLevel();
	List *statements;

	if (server)
		set_config_option("standard_conforming_strings", "on", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	statements = raw_parser(query, RAW_PARSE_DEFAULT);
	AtEOXact_GUC(true, level);
	return statements;
}

char *
backfill_query_build(const Remote *server, const Description *source, char kind,
					 const char *condition)
{
	const char *order = sql_value(ask(
		server, "SELECT string_agg(quote_ident(attname), ', ' ORDER BY n) " KEY_COLUMNS, source));
	char *query =
		psprintf("SELECT %s, * FROM %s%s WHERE (%s\n)",
				 source->query ? psprintf("%u::pg_catalog.oid", source->table.oid) : "tableoid",
				 kind == RELKIND_RELATION ? "ONLY " : "", description_name(source), condition);
	List *statements = parse(server, query);
	SelectStmt *select = (SelectStmt *) linitial_node(RawStmt, statements)->stmt;

	/* Text that closed our parenthesis could bring rows that are not the table's. */
	if (list_length(statements) != 1 || select->op != SETOP_NONE || select->groupClause ||
		select->sortClause || select->limitCount || select->limitOffset)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("the condition is not one expression"),
				errhint("Write only what would follow WHERE."));
	return order ? psprintf("%s ORDER BY %s", query, order) : query;
}

void
backfill_query_emit(const Record *record, bool lacks_values)
{
	Record letter = RECORD_INIT;

	if (!lacks_values && wal_message_fits(record))
	{
		emit_record(record);
		return;
	}

	/* With no topic, a retry cannot pass off the missing payload as a tombstone. */
	letter.source = record->source;
	letter.key = record->key.length <= MOST_LETTER_KEY_BYTES ? record->key : NULL_BYTES;
	letter.is_partial = true;
	letter.fault = bytes_of(psprintf("the row for topic \"%s\" is too large to backfill or to keep "
									 "whole: it takes more than 256 MB as text",
									 record->topic.data && topic_is_legal(record->topic)
										 ? pnstrdup(record->topic.data, record->topic.length)
										 : ""));
	emit_record(&letter);
}

void
backfill_query_count_row(const TableName *source, int64 *rows)
{
	if (++*rows % ROWS_PER_NOTICE == 0)
		ereport(NOTICE, errmsg("backfill of %s: %lld rows so far",
							   quote_qualified_identifier(source->schema, source->name),
							   (long long) *rows));
}

/* A number at the end of a key counts up, though the application may be what counts. */
static bool
key_tells_time(const Remote *server, const Description *table)
{
	return ask(server,
			   "SELECT " KEY_COLUMNS "AND (typcategory = 'D' OR attidentity <> '' "
			   "OR typcategory = 'N' AND n = cardinality(conkey) "
			   "OR pg_get_expr(adbin, adrelid) ~ '\\mnextval\\(|uuid\\w*v7\\(')",
			   table) != NIL;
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

void
backfill_query_warn(const Remote *server, const Description *source)
{
	if (source->query ? source->query->is_ordered : key_tells_time(server, source))
		return;
	ereport(
		WARNING, errcode(ERRCODE_WARNING),
		errmsg("the rows of %s %s are sent in an arbitrary order", description_noun(source),
			   description_name(source)),
		errdetail("%s", source->query ? "It has no ORDER BY."
									  : "It has no primary key that says when a row was written."),
		errhint("%s", source->query ? "Add one with CREATE OR REPLACE VIEW."
					  : server ? "Where the order matters, send a stretch of time with each call."
							   : view_to_write(source)));
}
