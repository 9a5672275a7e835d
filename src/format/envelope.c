#include "postgres.h"

#include "format/envelope.h"
#include "format/field_type.h"

typedef struct Member
{
	const char *name;
	ConnectType type;
	bool optional;
} Member;

static ConnectSchema *
with_members(ConnectSchema *schema, const Member *members, size_t count)
{
	for (size_t i = 0; i < count; i++)
		connect_field(schema, members[i].name, connect_schema(members[i].type))->optional =
			members[i].optional;
	return schema;
}

static ConnectSchema *
source_schema(void)
{
	static const Member members[SOURCE_FIELDS] = {
		{"version", CONNECT_STRING, false}, {"connector", CONNECT_STRING, false},
		{"name", CONNECT_STRING, false},	{"ts_ms", CONNECT_INT64, false},
		{"snapshot", CONNECT_STRING, true}, {"db", CONNECT_STRING, false},
		{"sequence", CONNECT_STRING, true}, {"ts_us", CONNECT_INT64, true},
		{"ts_ns", CONNECT_INT64, true},		{"schema", CONNECT_STRING, false},
		{"table", CONNECT_STRING, false},	{"txId", CONNECT_INT64, true},
		{"lsn", CONNECT_INT64, true},		{"xmin", CONNECT_INT64, true},
		{"origin", CONNECT_STRING, true},	{"origin_lsn", CONNECT_INT64, true}};
	ConnectSchema *source =
		with_members(connect_named(CONNECT_STRUCT, DEBEZIUM "connector.postgresql.Source"), members,
					 lengthof(members));
	ConnectSchema *snapshot = list_nth(source->members, SOURCE_SNAPSHOT);

	snapshot->name = DEBEZIUM "data.Enum";
	snapshot->version = 1;
	snapshot->default_value = connect_text("false");
	connect_parameter(
		snapshot, "allowed",
		"true,first,first_in_data_collection,last_in_data_collection,last,false,incremental");
	return source;
}

ConnectSchema *
envelope_schema(const char *name, const ConnectSchema *row)
{
	static const Member block[] = {{"id", CONNECT_STRING, false},
								   {"total_order", CONNECT_INT64, false},
								   {"data_collection_order", CONNECT_INT64, false}};
	static const Member rest[] = {{"op", CONNECT_STRING, false},
								  {"ts_ms", CONNECT_INT64, true},
								  {"ts_us", CONNECT_INT64, true},
								  {"ts_ns", CONNECT_INT64, true}};
	ConnectSchema *envelope = connect_named(CONNECT_STRUCT, name);

	envelope->version = 2;
	connect_optional(connect_field(envelope, "before", row));
	connect_optional(connect_field(envelope, "after", row));
	connect_field(envelope, "source", source_schema());
	connect_optional(connect_field(
		envelope, "transaction",
		with_members(connect_named(CONNECT_STRUCT, "event.block"), block, lengthof(block))));
	return with_members(envelope, rest, lengthof(rest));
}
