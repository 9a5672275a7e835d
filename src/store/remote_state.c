/*
 * A relay reads this row when it starts, and writes it at each review. A member or column that an
 * earlier release did not store reads as zero, which stands for "not known".
 */
#include "postgres.h"

#include "store/remote_state.h"
#include "table/rules.h"
#include "table/stored_json.h"
#include "server/sql.h"
#include "server/value.h"
#include "server/problem.h"

#define FORMAT_VERSION "1"
#define COLUMNS                                                                                                              \
	"format, incarnation, system_identifier, database, timeline, timeline_begin, "                                           \
	"server_start, rewinds, went_back, missed, names, publication, publication_oid, tables, left_out, doubts, adopted_lsn, " \
	"publication_trace, horizon"

static void
read_lsn(JsonScan *scan, void *field)
{
	*(XLogRecPtr *) field = value_to_lsn(json_value(scan));
}

static void
print_lsn(StringInfo json, const void *field)
{
	appendStringInfo(json, "\"%X/%X\"", LSN_FORMAT_ARGS(*(const XLogRecPtr *) field));
}

/* A description's JSON lacks the OID, which is stored beside it. */
typedef struct StoredSighting
{
	Sighting sighting;
	Oid table;
	char *description;
} StoredSighting;

static void
finish_sighting(void *value, bool is_malformed)
{
	StoredSighting *stored = value;

	if (is_malformed)
		PROBLEM_RAISE(REMOTE_STATE_UNKNOWN);
	stored->sighting.description = description_parse(stored->table, stored->description);
}

#define OF_SIGHTING(field) .offset = offsetof(StoredSighting, sighting.field)

static const StoredMember sighting_members[] = {
	{"relid", STORED_OID, .offset = offsetof(StoredSighting, table)},
	{"description", STORED_JSON, offsetof(StoredSighting, description), .is_required = true},
	{"listed_schema", STORED_STRING, OF_SIGHTING(listed_as.schema), .is_required = true},
	{"listed_name", STORED_STRING, OF_SIGHTING(listed_as.name), .is_required = true},
	{"owner", STORED_BOOL, OF_SIGHTING(is_owner)},
	{"partitioned", STORED_BOOL, OF_SIGHTING(is_partitioned)},
	{"coverage", STORED_STRING, OF_SIGHTING(coverage)},
	{"type_xid", STORED_OID, OF_SIGHTING(traces.type)},
	{"schema_xid", STORED_OID, OF_SIGHTING(traces.schema)},
	{"rewrite_xid", STORED_OID, OF_SIGHTING(traces.rewrite)},
	{"columns_sum", STORED_OID, OF_SIGHTING(traces.columns)},
	{"role", STORED_OID, OF_SIGHTING(traces.role)},
	{"began", STORED_CUSTOM, OF_SIGHTING(began_lsn), .read = read_lsn, .print = print_lsn},
	{"named", STORED_CUSTOM, OF_SIGHTING(named_lsn), .read = read_lsn, .print = print_lsn},
	{"shaped", STORED_CUSTOM, OF_SIGHTING(shaped_lsn), .read = read_lsn, .print = print_lsn},
	{"reoptioned", STORED_CUSTOM, OF_SIGHTING(reoptioned_lsn), .read = read_lsn,
	 .print = print_lsn},
	{"ended", STORED_CUSTOM, OF_SIGHTING(ended_lsn), .read = read_lsn, .print = print_lsn},
	{0}};
static const StoredObject stored_sighting = {sizeof(StoredSighting), sighting_members,
											 finish_sighting};

static const StoredMember doubt_members[] = {
	{"relid", STORED_OID, .offset = offsetof(Doubt, table.oid)},
	{"schema", STORED_STRING, .offset = offsetof(Doubt, table.schema)},
	{"name", STORED_STRING, .offset = offsetof(Doubt, table.name)},
	{"status", STORED_INT, .offset = offsetof(Doubt, status)},
	{"had_route", STORED_BOOL, .offset = offsetof(Doubt, had_route)},
	{0}};
static const StoredObject stored_doubt = {sizeof(Doubt), doubt_members, NULL};

static char *
print_sightings(const List *sightings)
{
	List *all = NIL;

	foreach_ptr(const Sighting, sighting, sightings)
	{
		StoredSighting *stored = palloc(sizeof(StoredSighting));

		*stored = (StoredSighting){*sighting, sighting->description->table.oid,
								   description_print(sighting->description)};
		all = lappend(all, stored);
	}
	return stored_json_print_list(&stored_sighting, all);
}

bool
remote_state_read(RemoteState *state)
{
	List *rows = sql("SELECT " COLUMNS " FROM pglsn_kafka.remote_state");
	char **row = rows ? linitial(rows) : NULL;

	*state = (RemoteState){0};
	if (!row)
		return false;
	if (strcmp(row[0], FORMAT_VERSION) != 0)
		PROBLEM_RAISE(REMOTE_STATE_UNKNOWN);
	*state = (RemoteState){.incarnation = (uint64) atoll(row[1]),
						   .system_identifier = (uint64) atoll(row[2]),
						   .database = atooid(row[3]),
						   .timeline = (TimeLineID) atoll(row[4]),
						   .timeline_begin = value_to_lsn(bytes_of(row[5])),
						   .server_start = atoll(row[6]),
						   .rewinds = (uint32) atoll(row[7]),
						   .went_back = row[8],
						   .missed = row[9],
						   .names = row[10],
						   .publication = row[11],
						   .publication_oid = atooid(row[12]),
						   .tables = stored_json_parse_list(&stored_sighting, row[13]),
						   .left_out = row[14],
						   .doubts = stored_json_parse_list(&stored_doubt, row[15]),
						   .adopted_lsn = value_to_lsn(bytes_of(row[16])),
						   .publication_trace = row[17],
						   .horizon = atooid(row[18])};
	return true;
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
		"  $14, $15::jsonb, $16::pg_lsn, $17, $18::int8)) "
		"INSERT INTO pglsn_kafka.remote_state (" COLUMNS ") "
		"TABLE fresh EXCEPT SELECT " COLUMNS " FROM pglsn_kafka.remote_state "
		"ON CONFLICT (format) DO UPDATE SET (" COLUMNS ") = (TABLE fresh)",
		INT64_TEXT(state->incarnation), INT64_TEXT(state->system_identifier),
		OID_TEXT(state->database), INT64_TEXT(state->timeline), LSN_TEXT(state->timeline_begin),
		INT64_TEXT(state->server_start), INT64_TEXT(state->rewinds), state->went_back,
		state->missed, state->names, state->publication, OID_TEXT(state->publication_oid),
		print_sightings(state->tables), state->left_out,
		stored_json_print_list(&stored_doubt, state->doubts), LSN_TEXT(state->adopted_lsn),
		state->publication_trace, OID_TEXT(state->horizon));
}

TableName
remote_state_parse_name(const char *text)
{
	List *names;

	if (!text || syntax_tables(text, &names) || list_length(names) != 1 ||
		rules_strength(linitial(names)) != TABLE_MATCH_LITERAL)
		PROBLEM_RAISE(NOT_A_TABLE_NAME, text ? text : "");
	names = table_list_parse(text);
	return (TableName){InvalidOid, ((TablePattern *) linitial(names))->schema,
					   ((TablePattern *) linitial(names))->table};
}

List *
remote_state_routes(void)
{
	List *rows = sql("SELECT source, to_json(r) FROM pglsn_kafka.remote_routes r ORDER BY 1");
	List *routed = NIL;

	foreach_row(row, rows)
	{
		Description *table = palloc0(sizeof(Description));

		table->table = remote_state_parse_name(row[0]);
		table->route = route_parse(row[1]);
		routed = lappend(routed, table);
	}
	return routed;
}

TableRules *
remote_state_rules(const RelaySettings *settings, const char *slot)
{
	TableRules *rules = rules_of_list(settings->tables);

	rules->routed = remote_state_routes();
	rules->unrelayed = table_list_parse(settings->unrelayed_tables);
	rules->as_pg_listener = settings->pg_listener_records;
	rules->publication = pstrdup(settings->publication[0] ? settings->publication : slot);
	return rules;
}
