#include "postgres.h"

#include <time.h>

#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/risks.h"
#include "table/rules.h"
#include "table/template.h"
#include "catalog/view_expression.h"
#include "catalog/view_query.h"
#include "server/sql.h"

List *
risks_add(List *risks, bool fatal, const char *message, const char *hint)
{
	Risk *risk = palloc(sizeof(Risk));

	*risk = (Risk){fatal, message, hint};
	return lappend(risks, risk);
}

static List *
add_risk(List *risks, const Description *table, const char *column, const char *problem,
		 const char *hint)
{
	return risks_add(risks, false,
					 psprintf("column \"%s\" of %s %s %s", column, description_noun(table),
							  description_name(table), problem),
					 hint);
}

static List *
add_risks_of_column(List *risks, const Description *table, const RowColumn *column)
{
	if (column->type == VIRTUAL_COLUMN)
	{
		risks = add_risk(risks, table, column->name,
						 "is a virtual generated column, whose value never reaches the WAL",
						 "Relay a view that has its expression, or declare it STORED.");
		((Risk *) llast(risks))->fatal = true;
	}
	return risks;
}

static List *
add_risks_of_former_names(List *risks, const Description *table, Route *route)
{
	const char *hint =
		"Call pglsn_kafka.add_route() again, with the column that the application writes.";
	const List *references = route_references(route);
	List *told = NIL;
	ListCell *cell;

	if (route->stand_in)
	{
		told = list_make1(unconstify(RowColumn *, description_column(table, route->stand_in)));
		risks = add_risk(risks, table, route->columns[ROLE_PAYLOAD],
						 psprintf("is the payload, but where it is NULL column \"%s\" is sent, "
								  "since a migration gave one the other's name",
								  route->stand_in),
						 hint);
	}
	foreach(cell, table->former_names)
	{
		const FormerName *former = lfirst(cell);
		const RowColumn *heir = description_column(table, former->name);

		if (!heir || list_member_ptr(told, heir) || former->reference >= list_length(references))
			continue;
		told = lappend(told, unconstify(RowColumn *, heir));
		risks = add_risk(
			risks, table, *(char **) list_nth(references, former->reference),
			psprintf("is still relayed, and not the new column \"%s\" that has its old name",
					 former->name),
			hint);
	}
	return risks;
}

static List *
add_risks_of_children(List *risks, const Description *view)
{
	Risk *risk;

	if (!view->query->takes_children || !find_inheritance_children(view->query->table, NoLock))
		return risks;
	risk = palloc0(sizeof(Risk));
	risk->message = psprintf("view %s shows the rows of its table's children by inheritance, which "
							 "are not relayed, though backfill() sends them",
							 description_name(view));
	risk->hint = "Write FROM ONLY, and give each child a view of its own.";
	return lappend(risks, risk);
}

/* A view is bound to its table and not to the name, which a migration may give to another. */
static List *
add_risks_of_swap(List *risks, const Description *view)
{
	Risk *risk;

	if (!sql("SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
			 "WHERE nspname = (parse_ident($1))[1]::name AND relname = (parse_ident($1))[2]::name "
			 "AND relkind IN ('r', 'p') AND c.oid <> $2::oid",
			 view->query->table_name, OID_TEXT(view->query->table)))
		return risks;
	risk = palloc0(sizeof(Risk));
	risk->message =
		psprintf("view %s does not read table %s, but the one that had that name before",
				 description_name(view), view->query->table_name);
	risk->hint =
		"Point it at the new table with CREATE OR REPLACE VIEW, and backfill() that. If the "
		"old one is meant, call pglsn_kafka.add_route() again.";
	return lappend(risks, risk);
}

static List *
add_risks_of_payload(List *risks, const Description *table, const RowColumn *payload)
{
	if (payload && payload->type == OIDOID)
		return add_risk(risks, table, payload->name,
						"has type oid, so a large object's number is sent and not its contents",
						"Make it text, jsonb or bytea. In Hibernate, replace @Lob with "
						"@JdbcTypeCode(SqlTypes.LONG32VARCHAR) or SqlTypes.LONG32VARBINARY.");
	return risks;
}

/* A listed table's columns are found by name and type, so a near miss is left out. */
static List *
add_risks_of_standard(List *risks, const Description *table, const Route *route)
{
	for (int i = 0; i < table->column_count; i++)
	{
		const char *name = table->columns[i].name;

		if (!name)
			continue;
		if (!route->columns[ROLE_HEADERS] && strcmp(name, "headers") == 0)
			risks = add_risk(risks, table, name, "is not sent, because of its type",
							 "Change it to json, jsonb or text. If it is not meant for Kafka, give "
							 "the table a route with pglsn_kafka.add_route().");
		else if ((!route->columns[ROLE_HEADERS] && pg_strcasecmp(name, "headers") == 0) ||
				 (!route->columns[ROLE_KEY] && pg_strcasecmp(name, "key") == 0))
			risks = add_risk(risks, table, name, "is not sent, because of its capitals",
							 "Name it in pglsn_kafka.add_route(), or rename it to lower case.");
		else if (table->query && ((!route->columns[ROLE_HEADERS] && strcmp(name, "header") == 0) ||
								  (!route->columns[ROLE_KEY] && strcmp(name, "keys") == 0)))
			risks = add_risk(risks, table, name, "is not sent, because of its name",
							 "Call it key or headers, or name it in pglsn_kafka.add_route().");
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
risks_of_table(const Description *table, Route *route)
{
	const RowColumn *moment = description_column(table, route->columns[ROLE_TIMESTAMP]);
	List *risks = NIL;
	List *used = NIL;
	const char *xml;
	ListCell *cell;

	foreach(cell, route_references(route))
	{
		const RowColumn *column = description_column(table, *(char **) lfirst(cell));

		if (column)
			used = list_append_unique_ptr(used, unconstify(RowColumn *, column));
	}
	foreach(cell, used)
		risks = add_risks_of_column(risks, table, lfirst(cell));
	risks = add_risks_of_former_names(risks, table, route);
	risks =
		add_risks_of_payload(risks, table, description_column(table, route->columns[ROLE_PAYLOAD]));
	if (table->query)
		risks = add_risks_of_swap(add_risks_of_children(risks, table), table);
	if (table->query && table->query->text && (xml = view_query_find_xml(table->query)))
		risks = risks_add(risks, false,
						  psprintf("view %s uses %s, so one row can hold up the relay",
								   description_name(table), xml),
						  XML_HINT);
	if (route->automatic || table->query)
		risks = add_risks_of_standard(risks, table, route);
	if (moment && moment->type == TIMESTAMPOID && !session_is_in_utc())
		risks = add_risk(risks, table, moment->name,
						 psprintf("has no time zone and is taken as UTC, but TimeZone is %s",
								  pg_get_timezone_name(session_timezone)),
						 "Change it to timestamptz, or see that the application writes UTC. Kafka "
						 "refuses a record whose time is too far from its own.");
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
					  const Description *current, Route *route)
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

		if (former && after[i] && strcmp(former, after[i]) != 0)
			risks = add_risk(risks, current, after[i],
							 psprintf("is relayed from now on, in place of \"%s\"", former),
							 "If the application still writes that one, name it in "
							 "pglsn_kafka.add_route(). A NULL payload with a key is a tombstone.");
	}
	return risks;
}

List *
risks_of_change(const Description *old, Route *old_route, const Description *current, Route *route)
{
	const RowColumn *old_key = description_column(old, old_route->columns[ROLE_KEY]);
	const RowColumn *key = description_column(current, route->columns[ROLE_KEY]);
	List *risks = NIL;

	for (int role = ROLE_KEY; role <= ROLE_HEADERS; role++)
		if (old_route->automatic && route->automatic && old_route->columns[role] &&
			!route->columns[role] && !description_column(current, old_route->columns[role]))
			risks = add_risk(risks, current, old_route->columns[role],
							 psprintf("is gone, so its records have no %s from now on",
									  role == ROLE_KEY ? "key" : "headers"),
							 "If that is not meant, add the column again.");
	if (old_route->automatic && route->automatic)
		risks = add_risks_of_takeover(risks, old, old_route, current, route);
	for (int role = ROLE_KEY; route->format && role <= ROLE_HEADERS; role++)
	{
		const char *name = role == ROLE_KEY ? STANDARD_KEY : STANDARD_HEADERS;

		if (!route->columns[role] && description_column(current, name) &&
			!description_column(old, name))
			risks = add_risk(risks, current, name,
							 "is not sent, since the route with its format does not name it",
							 "Name it in pglsn_kafka.add_route(), which keeps the format.");
	}
	if (old_key && key && may_print_otherwise(old_key->type, key->type))
		risks = add_risk(risks, current, key->name,
						 "is the key and has another type now, so a key's bytes and its partition "
						 "may change",
						 "Events of one key keep their order only if its text stays the same.");
	return risks;
}

static List *
add_loss(List *risks, const Description *table, const char *argument, const char *value)
{
	Risk *risk = palloc0(sizeof(Risk));

	risk->message =
		psprintf("the route of %s %s no longer has %s as its %s", description_noun(table),
				 description_name(table), quote_literal_cstr(value), argument);
	risk->hint = "pglsn_kafka.add_route() resets each argument that is left out. If that is not "
				 "meant, call it again with all of them.";
	return lappend(risks, risk);
}

List *
risks_of_new_route(const Route *old_route, const Description *table, const Route *route)
{
	const char *old_topic = template_print(old_route->topic);
	const char *default_topic = "${" STANDARD_TOPIC "}";
	List *risks = NIL;
	ListCell *cell;

	/* The route was dropped, and pglsn_kafka.tables names the table: that much is meant. */
	if (route->automatic)
		return old_route->format
				   ? add_risk(NIL, table, route->columns[ROLE_PAYLOAD],
							  "is sent raw from now on, since its format went with the route",
							  "Call pglsn_kafka.set_format() again, or edit pglsn_kafka.tables.")
				   : NIL;
	if (strcmp(template_print(route->topic), default_topic) == 0 &&
		strcmp(old_topic, default_topic) != 0)
		risks = add_loss(risks, table, "topic", old_topic);
	for (int role = 0; role < ROLE_COUNT; role++)
		if (old_route->columns[role] && !route->columns[role])
			risks = add_loss(risks, table, route_role_fields[role], old_route->columns[role]);
	foreach(cell, route->header_columns ? NIL : old_route->header_columns)
		risks = add_loss(risks, table, "header_columns", ((HeaderColumn *) lfirst(cell))->column);
	if (old_route->subject && route->format && !route->subject)
	{
		risks = add_loss(risks, table, "subject", old_route->subject);
		((Risk *) llast(risks))->hint =
			"If that is not meant, pass it to pglsn_kafka.set_format() again.";
	}
	return risks;
}

List *
risks_for_remote(List *risks)
{
	ListCell *cell;

	foreach(cell, risks)
	{
		Risk *risk = lfirst(cell);
		const char *call = strstr(risk->hint, "add_route(");

		if (call)
			risk->hint = psprintf("%.*sadd_remote_%s", (int) (call - risk->hint), risk->hint,
								  call + strlen("add_"));
	}
	return risks;
}

void
risks_report(const Risk *risk, int level)
{
	ereport(level, errcode(risk->fatal ? ERRCODE_FEATURE_NOT_SUPPORTED : ERRCODE_WARNING),
			errmsg_internal("%s", risk->message), errhint("%s", risk->hint));
}
