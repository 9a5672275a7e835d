/*
 * Describes tables from the catalog, and keeps the descriptions in two tables. pglsn_kafka.sources
 * has the present one of each table, and is written by the session that runs the DDL.
 * pglsn_kafka.source_history has the changes that the relay has read, each with its commit's LSN,
 * so that the next relay can begin with the tables as they were at its position.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_rewrite.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/rls.h"

#include "catalog/lookup.h"
#include "store/captures.h"
#include "store/own_scan.h"
#include "store/routes.h"
#include "table/rules.h"
#include "store/sources.h"
#include "catalog/view_query.h"
#include "server/compat.h"
#include "server/sql.h"

#define SOURCES_RELID 1
#define SOURCES_VERSION 2
#define SOURCES_DESCRIPTION 3

static void
describe_columns(Description *description, int count)
{
	description->column_count = count;
	description->columns = palloc0(sizeof(RowColumn) * count);
	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute column = lookup_column(description->table.oid, i + 1);

		if (column)
			description->columns[i] = (RowColumn){
				NameStr(column->attname),
				compat_is_virtual(column) ? VIRTUAL_COLUMN : getBaseType(column->atttypid)};
	}
}

/*
 * A view reads with its owner's rights. They are looked at when it is defined, as a role's are when
 * it routes a table, so that a later REVOKE does not stop the table's DDL or its events.
 */
static void
check_definition(const Description *view, Oid owner)
{
	ViewQuery *query = view->query;
	const Description *recorded = sources_recorded(view->table.oid);
	bool missing = false;

	if (recorded && recorded->query && recorded->query->table == query->table &&
		(strcmp(recorded->query->definition, query->definition) == 0 ||
		 !description_is_from_same_major(recorded->query, query)))
		return;
	if (query->xml && !sources_come_from_dump())
	{
		query->problem = psprintf("it uses %s", query->xml);
		query->hint = XML_HINT;
	}
	else if (OidIsValid(query->restricted))
	{
		query->problem = psprintf("it uses the function %s, which not every role may call",
								  format_procedure(query->restricted));
		query->hint = "Grant EXECUTE on the function to PUBLIC, or do without it.";
	}
	else if (pg_class_aclcheck_ext(query->table, owner, ACL_SELECT, &missing) != ACLCHECK_OK ||
			 check_enable_rls(query->table, owner, true) == RLS_ENABLED)
	{
		query->lacks_rights = true;
		query->problem = "its owner may not read all of its table";
		query->hint = "The view's owner needs SELECT on the table, with no row-level security. "
					  "After a GRANT, relay the view with pglsn_kafka.add_route().";
	}
}

static void
describe_query(Description *view, Oid owner)
{
	const char *missing = rules_missing_column(view->columns, view->column_count);

	if (view->route)
		view->route->of_view = true;

	/* Most views are no outbox, and their DDL should not pay for the analysis of their query. */
	if (missing && !view->route && !sources_recorded(view->table.oid) &&
		!routes_read_vacant(&view->table))
	{
		view->query = palloc0(sizeof(ViewQuery));
		view->query->problem = psprintf("it has no column \"%s\"", missing);
		view->query->hint = "Name a column so with AS, or name its own columns with "
							"pglsn_kafka.add_route().";
		return;
	}
	view->query = view_query_describe(view);
	if (!view->query->problem)
		check_definition(view, owner);
}

static Description *
describe(Oid table, bool is_matview)
{
	Form_pg_class form = lookup_class(table);
	Description *description;
	char *schema;

	if (!form || table < FirstNormalObjectId || form->relpersistence == RELPERSISTENCE_TEMP ||
		(is_matview
			 ? form->relkind != RELKIND_MATVIEW
			 : form->relkind != RELKIND_RELATION && form->relkind != RELKIND_PARTITIONED_TABLE &&
				   form->relkind != RELKIND_VIEW) ||
		!(schema = get_namespace_name(form->relnamespace)) || strcmp(schema, EXTENSION_NAME) == 0)
		return NULL;
	description = palloc0(sizeof(Description));
	description->table = (TableName){table, schema, NameStr(form->relname)};
	description->parent = form->relispartition ? get_partition_parent(table, true) : InvalidOid;
	description->unlogged = form->relpersistence == RELPERSISTENCE_UNLOGGED;
	describe_columns(description, form->relnatts);
	description->is_matview = is_matview;
	description->route = is_matview ? NULL : routes_read(table);
	if (form->relkind == RELKIND_VIEW)
		describe_query(description, form->relowner);
	else if (!is_matview)
		captures_describe(description);
	return description;
}

Description *
sources_describe(Oid table)
{
	return describe(table, false);
}

Description *
sources_describe_matview(Oid view)
{
	return describe(view, true);
}

List *
sources_lineage(Oid table)
{
	List *lineage = NIL;

	for (Description *link; (link = sources_describe(table)); table = link->parent)
	{
		description_take_past(link, sources_recorded(table));
		lineage = lappend(lineage, link);
	}
	return lineage;
}

Description *
sources_recorded(Oid table)
{
	const char *json = OidIsValid(table)
						   ? own_scan_find_json("sources", BY_OID(table), SOURCES_DESCRIPTION)
						   : NULL;

	return json ? description_parse(table, json) : NULL;
}

static Oid
parent_in(Datum description)
{
	JsonbValue parent;

	if (!description ||
		!getKeyJsonValueFromContainer(&DatumGetJsonbP(description)->root, "parent",
									  (int) strlen("parent"), &parent) ||
		parent.type != jbvNumeric)
		return InvalidOid;
	return (Oid) DatumGetInt64(
		DirectFunctionCall1(numeric_int8, NumericGetDatum(parent.val.numeric)));
}

List *
sources_recorded_partitions(Oid table)
{
	List *partitions = NIL;
	OwnScan scan;

	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return NIL;
	for (scan = own_scan_begin("sources", 0, NULL); own_scan_next(&scan);)
		if (parent_in(own_scan_value(&scan, SOURCES_DESCRIPTION)) == table)
			partitions =
				lappend_oid(partitions, DatumGetObjectId(own_scan_value(&scan, SOURCES_RELID)));
	return partitions;
}

List *
sources_recorded_here(void)
{
	List *tables = NIL;

	for (OwnScan scan = own_scan_begin("sources", 0, NULL); own_scan_next(&scan);)
		if (TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(scan.row->t_data)))
			tables = lappend_oid(tables, DatumGetObjectId(own_scan_value(&scan, SOURCES_RELID)));
	return tables;
}

/* The OIDs of the relations whose rules use the table. */
static List *
dependent_views(Oid table)
{
	Relation dependencies = table_open(DependRelationId, AccessShareLock);
	List *views = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	scan = systable_beginscan(dependencies, DependReferenceIndexId, true, NULL, 2, keys);
	while ((tuple = systable_getnext(scan)))
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);

		if (dependency->classid == RewriteRelationId)
			foreach_ptr(HeapTupleData, row,
						lookup_rows(RewriteRelationId, RewriteOidIndexId, Anum_pg_rewrite_oid,
									dependency->objid))
				views = list_append_unique_oid(views, ((Form_pg_rewrite) GETSTRUCT(row))->ev_class);
	}
	systable_endscan(scan);
	table_close(dependencies, AccessShareLock);
	return views;
}

List *
sources_recorded_views(Oid table)
{
	List *views = NIL;

	foreach_oid(oid, dependent_views(table))
	{
		Description *view = sources_recorded(oid);

		if (view && view->query && view->query->table == table)
			views = lappend(views, view);
	}
	return views;
}

Route *
sources_view_route(const Description *view, const List *patterns)
{
	List *lineage = NIL;

	for (Description *link = sources_recorded(view->query->table); link;
		 link = sources_recorded(link->parent))
		lineage = lappend(lineage, link);
	return rules_resolve_view(view, lineage, patterns);
}

bool
sources_has_relayed_view(const Description *table, const List *patterns)
{
	for (; table; table = sources_recorded(table->parent))
		foreach_ptr(const Description, view, sources_recorded_views(table->table.oid))
			if (sources_view_route(view, patterns))
				return true;
	return false;
}

bool
sources_is_relayed(const Description *table, const List *patterns)
{
	if (table && table->query)
		return sources_view_route(table, patterns) != NULL;
	return rules_is_relayed(table, patterns, sources_recorded) ||
		   sources_has_relayed_view(table, patterns);
}

int64
sources_version(Oid table)
{
	OwnScan scan = own_scan_begin("sources", BY_OID(table));
	int64 version = 0;

	while (own_scan_next(&scan))
		version = DatumGetInt64(own_scan_value(&scan, SOURCES_VERSION));
	return version;
}

void
sources_record(Oid table, const Description *description)
{
	const char *last = psprintf(INT64_FORMAT, sources_version(table));

	/*
	 * The relay reads only inserts, and ignores one whose version is not higher than the last. So
	 * this is no UPDATE, and it does not trust the sequence alone, which setval() can take back.
	 */
	own_scan_delete_all("sources", BY_OID(table));
	sql("INSERT INTO pglsn_kafka.sources (relid, version, description) VALUES ($1::oid, "
		"greatest(nextval('pglsn_kafka.source_versions'), $2::int8 + 1), $3::jsonb)",
		OID_TEXT(table), last, description ? description_print(description) : NULL);
	if (!description || description->is_matview)
		own_scan_delete_all("sources", BY_OID(table));
}

List *
sources_candidates(void)
{
	return sql_oids(sql(psprintf(
		"WITH RECURSIVE candidate (relid) AS (%s"
		"  SELECT relid FROM pglsn_kafka.sources UNION SELECT source FROM pglsn_kafka.routes "
		"  UNION SELECT attrelid FROM pg_attribute WHERE "
		"  attname = '" STANDARD_PAYLOAD "' "
		"  UNION SELECT inhrelid FROM pg_inherits JOIN candidate ON inhparent = relid) "
		"SELECT relid FROM candidate ORDER BY 1",
		captures_list() ? "SELECT source::oid FROM pglsn_kafka.captures UNION" : "")));
}

static List *
changes_of(const List *rows)
{
	List *changes = NIL;

	foreach_row(row, rows)
	{
		StoredChange *stored = palloc(sizeof(StoredChange));

		stored->change = (SourceChange){atooid(row[0]), strtoll(row[1], NULL, 10), row[2]};
		stored->is_repair = row[3] != NULL;
		stored->after = row[3] ? strtoll(row[3], NULL, 10) : 0;
		changes = lappend(changes, stored);
	}
	return changes;
}

List *
sources_load_present(void)
{
	return changes_of(sql("SELECT relid, version, description, NULL FROM pglsn_kafka.sources"));
}

List *
sources_load_once_listed(void)
{
	List *tables = NIL;

	foreach_row(
		row,
		sql("SELECT relid, description FROM pglsn_kafka.sources WHERE description ? 'listed_as'"))
		tables = lappend(tables, description_parse(atooid(row[0]), row[1]));
	return tables;
}

List *
sources_load_history(XLogRecPtr position)
{
	/* A promoted standby may start from an earlier position, so outdated rows stay for a month. */
	sql("DELETE FROM pglsn_kafka.source_history old USING pglsn_kafka.source_history new "
		"WHERE new.relid = old.relid AND new.commit_lsn < $1::pg_lsn "
		"AND new.read_at < now() - interval '30 days' "
		"AND new.version >= coalesce((old.description->>'overlay_until')::int8, 0) "
		"AND (new.version > old.version OR new.version = old.version AND new.description IS NULL)",
		LSN_TEXT(position));
	return changes_of(sql("(SELECT DISTINCT ON (relid) relid, version, description, NULL "
						  "FROM pglsn_kafka.source_history WHERE commit_lsn < $1::pg_lsn "
						  "AND version > 0 ORDER BY relid, version DESC) UNION ALL "
						  "SELECT relid, version, description, description->>'repair_after' "
						  "FROM pglsn_kafka.source_history WHERE commit_lsn >= $1::pg_lsn "
						  "AND description ? 'repair_after'",
						  LSN_TEXT(position)));
}

List *
sources_load_overlays(void)
{
	return changes_of(sql("SELECT relid, description->>'overlay_until', description, NULL "
						  "FROM pglsn_kafka.source_history WHERE version = 0"));
}

/* Adds the row that the relay would add on reading the change, marked by "repair_after". */
void
sources_add_repair(Oid table, int64 after)
{
	sql("INSERT INTO pglsn_kafka.source_history (relid, version, commit_lsn, description) "
		"SELECT relid, version, pg_current_wal_insert_lsn(), "
		"description || jsonb_build_object('repair_after', $2::int8) FROM pglsn_kafka.sources "
		"WHERE relid = $1::oid AND version > $2::int8 ON CONFLICT DO NOTHING",
		OID_TEXT(table), psprintf(INT64_FORMAT, after));
}

void
sources_add_to_history(const SourceChange *change, XLogRecPtr commit_lsn)
{
	sql("INSERT INTO pglsn_kafka.source_history (relid, version, commit_lsn, description) "
		"VALUES ($1::oid, $2::int8, $3::pg_lsn, $4::jsonb) ON CONFLICT DO NOTHING",
		OID_TEXT(change->table), psprintf(INT64_FORMAT, change->version), LSN_TEXT(commit_lsn),
		change->description);
}

void
sources_restart_history(void)
{
	sql("DELETE FROM pglsn_kafka.source_history");
	sql("INSERT INTO pglsn_kafka.source_history (relid, version, commit_lsn, description) "
		"SELECT relid, version, '0/0', description FROM pglsn_kafka.sources");
}

/* An overlay is the row of version 0, which no change has. OID 0 is no table
 * (table_history_learn()). */
void
sources_apply_present_routes(void)
{
	sql("DELETE FROM pglsn_kafka.source_history "
		"WHERE version = 0 AND relid IN (SELECT relid FROM pglsn_kafka.sources)");
	sql("INSERT INTO pglsn_kafka.source_history (relid, version, commit_lsn, description) "
		"SELECT relid, 0, '0/0', description || jsonb_build_object('overlay_until', version) "
		"FROM pglsn_kafka.sources WHERE relid <> 0");
}

bool
sources_come_from_dump(void)
{
	return !check_function_bodies &&
		   (!namespace_search_path[0] || strcmp(namespace_search_path, "\"\"") == 0);
}
