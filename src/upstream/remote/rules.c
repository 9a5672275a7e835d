#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "catalog/risks.h"
#include "table/rules.h"
#include "upstream/remote/rules.h"

RemoteRules *
remote_rules_load(const RelaySettings *settings, const char *slot)
{
	RemoteRules *rules = palloc(sizeof(RemoteRules));

	*rules =
		(RemoteRules){pstrdup(settings->publication[0] ? settings->publication : slot),
					  table_list_parse(settings->tables), remote_state_routes(),
					  table_list_parse(settings->unrelayed_tables), settings->pg_listener_records};
	return rules;
}

List *
remote_rules_names(const RemoteRules *rules)
{
	List *names = list_copy(rules->patterns);
	ListCell *cell;

	foreach(cell, rules->routed)
	{
		const TableName *name = &((Description *) lfirst(cell))->table;
		TablePattern *pattern = palloc(sizeof(TablePattern));

		*pattern = (TablePattern){name->schema, name->name};
		names = lappend(names, pattern);
	}
	return names;
}

Route *
remote_rules_route(const RemoteRules *rules, const TableName *name)
{
	ListCell *cell;

	foreach(cell, rules->routed)
		if (table_names_equal(&((Description *) lfirst(cell))->table, name))
			return ((Description *) lfirst(cell))->route;
	return NULL;
}

Route *
remote_rules_standard(const RemoteRules *rules, const RowColumn *columns, int count)
{
	Route *route = route_standard(columns, count);

	if ((route->has_hex_payload = rules->as_pg_listener))
		route->columns[ROLE_KEY] = route->columns[ROLE_HEADERS] = NULL;
	return route;
}

Route *
remote_rules_take(const RemoteRules *rules, const TableName *name, const RowColumn *columns,
				  int count)
{
	Route *route = remote_rules_route(rules, name);

	if (route ||
		!rules_list_takes(rules_match(rules->patterns, name->schema, name->name), columns, count))
		return route;
	return remote_rules_standard(rules, columns, count);
}

bool
remote_rules_has_name(const RemoteRules *rules, const TableName *name)
{
	return remote_rules_route(rules, name) ||
		   rules_match(rules->patterns, name->schema, name->name);
}

static bool
keeps_its_listing(const RemoteRules *rules, const KnownTable *table)
{
	return table->is_owner && !table->ended_lsn && remote_rules_has_name(rules, &table->listed_as);
}

RemoteSearch
remote_rules_search(const RemoteRules *rules, const List *known)
{
	List *oids = NIL;
	ListCell *cell;

	foreach(cell, known)
		if (keeps_its_listing(rules, lfirst(cell)))
			oids = lappend_oid(oids, ((KnownTable *) lfirst(cell))->description->table.oid);
	return (RemoteSearch){remote_rules_names(rules), oids, rules->publication};
}

/* The greater wins, and of two alike the nearer table. */
typedef enum Claim
{
	CLAIM_NONE,
	CLAIM_WILDCARD,
	CLAIM_REMEMBERED, /* a table that a wildcard took must not slip out by losing a column */
	CLAIM_LITERAL,
	CLAIM_ROUTE
} Claim;

static Claim
claim_of(const RemoteRules *rules, const TableName *name, bool is_remembered)
{
	TableMatch match = rules_match(rules->patterns, name->schema, name->name);

	if (remote_rules_route(rules, name))
		return CLAIM_ROUTE;
	if (match == TABLE_MATCH_WILDCARD)
		return is_remembered ? CLAIM_REMEMBERED : CLAIM_WILDCARD;
	return match == TABLE_MATCH_LITERAL ? CLAIM_LITERAL : CLAIM_NONE;
}

static void
weigh(RemoteTable *table, Claim *best, Claim claim, RemoteTable *owner, const TableName *name)
{
	/* Of those that a list takes alike, the topmost is the one to publish. */
	if (claim < *best || claim == CLAIM_NONE || (*best == CLAIM_ROUTE) ||
		(claim == *best && owner == table->owner))
		return;
	*best = claim;
	table->owner = owner;
	table->listed_as = *name;
}

static void
resolve(const RemoteRules *rules, const List *owners, RemoteTable *table)
{
	Description *description = table->description;
	Claim best = CLAIM_NONE;
	ListCell *cell;

	for (RemoteTable *link = table; link; link = link->parent)
	{
		const TableName *name = &link->description->table;

		weigh(table, &best, claim_of(rules, name, false), link, name);
		foreach(cell, owners)
		{
			const KnownTable *known = lfirst(cell);

			if (known->description->table.oid == name->oid)
				weigh(table, &best, claim_of(rules, &known->listed_as, true), link,
					  &known->listed_as);
		}
	}
	if (best == CLAIM_ROUTE)
		description->route = remote_rules_route(rules, &table->listed_as);
	else if (best > CLAIM_WILDCARD ||
			 (best && !rules_missing_column(description->columns, description->column_count)))
		description->route =
			remote_rules_standard(rules, description->columns, description->column_count);
	else
		table->owner = NULL;
}

RemoteCatalog *
remote_rules_resolve(const RemoteRules *rules, const Remote *remote, const List *known)
{
	RemoteSearch search = remote_rules_search(rules, known);
	RemoteCatalog *catalog = remote_catalog_read(remote, &search);
	List *owners = NIL;
	ListCell *cell;

	foreach(cell, known)
		if (keeps_its_listing(rules, lfirst(cell)))
			owners = lappend(owners, lfirst(cell));
	foreach(cell, catalog->tables)
		resolve(rules, owners, lfirst(cell));
	return catalog;
}

static List *
missing_names(const RemoteRules *rules, const RemoteCatalog *catalog, const List *but)
{
	List *names = remote_rules_names(rules);
	List *missing = NIL;
	ListCell *cell;

	foreach(cell, names)
	{
		const TablePattern *name = lfirst(cell);

		if (rules_strength(name) == TABLE_MATCH_LITERAL &&
			rules_match(but, name->schema, name->table) != TABLE_MATCH_LITERAL &&
			!remote_catalog_find(catalog, name->schema, name->table))
			missing = lappend(missing, quote_qualified_identifier(name->schema, name->table));
	}
	return missing;
}

const char *
remote_rules_missing_name(const RemoteRules *rules, const RemoteCatalog *catalog, const List *but)
{
	List *missing = missing_names(rules, catalog, but);

	return missing ? linitial(missing) : NULL;
}

static List *
add_risks_of_table(List *risks, const RemoteCatalog *catalog, const RemoteTable *table)
{
	const Description *description = table->description;
	const char *name = description_name(description);
	const char *lacking =
		route_missing_column(description->route, description->columns, description->column_count);

	if (table->kind == RELKIND_VIEW)
		return risks_add(risks, description, PROBLEM(REMOTE_VIEW, name));
	if (table->kind != RELKIND_RELATION && table->kind != RELKIND_PARTITIONED_TABLE)
		return risks_add(risks, description, PROBLEM(REMOTE_NOT_A_TABLE, name));
	if (description->unlogged)
		return risks_add(risks, description,
						 problem_hint(PROBLEM(REMOTE_TABLE_UNLOGGED, name),
									  "On the remote server, run: ALTER TABLE %s SET LOGGED;",
									  name));
	if (table != table->owner)
		return risks;
	if (lacking)
		return risks_add(risks, description, PROBLEM(NEXT_ROW_LACKS_COLUMN, name, lacking));
	if (!table_names_equal(&table->listed_as, &description->table))
		risks = risks_add(
			risks, description,
			problem_hint(
				PROBLEM(REMOTE_TABLE_RENAMED, name,
						quote_qualified_identifier(table->listed_as.schema, table->listed_as.name)),
				"%s",
				remote_catalog_find(catalog, table->listed_as.schema, table->listed_as.name)
					? "Another table has that name now, and is relayed too. To end this, drop the old one."
					: "To end that, take the former name out of pglsn_kafka.tables or drop its route."));
	return description->route->has_hex_payload
			   ? risks
			   : list_concat(risks, risks_of_table(description, description->route, true));
}

List *
remote_rules_risks(const RemoteRules *rules, const RemoteCatalog *catalog, bool wal2json)
{
	List *missing = missing_names(rules, catalog, NIL);
	List *risks = NIL;
	ListCell *cell;

	foreach(cell, missing)
		risks =
			lappend(risks, problem_hint(PROBLEM(REMOTE_TABLE_MISSING, (char *) lfirst(cell)), "%s",
										wal2json ? "Create it, or correct its name."
												 : "Correct its name, or create it and wait for "
												   "pglsn_kafka.flush() before its first row."));
	foreach(cell, catalog->tables)
		if (((RemoteTable *) lfirst(cell))->owner)
			risks = add_risks_of_table(risks, catalog, lfirst(cell));
	return risks;
}

char *
remote_rules_print_names(const List *names)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, names)
	{
		const TablePattern *name = lfirst(cell);

		appendStringInfo(&text, "%s%s.%s", text.len ? "," : "",
						 name->schema ? quote_identifier(name->schema) : "*",
						 name->table ? quote_identifier(name->table) : "*");
	}
	return text.data;
}
