#include "postgres.h"

#include "table/rules.h"
#include "table/stored_json.h"
#include "server/sql.h"
#include "upstream/remote/catalog.h"

#define BASE_TYPE(type)                                                                            \
	"(WITH RECURSIVE chain AS (SELECT oid, typbasetype FROM pg_type WHERE oid = " type             \
	"   UNION ALL SELECT b.oid, b.typbasetype FROM chain JOIN pg_type b ON b.oid = "               \
	"chain.typbasetype)"                                                                           \
	" SELECT oid FROM chain WHERE typbasetype = 0)"

#define PUBLICATION_QUERY(name)                                                                    \
	"SELECT oid, obj_description(oid, 'pg_publication') = '" PUBLICATION_MARK "', pubinsert, "     \
	"pubviaroot, to_json(p)->>'pubgencols' = 's' FROM pg_publication p WHERE pubname = " name

#define COLUMN_TYPE BASE_TYPE("atttypid")

/*
 * $1 is the names, $2 the OIDs and $3 the publication. The last part is its schemas.
 *
 * A new name changes the row of the table's type. So does a new owner, but that changes the TOAST
 * table's too. In doubt the table has had its name since it was made, as its system columns were.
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
	"  CASE WHEN c.oid IN (TABLE detaching) THEN pg_stat_get_tuples_inserted(c.oid) END "
	"FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace "
	"LEFT JOIN pg_type y ON y.oid = reltype "
	"CROSS JOIN LATERAL (SELECT CASE "
	"  WHEN age(y.xmin) < (SELECT age(xmin) FROM pg_class WHERE oid = c.reltoastrelid) THEN y.xmin "
	"  ELSE " REMOTE_CATALOG_MADE_BY " END) AS named (xid) "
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
	DETACH_INSERTS
};

static char *
query_for(const Remote *remote)
{
	return psprintf(tables_query,
					remote->version >= 150000
						? "pg_publication_namespace"
						: "(SELECT oid, xmin, oid pnpubid, oid pnnspid FROM pg_am WHERE false)");
}

static void
send_search(const Remote *remote, const char *query, const RemoteSearch *search)
{
	StringInfoData names, oids;
	ListCell *cell;

	initStringInfo(&names);
	initStringInfo(&oids);
	foreach(cell, search->patterns)
	{
		appendStringInfoString(&names, names.len ? ",{" : "{");
		stored_json_print(&names, "s", ((const TablePattern *) lfirst(cell))->schema);
		stored_json_print(&names, "t", ((const TablePattern *) lfirst(cell))->table);
		appendStringInfoChar(&names, '}');
	}
	foreach(cell, search->oids)
		appendStringInfo(&oids, "%s%u", oids.len ? "," : "", lfirst_oid(cell));
	connection_send(remote->sql, query, psprintf("[%s]", names.data), psprintf("{%s}", oids.data),
					search->publication);
}

/* Not md5(), which a server in FIPS mode refuses. */
void
remote_catalog_ask_digest(const Remote *remote, const RemoteSearch *search)
{
	send_search(
		remote,
		psprintf("SELECT hashtextextended(concat((SELECT string_agg(t::text, '') FROM (%s) "
				 "t), (SELECT p::text FROM (" PUBLICATION_QUERY(
					 "$3") ") p)), 0), "
						   "pg_snapshot_xmin(pg_current_snapshot()), CASE WHEN pg_is_in_recovery() "
						   "THEN pg_last_wal_replay_lsn() "
						   "ELSE coalesce(" REMOTE_INSERT_POSITION ", pg_current_wal_lsn()) END",
				 query_for(remote)),
		search);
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
										   sql_is_true(row[4])};
}

static List *
names_of(char *json)
{
	JsonScan scan = json_scan(json, json ? strlen(json) : 0);

	return json ? stored_json_read_names(&scan) : NIL;
}

static RemoteTable *
table_of(char **row)
{
	RemoteTable *table = palloc(sizeof(RemoteTable));

	*table =
		(RemoteTable){.description = description_parse(atooid(row[TABLE_OID]), row[DESCRIPTION]),
					  .kind = row[KIND][0],
					  .generated = names_of(row[GENERATED]),
					  .named_by = row[NAMED_BY] ? atooid(row[NAMED_BY]) : 0,
					  .membership = row[MEMBERSHIP],
					  .added_by = row[ADDED_BY] ? atooid(row[ADDED_BY]) : 0,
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

RemoteCatalog *
remote_catalog_read(const Remote *remote, const RemoteSearch *search)
{
	RemoteCatalog *catalog = palloc0(sizeof(RemoteCatalog));
	List *rows;
	ListCell *cell;

	remote_catalog_read_publication(remote, search->publication, &catalog->publication);
	send_search(remote, query_for(remote), search);
	rows = connection_rows(remote->sql);
	foreach(cell, rows)
		catalog->tables = lappend(catalog->tables, table_of(lfirst(cell)));
	foreach(cell, catalog->tables)
	{
		RemoteTable *table = lfirst(cell);

		table->parent = remote_catalog_find_oid(catalog, table->description->parent);
	}
	foreach(cell, catalog->tables)
		apply_except(lfirst(cell));
	return catalog;
}

RemoteTable *
remote_catalog_find(const RemoteCatalog *catalog, const char *schema, const char *name)
{
	ListCell *cell;

	foreach(cell, catalog->tables)
	{
		const TableName *found = &((RemoteTable *) lfirst(cell))->description->table;

		if (strcmp(found->schema, schema) == 0 && strcmp(found->name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

/* A standby has no statistics, and those of a primary come late. */
bool
remote_catalog_has_had_rows(const Remote *remote, Oid table)
{
	return connection_query(remote->sql,
							"SELECT WHERE pg_stat_get_tuples_inserted($1::oid) > 0 "
							"OR coalesce(pg_relation_size($1::oid), 1) > 0",
							OID_TEXT(table)) != NIL;
}

Oid
remote_catalog_base_type(const Remote *remote, Oid type)
{
	const char *base =
		sql_value(connection_query(remote->sql, "SELECT " BASE_TYPE("$1::oid"), OID_TEXT(type)));

	return base ? atooid(base) : InvalidOid;
}
