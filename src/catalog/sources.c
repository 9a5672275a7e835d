#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/partition.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/sources.h"
#include "catalog/sql.h"

static void
describe_columns(Description *description, int count)
{
	description->column_count = count;
	description->columns = palloc0(sizeof(RowColumn) * count);
	for (int i = 0; i < count; i++)
	{
		HeapTuple tuple = SearchSysCacheAttNum(description->table.oid, (int16) (i + 1));

		if (tuple)
		{
			Form_pg_attribute attribute = (Form_pg_attribute) GETSTRUCT(tuple);

			description->columns[i].name = pstrdup(NameStr(attribute->attname));
			description->columns[i].type = getBaseType(attribute->atttypid);
			ReleaseSysCache(tuple);
		}
	}
}

Description *
sources_describe(Oid table)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table));
	Form_pg_class form = tuple ? (Form_pg_class) GETSTRUCT(tuple) : NULL;
	Description *description;
	char *schema, *route;

	if (!form || table < FirstNormalObjectId || form->relpersistence == RELPERSISTENCE_TEMP ||
		(form->relkind != RELKIND_RELATION && form->relkind != RELKIND_PARTITIONED_TABLE) ||
		!(schema = get_namespace_name(form->relnamespace)) || strcmp(schema, EXTENSION_NAME) == 0)
		return NULL;
	description = palloc0(sizeof(Description));
	description->table = (TableName){table, schema, NameStr(form->relname)};
	description->parent = form->relispartition ? get_partition_parent(table, true) : InvalidOid;
	description->unlogged = form->relpersistence == RELPERSISTENCE_UNLOGGED;
	describe_columns(description, form->relnatts);
	route = sql_value(sql("SELECT to_jsonb(r) FROM pglsn_kafka.routes r WHERE source = $1::oid",
						  OID_TEXT(table)));
	description->route = route ? route_parse(route) : NULL;
	return description;
}

List *
sources_lineage(Oid table)
{
	List *lineage = NIL;

	for (Description *link; (link = sources_describe(table)); table = link->parent)
		lineage = lappend(lineage, link);
	return lineage;
}

Description *
sources_recorded(Oid table)
{
	char *json;

	if (!OidIsValid(table))
		return NULL;
	json = sql_value(
		sql("SELECT description FROM pglsn_kafka.sources WHERE relid = $1::oid", OID_TEXT(table)));
	return json ? description_parse(table, json) : NULL;
}

List *
sources_recorded_partitions(Oid table)
{
	List *partitions = NIL;
	ListCell *cell;

	foreach(cell,
			sql("SELECT relid FROM pglsn_kafka.sources WHERE description->'parent' = $1::jsonb",
				OID_TEXT(table)))
		partitions = lappend_oid(partitions, atooid(*(char **) lfirst(cell)));
	return partitions;
}

void
sources_record(Oid table, const Description *description)
{
	const char *removal = "DELETE FROM pglsn_kafka.sources WHERE relid = $1::oid";

	/* The relay reads only inserts. */
	sql(removal, OID_TEXT(table));
	sql("INSERT INTO pglsn_kafka.sources (relid, description) VALUES ($1::oid, $2::jsonb)",
		OID_TEXT(table), description ? description_print(description) : NULL);
	if (!description)
		sql(removal, OID_TEXT(table));
}

static void
teach(Router *router, List *rows)
{
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		SourceChange change = {atooid(row[0]), strtoll(row[1], NULL, 10), row[2]};

		router_learn(router, &change);
	}
}

void
sources_load_present(Router *router)
{
	teach(router, sql("SELECT relid, version, description FROM pglsn_kafka.sources"));
}

void
sources_load_history(Router *router, XLogRecPtr position)
{
	/* A promoted standby's slot can be behind ours, so what is outdated stays for a month. */
	sql("DELETE FROM pglsn_kafka.source_history old USING pglsn_kafka.source_history new "
		"WHERE new.relid = old.relid AND new.commit_lsn < $1::pg_lsn "
		"AND new.read_at < now() - interval '30 days' "
		"AND (new.version > old.version OR new.version = old.version AND new.description IS NULL)",
		LSN_TEXT(position));
	teach(router, sql("SELECT DISTINCT ON (relid) relid, version, description "
					  "FROM pglsn_kafka.source_history WHERE commit_lsn < $1::pg_lsn "
					  "ORDER BY relid, version DESC",
					  LSN_TEXT(position)));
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
