/*
 * A row of pglsn_kafka.captures has only the arguments of capture(). The key and the columns' types
 * come from the catalog, each time that the table is described.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "catalog/capture_fields.h"
#include "catalog/lookup.h"
#include "store/captures.h"
#include "store/own_scan.h"
#include "catalog/unique_indexes.h"
#include "server/sql.h"

#define CAPTURES "captures"

static char *
read_row(Oid table)
{
	return own_scan_find_json(CAPTURES, BY_OID(table), 0);
}

List *
captures_list(void)
{
	List *tables = NIL;

	for (OwnScan scan = own_scan_begin(CAPTURES, 0, NULL); own_scan_next(&scan);)
		tables = lappend_oid(tables, DatumGetObjectId(own_scan_value(&scan, 1)));
	return tables;
}

bool
captures_exist(void)
{
	OwnScan scan = own_scan_begin(CAPTURES, 0, NULL);

	if (!own_scan_next(&scan))
		return false;
	own_scan_end(&scan);
	return true;
}

bool
captures_has(Oid table)
{
	return read_row(table) != NULL;
}

Oid
captures_find_above(Oid table)
{
	while (!captures_has(table))
		if (get_rel_relispartition(table))
			table = get_partition_parent(table, true);
		else
			return InvalidOid;
	return table;
}

/*
 * An index on sources has this expression: a capture's topic, or else a space and what follows the
 * prefix in capture_default_topic(). The prefix is a setting, so it cannot be in the index.
 */
#define INDEXED_TOPIC                                                                              \
	"coalesce(description->'capture'->>'topic', ' ' || regexp_replace("                            \
	"(description->>'schema') || '.' || (description->>'name'), '[^A-Za-z0-9.-]', '_', 'g'))"

/* `most` is for LIMIT, and may be NULL. */
static List *
list_on_topic(const char *topic, const char *prefix, const char *most)
{
	const char *opening = capture_default_topic(prefix, &(TableName){InvalidOid, "", ""});
	size_t length = strlen(opening) - strlen(".");
	const char *as_default =
		strncmp(topic, opening, length) == 0 ? psprintf(" %s", topic + length) : topic;

	return sql_oids(sql("SELECT relid FROM pglsn_kafka.sources WHERE description ? 'capture' "
						"AND " INDEXED_TOPIC " IN ($1, $2) ORDER BY " INDEXED_TOPIC
						" LIMIT $3::int",
						topic, as_default, most));
}

List *
captures_list_on_topic(const char *topic, const char *prefix)
{
	return list_on_topic(topic, prefix, NULL);
}

Oid
captures_find_sharer(Oid table, const char *topic, const char *prefix)
{
	foreach_oid(other, list_on_topic(topic, prefix, "2"))
		if (other != table)
			return other;
	return InvalidOid;
}

void
captures_store(Oid table, const Capture *capture)
{
	own_scan_replace(CAPTURES, table, capture ? capture_print(capture) : NULL);
}

void
captures_complete(Description *table)
{
	const List *indexes = unique_indexes_of(table->table.oid);
	const UniqueIndex *first = indexes ? linitial(indexes) : NULL;
	Capture *capture = table->capture;

	capture->key = capture->key_columns;
	if (!capture->key && first && (first->is_primary || first->is_identity))
		capture->key = first->columns;
	capture->fields = capture_fields_describe(table);
}

void
captures_describe(Description *table)
{
	Oid oid = table->table.oid;
	const char *row = read_row(oid);
	Form_pg_class form;
	char kind;

	table->is_captured =
		row || (OidIsValid(table->parent) && OidIsValid(captures_find_above(table->parent)));
	if (!table->is_captured)
		return;
	form = lookup_class(oid);
	kind = form ? form->relreplident : REPLICA_IDENTITY_NOTHING;
	table->has_full_identity = kind == REPLICA_IDENTITY_FULL;
	foreach_ptr(const UniqueIndex, index, unique_indexes_of(oid))
		if (index->is_immediate && (kind == REPLICA_IDENTITY_INDEX
										? index->is_identity
										: kind == REPLICA_IDENTITY_DEFAULT && index->is_primary))
			table->identity = index->columns;
	if (!row)
		return;
	table->capture = capture_parse(row);
	captures_complete(table);
}

char *
captures_topic_prefix(const char *setting)
{
	return setting[0] ? pstrdup(setting) : get_database_name(MyDatabaseId);
}
