/*
 * Each table in a row's lineage makes a claim on the row, by its route, its name or the name that
 * it is remembered under. rules_decide() weighs those claims, and the rest of the file builds on
 * it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "table/rules.h"
#include "table/template.h"
#include "server/problem.h"

/* pg_repack inserts all of a table's rows into one of this name. */
static bool
is_working_copy(const char *schema, const char *table)
{
	const size_t prefix = strlen("table_");

	return strcmp(schema, "repack") == 0 && strncmp(table, "table_", prefix) == 0 &&
		   strspn(table + prefix, "0123456789") == strlen(table + prefix);
}

TableMatch
rules_strength(const TablePattern *pattern)
{
	return pattern->schema && pattern->table ? TABLE_MATCH_LITERAL : TABLE_MATCH_WILDCARD;
}

TableMatch
rules_match(const List *patterns, const char *schema, const char *table)
{
	TableMatch match = TABLE_MATCH_NONE;

	if (strcmp(schema, EXTENSION_NAME) == 0)
		return TABLE_MATCH_NONE;
	foreach_ptr(const TablePattern, pattern, patterns)
	{
		if ((pattern->schema && strcmp(pattern->schema, schema) != 0) ||
			(pattern->table && strcmp(pattern->table, table) != 0))
			continue;
		if (rules_strength(pattern) == TABLE_MATCH_LITERAL)
			return TABLE_MATCH_LITERAL;
		if (!is_working_copy(schema, table))
			match = TABLE_MATCH_WILDCARD;
	}
	return match;
}

const char *
rules_missing_column(const RowColumn *columns, int count)
{
	if (columns_find(columns, count, STANDARD_TOPIC) < 0)
		return STANDARD_TOPIC;
	return columns_find(columns, count, STANDARD_PAYLOAD) < 0 ? STANDARD_PAYLOAD : NULL;
}

bool
rules_is_standard_column(const char *name)
{
	return strcmp(name, STANDARD_TOPIC) == 0 || strcmp(name, STANDARD_PAYLOAD) == 0 ||
		   strcmp(name, STANDARD_KEY) == 0 || strcmp(name, STANDARD_HEADERS) == 0;
}

bool
rules_list_takes(TableMatch match, const RowColumn *columns, int count)
{
	return match == TABLE_MATCH_LITERAL ||
		   (match == TABLE_MATCH_WILDCARD && !rules_missing_column(columns, count));
}

bool
rules_skips_matview(const List *patterns, const TableName *name)
{
	return rules_match(patterns, name->schema, name->name) == TABLE_MATCH_WILDCARD;
}

TableRules *
rules_of_list(const char *table_list)
{
	TableRules *rules = palloc0(sizeof(TableRules));

	rules->table_list = pstrdup(table_list);
	rules->patterns = table_list_parse(table_list);
	return rules;
}

Route *
rules_route_of(const TableRules *rules, const TableName *name)
{
	foreach_ptr(const Description, table, rules->routed)
		if (table_names_equal(&table->table, name))
			return table->route;
	return NULL;
}

Route *
rules_route_under(const TableRules *rules, const TableName *name, const RowColumn *columns,
				  int count)
{
	Route *route = name ? rules_route_of(rules, name) : NULL;

	if (route)
		return route;
	route = route_standard(columns, count);
	if ((route->has_hex_payload = rules->as_pg_listener))
		route->columns[ROLE_KEY] = route->columns[ROLE_HEADERS] = NULL;
	return route;
}

bool
rules_has_name(const TableRules *rules, const TableName *name)
{
	return rules_route_of(rules, name) || rules_match(rules->patterns, name->schema, name->name);
}

/* The greater wins. */
typedef enum Claim
{
	CLAIM_NONE,
	CLAIM_WILDCARD,
	CLAIM_REMEMBERED, /* a table that a wildcard took must not slip out by losing a column */
	CLAIM_LITERAL,
	CLAIM_ROUTE
} Claim;

static Claim
claim_of(const TableRules *rules, const TableName *name, Claim of_wildcard)
{
	TableMatch match = rules_match(rules->patterns, name->schema, name->name);

	if (rules_route_of(rules, name))
		return CLAIM_ROUTE;
	if (match == TABLE_MATCH_WILDCARD)
		return of_wildcard;
	return match == TABLE_MATCH_LITERAL ? CLAIM_LITERAL : CLAIM_NONE;
}

Ruling
rules_decide(const TableRules *rules, const List *lineage, const RowColumn *columns, int count)
{
	Ruling ruling = {0};
	Claim best = CLAIM_NONE;

	for (int i = 0; i < list_length(lineage) && best != CLAIM_ROUTE; i++)
	{
		const Description *link = list_nth(lineage, i);
		Claim own = link->route ? CLAIM_ROUTE : claim_of(rules, &link->table, CLAIM_WILDCARD);
		Claim former =
			link->relayed_as ? claim_of(rules, link->relayed_as, CLAIM_REMEMBERED) : CLAIM_NONE;

		/* Of those that the list takes alike, the topmost is the one to publish. */
		if (Max(own, former) == CLAIM_NONE || Max(own, former) < best)
			continue;
		best = Max(own, former);
		ruling = (Ruling){link->route, link, former > own ? *link->relayed_as : link->table};
	}
	if (best == CLAIM_NONE || (best == CLAIM_WILDCARD && rules_missing_column(columns, count)))
		return (Ruling){0};
	if (!ruling.route)
		ruling.route = rules_route_under(rules, &ruling.listed_as, columns, count);
	return ruling;
}

Route *
rules_resolve(const List *lineage, const List *patterns, const RowColumn *columns, int count)
{
	return rules_decide(&(TableRules){.patterns = patterns}, lineage, columns, count).route;
}

Route *
rules_take(const TableRules *rules, const TableName *name, const RowColumn *columns, int count)
{
	Description table = {.table = *name};

	return rules_decide(rules, lappend(NIL, &table), columns, count).route;
}

List *
rules_add_name(List *names, const TableName *name)
{
	TablePattern *pattern = palloc(sizeof(TablePattern));

	*pattern = (TablePattern){name->schema, name->name};
	return lappend(names, pattern);
}

List *
rules_names(const TableRules *rules)
{
	List *names = list_copy(rules->patterns);

	foreach_ptr(const Description, table, rules->routed)
		names = rules_add_name(names, &table->table);
	return names;
}

char *
rules_print_names(const List *names)
{
	StringInfoData text;

	initStringInfo(&text);
	foreach_ptr(const TablePattern, name, names)
		appendStringInfo(&text, "%s%s.%s", text.len ? "," : "",
						 name->schema ? quote_identifier(name->schema) : "*",
						 name->table ? quote_identifier(name->table) : "*");
	return text.data;
}

bool
rules_has_automatic_route(const Description *table)
{
	return table && table->route && table->route->automatic;
}

static bool
repeats_table(const ViewQuery *query, const List *lineage, const List *patterns)
{
	const Description *table = lineage ? linitial(lineage) : NULL;
	const Route *route =
		table ? rules_resolve(lineage, patterns, table->columns, table->column_count) : NULL;

	if (rules_has_automatic_route(table))
		return true;
	return route && query->passed_topic && query->passed_payload &&
		   strcmp(template_print(route->topic), psprintf("${%s}", query->passed_topic)) == 0 &&
		   strcmp(route->columns[ROLE_PAYLOAD], query->passed_payload) == 0;
}

Route *
rules_resolve_view(const Description *view, const List *lineage, const List *patterns)
{
	if (view->route && !view->route->automatic)
		return view->route;
	if ((!view->route && !rules_is_listed(view, patterns)) ||
		repeats_table(view->query, lineage, patterns))
		return NULL;
	return view->route ? view->route : route_standard(view->columns, view->column_count);
}

bool
rules_is_listed(const Description *table, const List *patterns)
{
	return !rules_missing_column(table->columns, table->column_count) &&
		   rules_match(patterns, table->table.schema, table->table.name) >=
			   (table->query ? TABLE_MATCH_LITERAL : TABLE_MATCH_WILDCARD);
}

bool
rules_is_relayed(const Description *table, const List *patterns, FindTable find)
{
	for (; table; table = find(table->parent))
		if (table->route || rules_is_listed(table, patterns))
			return true;
	return false;
}

Route *
rules_own_route(const Description *table, const List *patterns, FindTable find)
{
	if (table->route || !rules_is_listed(table, patterns) ||
		rules_is_relayed(find(table->parent), patterns, find))
		return table->route;
	return route_standard(table->columns, table->column_count);
}

bool
rules_could_be_relayed(const Description *table, FindTable find)
{
	return table->route || table->capture ||
		   !rules_missing_column(table->columns, table->column_count) || find(table->parent);
}

static bool
suits(ColumnRole role, Oid type)
{
	/* catalog/risks.c refuses a virtual column, with a better message. */
	if (type == VIRTUAL_COLUMN)
		return true;
	switch (role)
	{
		case ROLE_HEADERS:
			return type == JSONBOID || type == JSONOID || type == TEXTOID || type == VARCHAROID;
		case ROLE_PARTITION:
			return type == INT2OID || type == INT4OID || type == INT8OID;
		case ROLE_TIMESTAMP:
			return type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID ||
				   type == INT8OID;
		default:
			return true;
	}
}

Route *
route_standard(const RowColumn *columns, int count)
{
	Route *route = palloc0(sizeof(Route));
	int headers = columns_find(columns, count, STANDARD_HEADERS);
	const char *problem;

	route->automatic = true;
	route->topic = template_parse("${" STANDARD_TOPIC "}", &problem);
	route->columns[ROLE_PAYLOAD] = STANDARD_PAYLOAD;
	if (columns_find(columns, count, STANDARD_KEY) >= 0)
		route->columns[ROLE_KEY] = STANDARD_KEY;
	if (headers >= 0 && suits(ROLE_HEADERS, columns[headers].type))
		route->columns[ROLE_HEADERS] = STANDARD_HEADERS;
	return route;
}

void
route_validate(Route *route, const Description *table)
{
	static const char *const wanted[ROLE_COUNT] = {
		[ROLE_HEADERS] = "json, jsonb or text",
		[ROLE_PARTITION] = "an integer",
		[ROLE_TIMESTAMP] = "timestamptz, timestamp, date, or bigint milliseconds since 1970"};
	const char *name = description_name(table);
	const char *missing = route_missing_column(route, table->columns, table->column_count);

	if (missing)
		PROBLEM_RAISE(ROUTE_LACKS_COLUMN, description_noun(table), name, missing);
	for (int role = 0; role < ROLE_COUNT; role++)
	{
		const char *column = route->columns[role];
		const RowColumn *found = description_column(table, column);

		if (found && !suits(role, found->type))
			problem_raise_hint(PROBLEM(ROUTE_COLUMN_MISTYPED, column, description_noun(table), name,
									   route_role_fields[role]),
							   "That column must be %s.", wanted[role]);
	}
}
