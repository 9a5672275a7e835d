/*
 * A migration can leave a route valid and still change what its records hold. The rules here find
 * such cases from a table's description, so that the author hears of them at the statement, and not
 * from a consumer.
 */
#include "postgres.h"

#include <time.h>

#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "pgtime.h"
#include "utils/builtins.h"

#include "catalog/risks.h"
#include "table/rules.h"
#include "table/template.h"
#include "catalog/view_query.h"
#include "server/sql.h"

/* For a message that begins: column "<column>" of <table or view> <name> */
#define COLUMN_PROBLEM(code, table, column, ...)                                                   \
	PROBLEM(code, column, description_noun(table), description_name(table), ##__VA_ARGS__)

List *
risks_add(List *risks, const Description *table, Problem *problem)
{
	problem_about(problem, description_name(table));
	return risks_have(risks, problem) ? risks : lappend(risks, problem);
}

/* `hint` has one %s, for the function that makes the table's route. */
#define ROUTE_HINT(problem, hint, is_remote)                                                       \
	problem_hint(problem, hint,                                                                    \
				 (is_remote) ? "pglsn_kafka.add_remote_route()" : "pglsn_kafka.add_route()")

#define FORMER_NAME_HINT "Call %s again, with the column that the application writes."

static List *
add_risks_of_former_names(List *risks, const Description *table, Route *route, bool is_remote)
{
	const List *references = route_references(route);
	List *told = NIL;

	if (route->stand_in)
	{
		told = list_make1(unconstify(RowColumn *, description_column(table, route->stand_in)));
		risks = risks_add(risks, table,
						  ROUTE_HINT(COLUMN_PROBLEM(COLUMN_HAS_STAND_IN, table,
													route->columns[ROLE_PAYLOAD], route->stand_in),
									 FORMER_NAME_HINT, is_remote));
	}
	foreach_ptr(const FormerName, former, table->former_names)
	{
		const RowColumn *heir = description_column(table, former->name);
		const char *column;

		if (!heir || list_member_ptr(told, heir) || former->reference >= list_length(references))
			continue;
		told = lappend(told, unconstify(RowColumn *, heir));
		column = *(char **) list_nth(references, former->reference);
		risks = risks_add(risks, table,
						  ROUTE_HINT(COLUMN_PROBLEM(COLUMN_HAS_HEIR, table, column, former->name),
									 FORMER_NAME_HINT, is_remote));
	}
	return risks;
}

static List *
add_risks_of_view(List *risks, const Description *view)
{
	const ViewQuery *query = view->query;
	const char *name = description_name(view);
	const char *xml = query->text ? view_query_find_xml(query) : NULL;

	if (query->takes_children && find_inheritance_children(query->table, NoLock))
		risks = risks_add(risks, view, PROBLEM(VIEW_SHOWS_CHILDREN, name));

	/* A view is bound to its table and not to the name, which a migration may give to another. */
	if (sql("SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
			"WHERE nspname = (parse_ident($1))[1]::name AND relname = (parse_ident($1))[2]::name "
			"AND relkind IN ('r', 'p') AND c.oid <> $2::oid",
			query->table_name, OID_TEXT(query->table)))
		risks = risks_add(risks, view, PROBLEM(VIEW_READS_OLD_TABLE, name, query->table_name));
	return xml ? risks_add(risks, view, PROBLEM(USES_XML, "view", name, xml)) : risks;
}

/* A listed table's columns are found by name and type, so a near miss is left out. */
static List *
add_risks_of_standard(List *risks, const Description *table, const Route *route, bool is_remote)
{
	for (int i = 0; i < table->column_count; i++)
	{
		const char *name = table->columns[i].name;

		if (!name)
			continue;
		if (!route->columns[ROLE_HEADERS] && strcmp(name, "headers") == 0)
			risks = risks_add(
				risks, table,
				ROUTE_HINT(COLUMN_PROBLEM(COLUMN_NOT_SENT, table, name, "type"),
						   "Change it to json, jsonb or text. If it is not meant for Kafka, give "
						   "the table a route with %s.",
						   is_remote));
		else if ((!route->columns[ROLE_HEADERS] && pg_strcasecmp(name, "headers") == 0) ||
				 (!route->columns[ROLE_KEY] && pg_strcasecmp(name, "key") == 0))
			risks = risks_add(risks, table,
							  ROUTE_HINT(COLUMN_PROBLEM(COLUMN_NOT_SENT, table, name, "capitals"),
										 "Name it in %s, or rename it to lower case.", is_remote));
		else if (table->query && ((!route->columns[ROLE_HEADERS] && strcmp(name, "header") == 0) ||
								  (!route->columns[ROLE_KEY] && strcmp(name, "keys") == 0)))
			risks = risks_add(risks, table,
							  ROUTE_HINT(COLUMN_PROBLEM(COLUMN_NOT_SENT, table, name, "name"),
										 "Call it key or headers, or name it in %s.", is_remote));
	}
	return risks;
}

static bool
session_is_in_utc(void)
{
	pg_time_t now = (pg_time_t) time(NULL);
	pg_time_t later = now + (pg_time_t) 183 * SECS_PER_DAY; /* on the other side of summer time */

	return pg_localtime(&now, session_timezone)->tm_gmtoff == 0 &&
		   pg_localtime(&later, session_timezone)->tm_gmtoff == 0;
}

List *
risks_of_table(const Description *table, Route *route, bool is_remote)
{
	const RowColumn *payload = description_column(table, route->columns[ROLE_PAYLOAD]);
	const RowColumn *moment = description_column(table, route->columns[ROLE_TIMESTAMP]);
	List *risks = NIL;

	ListCell *cell;

	foreach(cell, route_references(route))
	{
		const RowColumn *column = description_column(table, *(char **) lfirst(cell));

		if (column && column->type == VIRTUAL_COLUMN)
			risks = risks_add(risks, table, COLUMN_PROBLEM(COLUMN_VIRTUAL, table, column->name));
	}
	risks = add_risks_of_former_names(risks, table, route, is_remote);
	if (payload && payload->type == OIDOID)
		risks = risks_add(risks, table, COLUMN_PROBLEM(COLUMN_LARGE_OBJECT, table, payload->name));
	if (table->query)
		risks = add_risks_of_view(risks, table);
	if (route->automatic || table->query)
		risks = add_risks_of_standard(risks, table, route, is_remote);
	if (moment && moment->type == TIMESTAMPOID && !session_is_in_utc())
		risks = risks_add(risks, table,
						  COLUMN_PROBLEM(COLUMN_WITHOUT_ZONE, table, moment->name,
										 pg_get_timezone_name(session_timezone)));
	return risks;
}

/* Types of one family print a value alike. */
static Oid
family_of(Oid type)
{
	if (type == INT2OID || type == INT4OID)
		return INT8OID;
	return type == VARCHAROID ? TEXTOID : type;
}

static bool
may_print_otherwise(Oid before, Oid after)
{
	before = family_of(before);
	after = family_of(after);
	return before != after && before != VIRTUAL_COLUMN &&
		   !(after == TEXTOID && (before == INT8OID || before == UUIDOID));
}

/* A column with a standard name takes the role, though the application may write the other. */
static List *
add_risks_of_takeover(List *risks, const Description *old, Route *old_route,
					  const Description *current, Route *route, bool is_remote)
{
	const char *before[] = {((TemplatePart *) linitial(old_route->topic))->text,
							old_route->columns[ROLE_PAYLOAD], old_route->columns[ROLE_KEY],
							old_route->columns[ROLE_HEADERS]};
	const char *after[] = {((TemplatePart *) linitial(route->topic))->text,
						   route->columns[ROLE_PAYLOAD], route->columns[ROLE_KEY],
						   route->columns[ROLE_HEADERS]};

	for (size_t i = 0; i < lengthof(before); i++)
	{
		int at = before[i] ? columns_find(old->columns, old->column_count, before[i]) : -1;
		const char *former =
			at >= 0 && at < current->column_count ? current->columns[at].name : NULL;

		if (former && after[i] && strcmp(former, after[i]) != 0 &&
			description_column(current, after[i]))
			risks =
				risks_add(risks, current,
						  ROUTE_HINT(COLUMN_PROBLEM(COLUMN_TAKES_OVER, current, after[i], former),
									 "If the application still writes that one, name it in %s. "
									 "A NULL payload with a key is a tombstone.",
									 is_remote));
	}
	return risks;
}

List *
risks_of_change(const Description *old, Route *old_route, const Description *current, Route *route,
				bool is_remote)
{
	const RowColumn *old_key = description_column(old, old_route->columns[ROLE_KEY]);
	const RowColumn *key = description_column(current, route->columns[ROLE_KEY]);
	List *risks = NIL;

	for (int role = ROLE_KEY; role <= ROLE_HEADERS; role++)
		if (old_route->automatic && route->automatic && old_route->columns[role] &&
			!route->columns[role] && !description_column(current, old_route->columns[role]))
			risks = risks_add(risks, current,
							  COLUMN_PROBLEM(COLUMN_GONE, current, old_route->columns[role],
											 role == ROLE_KEY ? "key" : "headers"));
	if (old_route->automatic && route->automatic)
		risks = add_risks_of_takeover(risks, old, old_route, current, route, is_remote);
	for (int role = ROLE_KEY; route->format && role <= ROLE_HEADERS; role++)
	{
		const char *name = role == ROLE_KEY ? STANDARD_KEY : STANDARD_HEADERS;

		if (!route->columns[role] && description_column(current, name) &&
			!description_column(old, name))
			risks = risks_add(risks, current,
							  ROUTE_HINT(COLUMN_PROBLEM(COLUMN_NOT_IN_ROUTE, current, name),
										 "Name it in %s, which keeps the format.", is_remote));
	}
	if (old_key && key && may_print_otherwise(old_key->type, key->type))
		risks = risks_add(risks, current, COLUMN_PROBLEM(KEY_RETYPED, current, key->name));
	return risks;
}

static List *
add_loss(List *risks, const Description *table, const char *argument, const char *value)
{
	return risks_add(risks, table,
					 PROBLEM(ROUTE_ARGUMENT_LOST, description_noun(table), description_name(table),
							 quote_literal_cstr(value), argument));
}

List *
risks_of_new_route(const Route *old_route, const Description *table, const Route *route)
{
	const char *old_topic = template_print(old_route->topic);
	const char *default_topic = "${" STANDARD_TOPIC "}";
	List *risks = NIL;

	/* The route was dropped, and pglsn_kafka.tables names the table: that much is meant. */
	if (route->automatic)
		return old_route->format
				   ? risks_add(NIL, table,
							   COLUMN_PROBLEM(FORMAT_LOST, table, route->columns[ROLE_PAYLOAD]))
				   : NIL;
	if (strcmp(template_print(route->topic), default_topic) == 0 &&
		strcmp(old_topic, default_topic) != 0)
		risks = add_loss(risks, table, "topic", old_topic);
	for (int role = 0; role < ROLE_COUNT; role++)
		if (old_route->columns[role] && !route->columns[role])
			risks = add_loss(risks, table, route_role_fields[role], old_route->columns[role]);
	foreach_ptr(const HeaderColumn, header, route->header_columns ? NIL : old_route->header_columns)
		risks = add_loss(risks, table, "header_columns", header->column);
	if (old_route->subject && route->format && !route->subject)
	{
		risks = add_loss(risks, table, "subject", old_route->subject);
		problem_hint(llast(risks),
					 "If that is not meant, pass it to pglsn_kafka.set_format() again.");
	}
	return risks;
}

/* Two messages of one code differ only in their arguments, such as the table and the column. */
bool
risks_have(const List *risks, const Problem *risk)
{
	foreach_ptr(const Problem, other, risks)
		if (other->code == risk->code && strcmp(other->message, risk->message) == 0)
			return true;
	return false;
}

void
risks_report(const Problem *risk)
{
	problem_report(risk, problem_is_fatal(risk) ? ERROR : WARNING);
}
