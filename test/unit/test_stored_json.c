/*
 * What release 0.2.0 stored must read back whole, in jsonb's order of members and once reprinted.
 */
#include "postgres.h"

#include "table/description.h"
#include "table/template.h"
#include "unit.h"

static const char *const stored =
	"{\"name\": \"t\", \"query\": {\"text\": \"SELECT 1\", \"table\": 7,"
	" \"inputs\": [{\"name\": \"a\", \"type\": 25, \"number\": 3,"
	" \"not_null\": true}], \"definition\": \"15:1\", \"table_name\": \"s.u\","
	" \"passed_topic\": \"a\", \"passed_payload\": null},"
	" \"route\": {\"topic\": \"o.${a}\", \"format\": \"avro\", \"subject\": null,"
	" \"automatic\": false, \"key_column\": \"k\", \"payload_column\": \"p\","
	" \"header_columns\": {\"h\": \"a\"}}, \"format\": 1, \"parent\": 9,"
	" \"schema\": \"s\", \"capture\": {\"key\": [\"a\"], \"topic\": null,"
	" \"fields\": [{\"name\": \"a\", \"type\": \"text\", \"flags\": \"ns\","
	" \"typmod\": \"-1\", \"default\": \"x\"}], \"format\": \"avro\","
	" \"columns\": null, \"options\": {\"decimal.handling.mode\": \"string\"},"
	" \"envelope\": \"flat\"}, \"columns\": [{\"name\": null, \"type\": 0},"
	" {\"name\": \"a\", \"type\": 25}], \"identity\": [\"a\"], \"stand_in\": \"q\","
	" \"unlogged\": true, \"listed_as\": \"s.old\","
	" \"former_names\": [{\"name\": \"b\", \"reference\": 2,"
	" \"transaction\": 5000000000}], \"repair_after\": 4}";

static void
expect_stored(const Description *table)
{
	const Route *route = table->route;
	const ViewInput *input = linitial(table->query->inputs);
	const CaptureField *field = linitial(table->capture->fields);
	const FormerName *former = linitial(table->former_names);

	EXPECT_TEXT(description_name(table), "s.t");
	EXPECT_TEXT(table->listed_as, "s.old");
	EXPECT(table->parent == 9 && table->unlogged && !table->is_matview && !table->filter);
	EXPECT(table->column_count == 2 && !table->columns[0].name && table->columns[1].type == 25);
	EXPECT(table->is_captured && !table->has_full_identity &&
		   names_find(table->identity, "a") == 0);
	EXPECT(former->reference == 2 && former->transaction == UINT64CONST(5000000000));

	EXPECT_TEXT(template_print(route->topic), "o.${a}");
	EXPECT_TEXT(route->format, "avro");
	EXPECT_TEXT(route->columns[ROLE_KEY], "k");
	EXPECT_TEXT(route->stand_in, "q");
	EXPECT_TEXT(((HeaderColumn *) linitial(route->header_columns))->column, "a");
	EXPECT(!route->automatic && !route->subject && !route->columns[ROLE_HEADERS]);

	EXPECT_TEXT(table->query->table_name, "s.u");
	EXPECT(table->query->table == 7 && table->query->passed_topic && !table->query->passed_payload);
	EXPECT(input->type == 25 && input->number == 3 && input->not_null);

	EXPECT_TEXT(field->default_text, "x");
	EXPECT(field->typmod == -1 && field->not_null && field->is_sent && !field->is_array);
	EXPECT(table->capture->options.is_flat && table->capture->options.decimal == DECIMAL_STRING);
	EXPECT(list_length(table->capture->key) == 1 && !table->capture->columns);
}

TEST(stored_description_survives_reading_and_printing)
{
	expect_stored(description_parse(1, stored));
	expect_stored(description_parse(1, description_print(description_parse(1, stored))));
}

/* SQL finds tables by which members they have, as in description ? 'capture'. */
TEST(stored_description_leaves_out_what_does_not_apply)
{
	EXPECT_TEXT(description_print(&(Description){.table = {1, "s", "t"}}),
				"{\"format\":1,\"schema\":\"s\",\"name\":\"t\",\"parent\":0,\"unlogged\":false,"
				"\"columns\":[],\"route\":null}");
}

TEST(stored_json_refuses_what_is_malformed)
{
	static const StoredMember members[] = {
		{"name", STORED_STRING, offsetof(RowColumn, name), .is_required = true}, {0}};
	static const StoredObject column = {sizeof(RowColumn), .members = members};
	static const char *const malformed[] = {"{}", "[]", "{\"name\":null}", "{\"name\":\"a\"",
											"{\"name\":\"a\"} 1"};

	EXPECT(stored_json_parse(&column, "{\"later\":[{}],\"name\":\"a\"}"));
	for (size_t i = 0; i < lengthof(malformed); i++)
		EXPECT(!stored_json_parse(&column, malformed[i]));
}
