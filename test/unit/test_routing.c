#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"

#include "../fuzz/support.h"
#include "table/rules.h"
#include "table/template.h"
#include "route/headers.h"
#include "route/mapping.h"
#include "route/router.h"
#include "unit.h"

#define SOURCES 20000
#define PARENT 20001
#define CHILD 20002
#define BYTEA_DOMAIN 30001
#define DROPPED_DOMAIN 30002

#define EXPECT_ERROR(statement)                                                                    \
	do                                                                                             \
	{                                                                                              \
		jmp_buf on_error;                                                                          \
		support_on_error = &on_error;                                                              \
		if (setjmp(on_error) == 0)                                                                 \
		{                                                                                          \
			statement;                                                                             \
			EXPECT(!"an error from " #statement);                                                  \
		}                                                                                          \
		support_on_error = NULL;                                                                   \
	} while (0)

static RowColumn standard[] = {{"topic", TEXTOID}, {"payload", TEXTOID}};
static RowColumn other[] = {{"kind", TEXTOID}, {"body", TEXTOID}};

static bool
is(Bytes bytes, const char *text)
{
	return bytes.data && bytes_equal(bytes, bytes_of(text));
}

/* `more` is further members of its JSON, each with a comma before it. */
static Route *
route_to(const char *topic, const char *more)
{
	return route_parse(psprintf("{\"topic\":\"%s\",\"payload_column\":\"body\"%s}", topic, more));
}

static Description *
table(Oid oid, char *schema, char *name, RowColumn *columns, Oid parent, Route *route)
{
	Description *description = palloc(sizeof(Description));

	*description = (Description){.table = {oid, schema, name},
								 .parent = parent,
								 .column_count = 2,
								 .columns = columns,
								 .route = route};
	return description;
}

TEST(template_is_parsed_and_printed)
{
	static const char *const legal[] = {"orders", "${a}", "out.${a}-${Any thing}.v1", ".${a}"};
	static const char *const illegal[] = {"", "..", "a b", "${}", "${a", "$a", "${a}}", "${a}/b"};
	const char *problem;
	List *parts = template_parse("out.${a}", &problem);

	EXPECT(list_length(parts) == 2 && !((TemplatePart *) linitial(parts))->is_column &&
		   ((TemplatePart *) lsecond(parts))->is_column);
	for (size_t i = 0; i < lengthof(legal); i++)
		EXPECT(strcmp(template_print(template_parse(legal[i], &problem)), legal[i]) == 0);
	for (size_t i = 0; i < lengthof(illegal); i++)
	{
		problem = NULL;
		EXPECT(!template_parse(illegal[i], &problem) && problem);
	}
}

static Route *
resolve(const char *list, Description *child, Description *parent)
{
	List *lineage = lappend(NIL, child);

	return rules_resolve(parent ? lappend(lineage, parent) : lineage, table_list_parse(list),
						 child->columns, child->column_count);
}

TEST(rules_of_the_list)
{
	static const struct
	{
		const char *list;
		char *schema;
		char *name;
		RowColumn *columns;
		bool relayed;
	} cases[] = {
		{"t", "public", "t", standard, true},
		{"t", "s", "t", standard, false},
		{"", "s", "t", standard, false},
		{"s.t", "s", "t", other, true},
		{"s.*", "s", "t", standard, true},
		{"s.*", "s", "t", other, false},
		{"*.t", "s", "t", other, false},
		{"s.*, s.t, *.t", "s", "t", other, true},
		{"*.*, pglsn_kafka.dead_letters", "pglsn_kafka", "dead_letters", standard, false},
		{"*.*", "repack", "table_123", standard, false},
		{"*.*", "repack", "table_a", standard, true},
		{"repack.table_123", "repack", "table_123", standard, true},
	};

	for (size_t i = 0; i < lengthof(cases); i++)
		EXPECT((resolve(cases[i].list,
						table(CHILD, cases[i].schema, cases[i].name, cases[i].columns, 0, NULL),
						NULL) != NULL) == cases[i].relayed);
	EXPECT(strcmp(rules_missing_column(other, 2), "topic") == 0);
	EXPECT(strcmp(rules_missing_column(standard, 1), "payload") == 0);
}

static Description *known_parent;

static Description *
find_parent(Oid oid)
{
	return oid == PARENT ? known_parent : NULL;
}

TEST(rules_for_partitions)
{
	Description *parent = known_parent = table(PARENT, "s", "parent", standard, 0, NULL);
	Description *child = table(CHILD, "s", "child", standard, PARENT, NULL);

	EXPECT(resolve("s.parent", child, parent)->automatic);
	EXPECT(rules_is_relayed(child, table_list_parse("s.parent"), find_parent));
	EXPECT(!rules_is_listed(child, table_list_parse("s.parent")));
	EXPECT(!rules_is_relayed(parent, table_list_parse("s.child"), find_parent));
	EXPECT(rules_own_route(child, table_list_parse("s.child"), find_parent));
	EXPECT(!rules_own_route(child, table_list_parse("s.*"), find_parent));
	parent->route = route_to("above", "");
	EXPECT(resolve("s.child", child, parent) == parent->route);
	child->route = route_to("below", "");
	EXPECT(resolve("", child, parent) == child->route);
	EXPECT(rules_could_be_relayed(table(CHILD, "s", "t", other, PARENT, NULL), find_parent));
	EXPECT(!rules_could_be_relayed(table(CHILD, "s", "t", other, 0, NULL), find_parent));
}

TEST(rules_for_the_columns_of_a_route)
{
	RowColumn columns[] = {{"key", INT4OID}, {"headers", JSONBOID}};
	Description *outbox = table(CHILD, "s", "t", other, 0, NULL);

	EXPECT(route_standard(columns, 2)->columns[ROLE_KEY] &&
		   route_standard(columns, 2)->columns[ROLE_HEADERS]);
	columns[1].type = INT4OID;
	EXPECT(!route_standard(columns, 2)->columns[ROLE_HEADERS]);
	route_validate(route_to("${kind}", ",\"headers_column\":\"kind\""), outbox);
	EXPECT_ERROR(route_validate(route_to("${sort}", ""), outbox));
	EXPECT_ERROR(route_validate(route_to("t", ",\"partition_column\":\"kind\""), outbox));
}

/* A row of two columns. */
static Row
row_of(Oid oid, char *name, RowColumn *columns, const char *first, const char *second)
{
	Row row = {.shape = palloc0(sizeof(RowShape)), .values = palloc(2 * sizeof(Bytes))};

	*row.shape = (RowShape){.depth = 1,
							.lineage = palloc(2 * sizeof(TableName)),
							.column_count = 2,
							.columns = columns};
	row.shape->lineage[0] = (TableName){oid, "s", name};
	row.values[0] = first ? bytes_of(pstrdup(first)) : NULL_BYTES;
	row.values[1] = second ? bytes_of(pstrdup(second)) : NULL_BYTES;
	return row;
}

static Record
map(Route *route, Oid type, const char *kind, const char *body)
{
	RowColumn columns[] = {{"kind", type}, {"body", TEXTOID}};
	Row row = row_of(CHILD, "t", columns, kind, body);
	Record record;

	mapping_apply(mapping_create(route, row.shape, columns), &row, &record);
	return record;
}

TEST(mapping_of_topic_key_and_payload)
{
	Route *keyed = route_to("t", ",\"key_column\":\"kind\"");
	Record record = map(route_to("out.${kind}", ""), BPCHAROID, "a  ", "x");

	EXPECT(is(record.topic, "out.a") && is(record.value, "x") && is(record.source, "s.t"));
	EXPECT(!record.key.data && !record.fault.data && record.partition == RECORD_ANY_PARTITION);
	EXPECT(is(map(keyed, BOOLOID, "t", "x").key, "true"));
	EXPECT(!map(keyed, TEXTOID, "k", NULL).value.data);
	EXPECT(is(map(keyed, TEXTOID, NULL, NULL).value, "null"));
	EXPECT_ERROR(map(route_to("${sort}", ""), TEXTOID, "a", "x"));
	EXPECT_ERROR(map(keyed, VIRTUAL_COLUMN, NULL, "x"));
}

TEST(mapping_of_headers_and_placement)
{
	Route *headers =
		route_to("t", ",\"headers_column\":\"kind\",\"header_columns\":{\"b\":\"body\"}");
	Route *timed = route_to("t", ",\"timestamp_column\":\"kind\"");
	Route *placed = route_to("t", ",\"partition_column\":\"kind\"");
	Record bad = map(headers, JSONOID, "7", "x");

	EXPECT(strcmp(headers_to_json(map(headers, JSONOID, "{\"a\":1}", "x").headers),
				  "{\"a\":\"1\",\"b\":\"x\"}") == 0);
	EXPECT(bad.fault.data && is(bad.bad_headers, "7"));
	EXPECT(map(timed, TIMESTAMPTZOID, "2001-09-09 01:46:40+00", "x").timestamp_ms == 1000000000000);
	EXPECT(map(timed, INT8OID, "1000000000001", "x").timestamp_ms == 1000000000001);
	EXPECT(map(timed, TIMESTAMPTZOID, "infinity", "x").fault.data);
	EXPECT(map(placed, INT4OID, "3", "x").partition == 3);
	EXPECT(map(placed, INT4OID, "-1", "x").fault.data);
	EXPECT(map(placed, INT8OID, "2147483648", "x").fault.data);
}

TEST(mapping_keeps_the_payload_of_a_faulty_row)
{
	static const char *const kinds[] = {NULL, "a b", "\xFF"};
	Row row = row_of(CHILD, "t", other, "a", NULL);
	Record record;

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		record = map(route_to("out.${kind}", ""), TEXTOID, kinds[i], "x");
		EXPECT(record.fault.data && is(record.value, "x"));
	}
	EXPECT(map(route_to("t", ""), TEXTOID, "a", "\xFF").fault.data);
	row.oversized = true;
	mapping_apply(mapping_create(route_to("t", ""), row.shape, other), &row, &record);
	EXPECT(record.fault.data && !record.topic.data);
}

static Oid
base_type(void *context, Oid type)
{
	return type == BYTEA_DOMAIN ? BYTEAOID : InvalidOid;
}

static Evaluation *
prepare_view(const Description *view, Route *route, const RowShape *shape)
{
	return (Evaluation *) view->table.name;
}

/* The topic is the view's name, and the value is the row's second as the view got it. */
static bool
run_view(Evaluation *evaluation, const Row *row, Record *record)
{
	*record = (Record){.topic = bytes_of((char *) evaluation), .value = row->values[1]};
	return true;
}

static TableHistory *history; /* of the last router that was made */

static Router *
new_router(const char *table_list)
{
	history = table_history_create(rules_of_list(table_list), NULL);
	return router_create(history, SOURCES,
						 (RouterCatalog){NULL, base_type, prepare_view, run_view});
}

static bool
learn(int64 version, const Description *description)
{
	return table_history_learn(
		history, &(SourceChange){description->table.oid, version, description_print(description)});
}

/* With the topic "nowhere" if the outlet makes no record. */
static Record
through_outlet(Router *router, Row row, int number)
{
	Routed made;

	router_count_outlets(router, row.shape);
	router_route(router, router_outlet(row.shape, number), &row, &(Provenance){0}, false, &made);
	return made.count > 0 ? made.records[0] : (Record){.topic = bytes_of("nowhere")};
}

static Record
routed(Router *router, Row row)
{
	return through_outlet(router, row, 0);
}

TEST(router_follows_the_versions_of_a_table)
{
	Router *router = new_router("");
	Row row = row_of(CHILD, "t", other, "a", "x");

	EXPECT(is(routed(router, row).topic, "nowhere"));
	EXPECT(learn(2, table(CHILD, "s", "t", other, 0, route_to("two", ""))));
	EXPECT(!learn(1, table(CHILD, "s", "t", other, 0, route_to("one", ""))));
	EXPECT(!learn(2, table(CHILD, "s", "t", other, 0, NULL)));
	EXPECT(is(routed(router, row).topic, "two"));
	EXPECT(table_history_learn(history, &(SourceChange){CHILD, 3, NULL}));
	EXPECT(is(routed(router, row).topic, "nowhere") && !router_relayed_tables(router));
	EXPECT(!table_history_learn(history, &(SourceChange){InvalidOid, 4, NULL}));
}

TEST(router_finds_a_parent_with_either_decoder)
{
	Router *router = new_router("");
	Row by_name = row_of(InvalidOid, "child", other, "a", "x");
	Row by_oid = row_of(CHILD, "child", other, "a", "x");

	by_oid.shape->lineage[by_oid.shape->depth++] = (TableName){PARENT, "s", "parent"};
	learn(1, table(PARENT, "s", "parent", other, 0, route_to("above", "")));
	EXPECT(is(routed(router, by_oid).topic, "above") &&
		   is(routed(router, by_name).topic, "nowhere"));
	learn(2, table(CHILD, "s", "child", other, PARENT, NULL));
	EXPECT(is(routed(router, by_name).topic, "above"));

	/* Of two tables with one name, the later has it. */
	learn(3, table(CHILD + 1, "s", "child", other, 0, route_to("later", "")));
	EXPECT(is(routed(router, by_name).topic, "later") && is(routed(router, by_oid).topic, "above"));
}

static Description *
view(void)
{
	Description *description = table(CHILD, "s", "view", standard, 0, NULL);

	description->is_matview = true;
	return description;
}

TEST(router_passes_over_a_view_under_a_wildcard)
{
	Router *router = new_router("s.*");
	Row by_name = row_of(InvalidOid, "view", standard, "a", "x");
	Row by_oid = row_of(CHILD, "view", standard, "a", "x");

	/* The second time, the transaction is read again. */
	for (int i = 0; i < 2; i++)
	{
		EXPECT(is(routed(router, by_name).topic, "a"));
		EXPECT(!learn(1, view()) && !learn(1, view()));
		EXPECT(is(routed(router, by_name).topic, "nowhere"));
		EXPECT(is(routed(router, by_oid).topic, "nowhere"));
		EXPECT(is(routed(router, row_of(InvalidOid, "t", standard, "a", "x")).topic, "a"));
		EXPECT(is(routed(router, row_of(PARENT, "view", standard, "a", "x")).topic, "a"));
		EXPECT(!router_relayed_tables(router));
		EXPECT(!table_history_learn(history, &(SourceChange){CHILD, 2, NULL}));
	}
	router = new_router("s.view");
	learn(1, view());
	EXPECT(is(routed(router, row_of(CHILD, "view", standard, "a", "x")).topic, "a"));
}

TEST(router_lets_no_view_hide_a_table)
{
	Router *router = new_router("s.*");
	Row row = row_of(InvalidOid, "view", standard, "a", "x");
	StoredChange stored = {.change = {CHILD, 1, description_print(view())}};

	table_history_learn_all(history, lappend(NIL, &stored));
	EXPECT(is(routed(router, row).topic, "a"));
	learn(2, view());
	learn(3, table(PARENT, "s", "view", standard, 0, NULL));
	EXPECT(is(routed(router, row).topic, "a"));
}

TEST(router_takes_domains_off)
{
	RowColumn present[] = {{"topic", TEXTOID}, {"payload", BYTEA_DOMAIN}};
	RowColumn dropped[] = {{"topic", TEXTOID}, {"payload", DROPPED_DOMAIN}};
	RowColumn recorded[] = {{"topic", TEXTOID}, {"payload", BYTEAOID}};
	Router *router = new_router("s.t");

	EXPECT(is(routed(router, row_of(InvalidOid, "t", present, "a", "\\x6869")).value, "hi"));
	learn(1, table(CHILD, "s", "t", recorded, 0, NULL));
	EXPECT(is(routed(router, row_of(InvalidOid, "t", dropped, "a", "\\x6869")).value, "hi"));
}

TEST(router_reads_a_row_of_sources)
{
	RowColumn columns[] = {{"relid", OIDOID}, {"version", INT8OID}, {"description", JSONBOID}};
	RowShape shape = {1, &(TableName){SOURCES, "pglsn_kafka", "sources"}, 3, .columns = columns};
	Bytes values[] = {bytes_of("20002"), bytes_of("9"), NULL_BYTES};
	SourceChange change;
	Router *router = new_router("*.*");

	EXPECT(router_count_outlets(router, &shape) == 1);
	EXPECT(router_read_source_change(&(Row){.shape = &shape, .values = values}, &change));
	EXPECT(change.table == CHILD && change.version == 9 && !change.description);
}

TEST(router_asks_the_decoder_for_what_it_relays)
{
	Router *router = new_router("listed.*");
	TableFilter filter = {0};
	const char *asked = "";
	ListCell *cell;

	learn(1, table(PARENT, "s", "parent", other, 0, route_to("${kind}", "")));
	learn(2, table(CHILD, "s", "child", other, PARENT, NULL));
	learn(3, table(CHILD + 1, "s", "bystander", standard, 0, NULL));
	router_add_to_filter(router, &filter);
	foreach(cell, filter.names)
	{
		const TableName *name = lfirst(cell);

		asked = psprintf("%s%s.%s ", asked, name->schema, name->name ? name->name : "*");
	}
	foreach(cell, filter.columns)
		asked = psprintf("%s%s ", asked, ((TableColumn *) lfirst(cell))->name);
	EXPECT(
		strcmp(
			asked,
			"pglsn_kafka.sources listed.* s.parent s.child relid version description kind body ") ==
		0);
}

static Description *
view_over(Oid oid, char *name, Oid base, Route *route)
{
	Description *description = table(oid, "s", name, standard, 0, route);

	description->query = palloc(sizeof(ViewQuery));
	*description->query = (ViewQuery){.table = base, .text = "", .definition = ""};
	return description;
}

/* Each outlet's topic and value, or a dash. */
static const char *
outlets_of(Router *router, Row row)
{
	int count = router_count_outlets(router, row.shape);
	const char *text = "";

	for (int i = 0; i < count; i++)
	{
		Record record = through_outlet(router, row, i);

		text = is(record.topic, "nowhere")
				   ? psprintf("%s- ", text)
				   : psprintf("%s%.*s=%.*s ", text, (int) record.topic.length, record.topic.data,
							  (int) record.value.length, record.value.data);
	}
	return text;
}

TEST(router_keeps_an_outlet_for_each_view_whatever_is_listed)
{
	static const char *const cases[][2] = {{"", "- - routed=\\x6869 "},
										   {"s.*", "t=hi - routed=\\x6869 "},
										   {"s.listed", "- listed=\\x6869 routed=\\x6869 "}};
	RowColumn columns[] = {{"topic", TEXTOID}, {"payload", BYTEA_DOMAIN}};

	for (size_t i = 0; i < lengthof(cases); i++)
	{
		Router *router = new_router(cases[i][0]);

		learn(1, table(PARENT, "s", "parent", columns, 0, NULL));
		learn(2, table(CHILD, "s", "child", columns, PARENT, NULL));
		learn(3, view_over(CHILD + 1, "routed", PARENT, route_to("t", "")));
		learn(4, view_over(CHILD + 2, "listed", CHILD, NULL));
		learn(5, view_over(CHILD + 3, "elsewhere", CHILD + 9, route_to("t", "")));
		EXPECT(strcmp(outlets_of(router, row_of(InvalidOid, "child", columns, "t", "\\x6869")),
					  cases[i][1]) == 0);
		EXPECT(list_length(router_relayed_tables(router)) == 2);
	}
}

/* For each event id that the row takes, the topic of its record, or a dash. */
static const char *
ids_of(Router *router, Row row, RowAction action, bool is_suppressed)
{
	int outlets = router_count_outlets(router, row.shape);
	const char *text = "";
	Routed made = {0};

	row.action = action;
	for (int number = 0; number < outlets; number++)
	{
		Outlet *outlet = router_outlet(row.shape, number);

		for (int id = 0; id < router_count_ids(outlet, action); id++)
		{
			Bytes topic;

			router_route(router, outlet, &row, &(Provenance){0}, is_suppressed, &made);
			topic = id < made.count ? made.records[id].topic : bytes_of("-");
			text = psprintf("%s%.*s ", text, (int) topic.length, topic.data);
		}
	}
	EXPECT(made.captured);
	return text;
}

static Description *
with_capture(Description *description)
{
	description->capture = capture_parse(
		"{\"topic\":\"c\",\"format\":\"json\",\"envelope\":\"debezium\",\"key\":[\"topic\"],"
		"\"fields\":[{\"name\":\"topic\",\"type\":\"text\",\"typmod\":-1,\"flags\":\"ns\"}]}");
	description->has_full_identity = true;
	return description;
}

/* Position files and Kafka hold these numbers, so they can never change. */
TEST(router_gives_ids_to_the_table_then_views_by_name_then_the_capture)
{
	Router *router = new_router("s.b");
	Description *captured = with_capture(table(CHILD, "s", "t", standard, 0, NULL));
	Row row = row_of(CHILD, "t", standard, "k", "x");

	router_name_captures(router, "prefix", "database");
	learn(1, captured);
	learn(2, view_over(CHILD + 1, "b", CHILD, NULL));
	learn(3, view_over(CHILD + 2, "a", CHILD, NULL));
	EXPECT_TEXT(ids_of(router, row, ROW_INSERT, false), "- - b c ");
	EXPECT_TEXT(ids_of(router, row, ROW_INSERT, true), "- - - - ");

	row.old = row.values;
	EXPECT_TEXT(ids_of(router, row, ROW_UPDATE, false), "c - - ");
	row.old = row_of(CHILD, "t", standard, "other", "x").values;
	EXPECT_TEXT(ids_of(router, row, ROW_UPDATE, false), "c c c ");
	row.values = NULL;
	EXPECT_TEXT(ids_of(router, row, ROW_DELETE, false), "c c ");
}

/* The same row is read before the repair is made, and again after it. */
TEST(router_gives_no_id_to_a_first_capture_that_only_a_repair_has)
{
	Router *router = new_router("");
	RowColumn before[] = {{"topic", TEXTOID}, {"old", TEXTOID}};
	RowColumn after[] = {{"topic", TEXTOID}, {"body", TEXTOID}};
	Route *old_route = route_parse("{\"topic\":\"t\",\"payload_column\":\"old\"}");
	Description *repaired = with_capture(table(CHILD, "s", "t", after, 0, route_to("t", "")));
	StoredChange repair = {{CHILD, 2, description_print(repaired)}, .is_repair = true, .after = 1};
	Row row = row_of(CHILD, "t", after, "k", "x");

	learn(1, table(CHILD, "s", "t", before, 0, old_route));
	EXPECT(router_count_outlets(router, row_of(CHILD, "t", after, "k", "x").shape) == 1);
	table_history_learn_all(history, lappend(NIL, &repair));
	EXPECT(router_count_outlets(router, row.shape) == 1 && is(routed(router, row).value, "x"));
	learn(2, repaired);
	EXPECT(router_count_outlets(router, row.shape) == 2);
}
