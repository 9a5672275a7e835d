/*
 * Reads the remote server's tables as descriptions, like those that store/sources.c makes of local
 * ones, and puts them to table/rules.h. With them come the ids of the transactions that wrote their
 * rows in the catalog, which are all that a review has of the past.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "catalog/risks.h"
#include "table/stored_json.h"
#include "server/sql.h"
#include "upstream/remote/catalog.h"

#define BASE_TYPE(type)                                                                            \
	"(WITH RECURSIVE chain AS (SELECT oid, typbasetype FROM pg_type WHERE oid = " type             \
	"   UNION ALL SELECT b.oid, b.typbasetype FROM chain JOIN pg_type b ON b.oid = "               \
	"chain.typbasetype)"                                                                           \
	" SELECT oid FROM chain WHERE typbasetype = 0)"

/* The count is for the digest: a new entry brings a review, which stores a later horizon. */
#define PUBLICATION_QUERY(name)                                                                    \
	"SELECT oid, obj_description(oid, 'pg_publication') = '" PUBLICATION_MARK "', pubinsert, "     \
	"pubviaroot, to_json(p)->>'pubgencols' = 's', puballtables, "                                  \
	"concat(xmin, ' ', hashtext(to_json(p)::text)), "                                              \
	"(SELECT count(*) FROM pg_publication_rel WHERE prpubid = p.oid) "                             \
	"FROM pg_publication p WHERE pubname = " name

/*
 * Traces.rewrite of the table c. An ALTER TABLE that rewrites a table makes it a new TOAST table,
 * which TRUNCATE and VACUUM FULL do not. Every such ALTER but SET LOGGED, SET UNLOGGED and SET
 * ACCESS METHOD changes a column too. pg_repack makes its TOAST table in one transaction and hands
 * it over in another. pg_squeeze does both in one, so where that is installed nothing can be told.
 */
#define REWRITTEN_BY                                                                               \
	"(SELECT t.xmin FROM pg_attribute t JOIN pg_depend d ON d.classid = 'pg_class'::regclass "     \
	"   AND d.objid = t.attrelid AND d.deptype = 'i' AND d.xmin = t.xmin "                         \
	" WHERE t.attrelid = c.reltoastrelid AND t.attnum = -1 AND age(t.xmin) >= 0 "                  \
	" AND NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid "                        \
	"   AND age(a.xmin) BETWEEN 0 AND age(t.xmin)) "                                               \
	" AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_squeeze') LIMIT 1)"

#define COLUMN_TYPE BASE_TYPE("atttypid")

/*
 * $1 is the names, $2 the OIDs and $3 the publication. The %s is the catalog of published schemas.
 *
 * named_by: a rename updates the table's row in pg_type. So does ALTER OWNER, but that updates the
 * TOAST table's row in pg_class too. Where the two cannot be told apart, the table counts as having
 * had its name since it was made.
 */
static const char *const tables_query =
	"WITH RECURSIVE wanted AS (SELECT * FROM json_to_recordset($1::json) AS w (s name, t name)), "
	"named (oid) AS ("
	"  SELECT c.oid FROM wanted JOIN pg_namespace n ON nspname = s "
	"    JOIN pg_class c ON relnamespace = n.oid AND relname = t "
	"  UNION SELECT c.oid FROM (SELECT * FROM wanted WHERE s IS NULL OR t IS NULL) AS wildcards, "
	"    pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
	"    WHERE coalesce(nspname = s, true) AND coalesce(relname = t, true) "
	"    AND EXISTS (SELECT FROM wanted WHERE s IS NULL OR t IS NULL) "
	"    AND relkind IN ('r', 'p') AND relpersistence <> 't' AND EXISTS (SELECT FROM pg_attribute "
	"      WHERE attrelid = c.oid AND attname = '" STANDARD_PAYLOAD "') "
	"  UNION SELECT oid FROM pg_class WHERE oid = ANY ($2::oid[])), "
	"below (oid) AS (TABLE named UNION SELECT inhrelid FROM below "
	"  JOIN pg_inherits ON inhparent = below.oid JOIN pg_class c ON c.oid = inhrelid "
	"  WHERE relispartition), "
	"family (oid) AS (TABLE below UNION SELECT inhparent FROM family "
	"  JOIN pg_inherits ON inhrelid = family.oid JOIN pg_class c ON c.oid = inhrelid "
	"  WHERE relispartition), "
	"detaching (oid) AS (SELECT inhrelid FROM pg_inherits WHERE inhdetachpending "
	"  UNION SELECT inhrelid FROM detaching JOIN pg_inherits ON inhparent = detaching.oid) "
	"SELECT c.oid, json_build_object('format', 1, 'schema', nspname, 'name', relname, "
	"    'parent', coalesce(inhparent, 0), 'unlogged', relpersistence = 'u', 'columns', ("
	"    SELECT coalesce(json_agg(json_build_object("
	"      'name', CASE WHEN NOT attisdropped THEN attname END, "
	"      'type', CASE WHEN attgenerated = 'v' THEN 0 WHEN atttypid < 10000 THEN atttypid "
	"              ELSE " COLUMN_TYPE " END) ORDER BY attnum), '[]') "
	"    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)), "
	"  c.relkind, (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute "
	"              WHERE attrelid = c.oid AND attgenerated = 's' AND NOT attisdropped), "
	"  CASE WHEN age(i.xmin) < age(named.xid) THEN i.xmin ELSE named.xid END, "
	"  CASE WHEN puballtables THEN 'all ' || p.oid "
	"       ELSE coalesce('schema ' || s.oid, 'table ' || r.oid) END, "
	"  coalesce(s.xmin, r.xmin, p.xmin), to_json(r)->>'prqual' IS NOT NULL AND s.oid IS NULL, "
	"  (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid "
	"   AND to_jsonb(r)->'prattrs' @> to_jsonb(attnum)), "
	"  to_json(r)->>'prexcept', inhdetachpending, "
	"  CASE WHEN c.oid IN (TABLE detaching) THEN pg_stat_get_tuples_inserted(c.oid) END, "
	"  " REMOTE_CATALOG_MADE_BY ", y.xmin, n.xmin, " REWRITTEN_BY ", c.relowner, "
	"  i.xmin, written.sum, written.at_once "
	"FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace "
	"LEFT JOIN pg_type y ON y.oid = reltype "
	"CROSS JOIN LATERAL (SELECT CASE "
	"  WHEN age(y.xmin) < (SELECT age(xmin) FROM pg_class WHERE oid = c.reltoastrelid) THEN y.xmin "
	"  ELSE " REMOTE_CATALOG_MADE_BY " END) AS named (xid) "
	"CROSS JOIN LATERAL (SELECT sum(xmin::text::int8) %% 4294967296, "
	"  count(DISTINCT xmin::text) FILTER (WHERE NOT attisdropped) = 1 "
	"    AND bool_and(attacl IS NULL AND age(xmin) >= age(c.xmin)) "
	"  FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) AS written (sum, at_once) "
	"LEFT JOIN pg_inherits i ON inhrelid = c.oid AND relispartition "
	"LEFT JOIN pg_publication p ON pubname = $3 "
	"LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid "
	"LEFT JOIN %s s ON pnpubid = p.oid AND pnnspid = relnamespace ORDER BY 1";

enum
{
	TABLE_OID,
	DESCRIPTION,
	KIND,
	GENERATED,
	NAMED_BY,
	MEMBERSHIP,
	ADDED_BY,
	HAS_ROW_FILTER,
	COLUMN_LIST,
	IS_EXCEPTED,
	IS_HALF_DETACHED,
	DETACH_INSERTS,
	MADE_BY,
	TYPE_XID,
	SCHEMA_XID,
	REWRITE_XID,
	ROLE,
	ATTACHED_BY,
	COLUMNS_SUM,
	LOOKS_DETACHED
};

static char *
query_for(const Remote *remote)
{
	return psprintf(tables_query,
					remote->version >= 150000
						? "pg_publication_namespace"
						: "(SELECT oid, xmin, oid pnpubid, oid pnnspid FROM pg_am WHERE false)");
}

char *
remote_catalog_owner_oids(const List *sightings)
{
	StringInfoData oids;

	initStringInfo(&oids);
	foreach_ptr(const Sighting, sighting, sightings)
		if (sighting->is_owner && !sighting->ended_lsn)
			appendStringInfo(&oids, "%s%u", oids.len ? "," : "", sighting->description->table.oid);
	return psprintf("{%s}", oids.data);
}

static void
send_search(const Remote *remote, const char *query, const TableRules *rules, const List *sightings)
{
	List *patterns = rules_names(rules);
	StringInfoData names;

	initStringInfo(&names);
	foreach_ptr(const TablePattern, pattern, patterns)
	{
		appendStringInfoString(&names, names.len ? ",{" : "{");
		stored_json_print(&names, "s", pattern->schema);
		stored_json_print(&names, "t", pattern->table);
		appendStringInfoChar(&names, '}');
	}
	connection_send(remote->sql, query, psprintf("[%s]", names.data),
					remote_catalog_owner_oids(sightings), rules->publication);
}

/* Not md5(), which a server in FIPS mode refuses. */
void
remote_catalog_ask_digest(const Remote *remote, const TableRules *rules, const List *sightings)
{
	const char *query =
		psprintf("SELECT hashtextextended(concat((SELECT string_agg(t::text, '') FROM (%s) t), "
				 "  (SELECT p::text FROM (%s) p)), 0), pg_snapshot_xmin(pg_current_snapshot()), "
				 "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() "
				 "ELSE coalesce(" REMOTE_INSERT_POSITION ", pg_current_wal_lsn()) END",
				 query_for(remote), PUBLICATION_QUERY("$3"));

	send_search(remote, query, rules, sightings);
}

void
remote_catalog_read_publication(const Remote *remote, const char *name,
								RemotePublication *publication)
{
	List *rows = connection_query(remote->sql, PUBLICATION_QUERY("$1"), name);
	char **row = rows ? linitial(rows) : NULL;

	*publication = (RemotePublication){.name = name};
	if (row)
		*publication = (RemotePublication){name,
										   atooid(row[0]),
										   sql_is_true(row[1]),
										   sql_is_true(row[2]),
										   sql_is_true(row[3]),
										   sql_is_true(row[4]),
										   sql_is_true(row[5]),
										   row[6]};
}

static List *
names_of(char *json)
{
	JsonScan scan = json_scan(json, json ? strlen(json) : 0);

	return json ? stored_json_read_names(&scan) : NIL;
}

static uint32
number_of(const char *text)
{
	return text ? atooid(text) : 0;
}

static RemoteTable *
table_of(char **row)
{
	RemoteTable *table = palloc(sizeof(RemoteTable));

	*table = (RemoteTable){
		.description = description_parse(atooid(row[TABLE_OID]), row[DESCRIPTION]),
		.kind = row[KIND][0],
		.generated = names_of(row[GENERATED]),
		.named_by = number_of(row[NAMED_BY]),
		.made_by = number_of(row[MADE_BY]),
		.traces = {number_of(row[TYPE_XID]), number_of(row[SCHEMA_XID]),
				   number_of(row[REWRITE_XID]), number_of(row[COLUMNS_SUM]), number_of(row[ROLE])},
		.attached_by = number_of(row[ATTACHED_BY]),
		.looks_detached = sql_is_true(row[LOOKS_DETACHED]),
		.membership = row[MEMBERSHIP],
		.added_by = number_of(row[ADDED_BY]),
		.has_row_filter = sql_is_true(row[HAS_ROW_FILTER]),
		.column_list = names_of(row[COLUMN_LIST]),
		.is_excepted = sql_is_true(row[IS_EXCEPTED]),
		.is_half_detached = sql_is_true(row[IS_HALF_DETACHED]),
		.detach_inserts = row[DETACH_INSERTS]};
	return table;
}

static int
compare_with_table(const void *key, const void *cell)
{
	Oid wanted = *(const Oid *) key;
	Oid found = ((const RemoteTable *) lfirst((const ListCell *) cell))->description->table.oid;

	return (wanted > found) - (wanted < found);
}

RemoteTable *
remote_catalog_find_oid(const RemoteCatalog *catalog, Oid oid)
{
	const ListCell *found =
		!catalog->tables ? NULL
						 : bsearch(&oid, list_head(catalog->tables), list_length(catalog->tables),
								   sizeof(ListCell), compare_with_table);

	return found ? lfirst(found) : NULL;
}

/* EXCEPT names only the root of a partitioned table, and takes all its partitions out too. */
static void
apply_except(RemoteTable *table)
{
	for (const RemoteTable *link = table; link; link = link->parent)
		table->is_excepted |= link->is_excepted;
	if (table->is_excepted)
		table->membership = NULL;
}

/* A route in a description is a claim on the tables below, so none is set until all are decided. */
static void
apply_rules(const TableRules *rules, RemoteCatalog *catalog)
{
	List *routes = NIL;

	foreach_ptr(RemoteTable, table, catalog->tables)
	{
		List *lineage = NIL;
		Ruling ruling;

		for (const RemoteTable *each = table; each; each = each->parent)
			lineage = lappend(lineage, each->description);
		ruling = rules_decide(rules, lineage, table->description->columns,
							  table->description->column_count);
		routes = lappend(routes, ruling.route);
		table->listed_as = ruling.listed_as;
		table->owner =
			ruling.route ? remote_catalog_find_oid(catalog, ruling.owner->table.oid) : NULL;
	}
	foreach_ptr(RemoteTable, each, catalog->tables)
		each->description->route = list_nth(routes, foreach_current_index(each));
}

RemoteCatalog *
remote_catalog_read(const Remote *remote, const TableRules *rules, const List *sightings)
{
	RemoteCatalog *catalog = palloc0(sizeof(RemoteCatalog));
	List *rows;

	remote_catalog_read_publication(remote, rules->publication, &catalog->publication);
	send_search(remote, query_for(remote), rules, sightings);
	rows = connection_rows(remote->sql);
	foreach_row(row, rows)
		catalog->tables = lappend(catalog->tables, table_of(row));
	foreach_ptr(RemoteTable, table, catalog->tables)
		table->parent = remote_catalog_find_oid(catalog, table->description->parent);
	foreach_ptr(RemoteTable, each, catalog->tables)
		apply_except(each);
	foreach_ptr(const Sighting, sighting, sightings)
	{
		RemoteTable *table = remote_catalog_find_oid(catalog, sighting->description->table.oid);
		TableName *name;

		if (!table || !sighting->is_owner || sighting->ended_lsn)
			continue;

		/* A review saves the state, which frees the sightings, and then goes on with the catalog.
		 */
		name = palloc(sizeof(TableName));
		*name = (TableName){InvalidOid, pstrdup(sighting->listed_as.schema),
							pstrdup(sighting->listed_as.name)};
		table->description->relayed_as = name;
	}
	apply_rules(rules, catalog);
	return catalog;
}

RemoteTable *
remote_catalog_find(const RemoteCatalog *catalog, const char *schema, const char *name)
{
	foreach_ptr(RemoteTable, table, catalog->tables)
	{
		const TableName *found = &table->description->table;

		if (strcmp(found->schema, schema) == 0 && strcmp(found->name, name) == 0)
			return table;
	}
	return NULL;
}

List *
remote_catalog_missing_names(const TableRules *rules, const RemoteCatalog *catalog, const List *but)
{
	List *names = rules_names(rules);
	List *missing = NIL;

	foreach_ptr(const TablePattern, name, names)
		if (rules_strength(name) == TABLE_MATCH_LITERAL &&
			rules_match(but, name->schema, name->table) != TABLE_MATCH_LITERAL &&
			!remote_catalog_find(catalog, name->schema, name->table))
			missing = lappend(missing, quote_qualified_identifier(name->schema, name->table));
	return missing;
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
remote_catalog_risks(const TableRules *rules, const RemoteCatalog *catalog, bool wal2json)
{
	List *missing = remote_catalog_missing_names(rules, catalog, NIL);
	List *risks = NIL;

	foreach_ptr(char, absent, missing)
		risks =
			lappend(risks, problem_hint(PROBLEM(REMOTE_TABLE_MISSING, absent), "%s",
										wal2json ? "Create it, or correct its name."
												 : "Correct its name, or create it and wait for "
												   "pglsn_kafka.flush() before its first row."));
	foreach_ptr(RemoteTable, table, catalog->tables)
		if (table->owner)
			risks = add_risks_of_table(risks, catalog, table);
	return risks;
}

char *
remote_catalog_payload_names(const TableRules *rules)
{
	List *names = list_make1(STANDARD_PAYLOAD);
	StringInfoData json;

	foreach_ptr(Description, table, rules->routed)
		names = lappend(names, table->route->columns[ROLE_PAYLOAD]);
	initStringInfo(&json);
	stored_json_append_names(&json, names);
	return json.data;
}

const char *
remote_catalog_find_stray(const Remote *remote, const TableRules *rules,
						  const RemoteCatalog *catalog, TransactionId horizon)
{
	List *rows = connection_query(
		remote->sql,
		"SELECT c.oid, relkind = 'p', nspname, relname FROM pg_type y "
		"JOIN pg_class c ON c.oid = typrelid JOIN pg_namespace n ON n.oid = relnamespace "
		"JOIN pg_attribute made ON attrelid = c.oid AND attnum = -1 "
		"WHERE age(y.xmin) BETWEEN 0 AND age($1::xid) "
		"AND " REMOTE_CATALOG_WAS_RENAMED " "
		"AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition "
		"AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND $2::jsonb ? attname) "
		"AND NOT EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = $3::oid "
		"  AND prrelid = c.oid AND (r.xmin = made.xmin OR age(r.xmin) > age($1::xid)))",
		OID_TEXT(horizon), remote_catalog_payload_names(rules), OID_TEXT(catalog->publication.oid));

	foreach_row(row, rows)
		if (!remote_catalog_find_oid(catalog, atooid(row[0])) &&
			(sql_is_true(row[1]) || remote_catalog_has_had_rows(remote, atooid(row[0]))))
			return quote_qualified_identifier(row[2], row[3]);
	return NULL;
}

/*
 * The insert counter alone will not do: a standby has none, a primary's comes late, and a crash
 * resets it. So an empty table also counts if something may have emptied it. TRUNCATE and VACUUM
 * FULL give its TOAST table a new file, which a rewrite by ALTER TABLE does not. A VACUUM that
 * cuts a table down to nothing leaves its free space map, which a table has only if it had pages.
 *
 * A rewrite by ALTER TABLE leaves neither pages nor a map of rows that were deleted. So a rewritten
 * table counts if it has been analyzed or vacuumed and the statistics know of neither, since they
 * have then lost the inserts too.
 */
bool
remote_catalog_has_had_rows(const Remote *remote, Oid table)
{
	return connection_query(
			   remote->sql,
			   "SELECT WHERE pg_stat_get_tuples_inserted($1::oid) > 0 "
			   "OR coalesce(pg_relation_size($1::oid) + pg_relation_size($1::oid, 'fsm'), 1) > 0 "
			   "OR EXISTS (SELECT FROM pg_class c LEFT JOIN pg_class t ON t.oid = c.reltoastrelid "
			   "  WHERE c.oid = $1::oid AND (coalesce(t.relfilenode <> t.oid, c.relfilenode <> c.oid) "
			   "  OR c.relfilenode <> c.oid AND c.reltuples >= 0 "
			   "    AND 0 = pg_stat_get_vacuum_count(c.oid) + pg_stat_get_autovacuum_count(c.oid) "
			   "    + pg_stat_get_analyze_count(c.oid) + pg_stat_get_autoanalyze_count(c.oid)))",
			   OID_TEXT(table)) != NIL;
}

Oid
remote_catalog_base_type(const Remote *remote, Oid type)
{
	const char *base =
		sql_value(connection_query(remote->sql, "SELECT " BASE_TYPE("$1::oid"), OID_TEXT(type)));

	return base ? atooid(base) : InvalidOid;
}
