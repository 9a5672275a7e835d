#include "postgres.h"

#include "store/remote_state.h"
#include "table/rules.h"
#include "table/stored_json.h"
#include "server/sql.h"
#include "server/value.h"
#include "server/problem.h"

#define FORMAT_VERSION "1"
#define COLUMNS                                                                                    \
	"format, incarnation, system_identifier, database, timeline, timeline_begin, "                 \
	"server_start, rewinds, went_back, missed, names, publication, publication_oid, tables, left_out, doubts, adopted_lsn"

static List *
read_tables(void)
{
	List *rows =
		sql("SELECT t->>'relid', t->>'description', t->>'listed_schema', t->>'listed_name', "
			"t->>'owner', t->>'partitioned', t->>'coverage', t->>'began', t->>'ended' "
			"FROM pglsn_kafka.remote_state, jsonb_array_elements(tables) t");
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		KnownTable *table = palloc(sizeof(KnownTable));

		*table = (KnownTable){description_parse(atooid(row[0]), row[1]),
							  {InvalidOid, row[2], row[3]},
							  sql_is_true(row[4]),
							  sql_is_true(row[5]),
							  row[6],
							  value_to_lsn(bytes_of(row[7])),
							  value_to_lsn(bytes_of(row[8]))};
		tables = lappend(tables, table);
	}
	return tables;
}

static List *
read_doubts(void)
{
	List *rows = sql("SELECT d->>'relid', d->>'schema', d->>'name', d->>'status', d->>'had_route' "
					 "FROM pglsn_kafka.remote_state, jsonb_array_elements(doubts) d");
	List *doubts = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		Doubt *doubt = palloc(sizeof(Doubt));

		*doubt = (Doubt){
			{atooid(row[0]), row[1], row[2]}, (DoubtStatus) atoi(row[3]), sql_is_true(row[4])};
		doubts = lappend(doubts, doubt);
	}
	return doubts;
}

bool
remote_state_read(RemoteState *state)
{
	List *rows =
		sql("SELECT format, incarnation, system_identifier, database, timeline, "
			"timeline_begin, server_start, rewinds, went_back, missed, names, "
			"publication, publication_oid, left_out, adopted_lsn FROM pglsn_kafka.remote_state");
	char **row = rows ? linitial(rows) : NULL;

	*state = (RemoteState){0};
	if (!row)
		return false;
	if (strcmp(row[0], FORMAT_VERSION) != 0)
		PROBLEM_RAISE(REMOTE_STATE_UNKNOWN);
	*state = (RemoteState){(uint64) atoll(row[1]),
						   (uint64) atoll(row[2]),
						   atooid(row[3]),
						   (TimeLineID) atoll(row[4]),
						   value_to_lsn(bytes_of(row[5])),
						   atoll(row[6]),
						   (uint32) atoll(row[7]),
						   row[8],
						   row[9],
						   row[10],
						   row[13],
						   row[11],
						   atooid(row[12]),
						   read_tables(),
						   read_doubts(),
						   value_to_lsn(bytes_of(row[14]))};
	return true;
}

static char *
print_tables(const List *tables)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	foreach(cell, tables)
	{
		const KnownTable *table = lfirst(cell);

		appendStringInfo(&json,
						 "%s{\"relid\":%u,\"description\":%s,\"owner\":%s,\"partitioned\":%s",
						 json.len ? "," : "", table->description->table.oid,
						 description_print(table->description), BOOL_TEXT(table->is_owner),
						 BOOL_TEXT(table->is_partitioned));
		stored_json_print(&json, "listed_schema", table->listed_as.schema);
		stored_json_print(&json, "listed_name", table->listed_as.name);
		stored_json_print(&json, "coverage", table->coverage);
		stored_json_print(&json, "began", LSN_TEXT(table->began_lsn));
		stored_json_print(&json, "ended", LSN_TEXT(table->ended_lsn));
		appendStringInfoChar(&json, '}');
	}
	return psprintf("[%s]", json.data);
}

static char *
print_doubts(const List *doubts)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	foreach(cell, doubts)
	{
		const Doubt *doubt = lfirst(cell);

		appendStringInfo(&json, "%s{\"relid\":%u,\"status\":%d,\"had_route\":%s",
						 json.len ? "," : "", doubt->table.oid, (int) doubt->status,
						 doubt->had_route ? "true" : "false");
		stored_json_print(&json, "schema", doubt->table.schema);
		stored_json_print(&json, "name", doubt->table.name);
		appendStringInfoChar(&json, '}');
	}
	return psprintf("[%s]", json.data);
}

void
remote_state_write(const RemoteState *state)
{
	if (!state->incarnation)
	{
		sql("DELETE FROM pglsn_kafka.remote_state");
		return;
	}
	sql("WITH fresh (" COLUMNS ") AS (VALUES (" FORMAT_VERSION ", $1::int8, $2::int8, $3::oid, "
		"  $4::int8, $5::pg_lsn, $6::int8, $7::int8, $8, $9, $10, $11::name, $12::oid, $13::jsonb, "
		"  $14, $15::jsonb, $16::pg_lsn)) "
		"INSERT INTO pglsn_kafka.remote_state (" COLUMNS ") "
		"TABLE fresh EXCEPT SELECT " COLUMNS " FROM pglsn_kafka.remote_state "
		"ON CONFLICT (format) DO UPDATE SET (" COLUMNS ") = (TABLE fresh)",
		INT64_TEXT(state->incarnation), INT64_TEXT(state->system_identifier),
		OID_TEXT(state->database), INT64_TEXT(state->timeline), LSN_TEXT(state->timeline_begin),
		INT64_TEXT(state->server_start), INT64_TEXT(state->rewinds), state->went_back,
		state->missed, state->names, state->publication, OID_TEXT(state->publication_oid),
		print_tables(state->tables), state->left_out, print_doubts(state->doubts),
		LSN_TEXT(state->adopted_lsn));
}

KnownTable *
remote_state_find(const RemoteState *state, Oid table)
{
	ListCell *cell;

	foreach(cell, state->tables)
	{
		KnownTable *known = lfirst(cell);

		if (known->description->table.oid == table && !known->ended_lsn)
			return known;
	}
	return NULL;
}

bool
remote_state_covers(const RemoteState *state, const char *coverage)
{
	ListCell *cell;

	foreach(cell, state->tables)
	{
		const KnownTable *known = lfirst(cell);

		if (!known->ended_lsn && known->coverage && strcmp(known->coverage, coverage) == 0)
			return true;
	}
	return false;
}

TableName
remote_state_parse_name(const char *text)
{
	List *names;

	if (!text || syntax_tables(text, &names) || list_length(names) != 1 ||
		rules_strength(linitial(names)) != TABLE_MATCH_LITERAL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("\"%s\" is not the name of a table", text ? text : ""),
				errhint("Write schema.table, with double quotes where SQL needs them."));
	names = table_list_parse(text);
	return (TableName){InvalidOid, ((TablePattern *) linitial(names))->schema,
					   ((TablePattern *) linitial(names))->table};
}

List *
remote_state_routes(void)
{
	List *rows = sql("SELECT source, to_json(r) FROM pglsn_kafka.remote_routes r ORDER BY 1");
	List *routed = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		Description *table = palloc0(sizeof(Description));

		table->table = remote_state_parse_name(((char **) lfirst(cell))[0]);
		table->route = route_parse(((char **) lfirst(cell))[1]);
		routed = lappend(routed, table);
	}
	return routed;
}
