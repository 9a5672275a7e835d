/*
 * wal2json chooses a row by the name that its own table had when it was written, and a migration
 * can give a relayed table or a new partition any name in any schema. A list of the names that are
 * wanted would lose those rows without a trace. So wal2json is asked for every table, less a list
 * of names that are known not to be wanted: the busiest tables that could not be an outbox, and
 * those that pglsn_kafka.unrelayed_tables spells out.
 *
 * A busy table is left out only if it has been as it is throughout the backlog. If a relayed table
 * takes its name later, the next review finds that, and reports a gap if the table has had rows.
 */
#include "postgres.h"

#include "server/sql.h"
#include "table/stored_json.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/filter.h"
#include "upstream/remote/publication.h"

static List *
names_left_out(const RemoteLink *link)
{
	return link->state.left_out ? table_list_parse(link->state.left_out) : NIL;
}

/* The wanted names add nothing to "every table". They make the stream stop leaving one out. */
void
remote_filter_finish(Upstream *upstream, const Router *present, TableFilter *filter)
{
	const RemoteLink *link = remote_link_of(upstream);
	List *wanted = remote_doubt_tables(link->rules, &link->state);
	List *left_out = names_left_out(link);

	filter->publication = link->rules->publication;
	filter->names = NIL;
	if (publication_is_read_by(link->plugin))
		return;
	filter->schemas = list_make1(NULL);
	foreach_ptr(Sighting, sighting, link->state.tables)
		wanted = lappend(wanted, &sighting->description->table);
	filter->names = wanted;
	foreach_ptr(const TablePattern, name, left_out)
	{
		TableName *table = palloc(sizeof(TableName));

		*table = (TableName){InvalidOid, name->schema, name->table};
		filter->bystanders = lappend(filter->bystanders, table);
	}
}

/*
 * A table that has a payload's column may become a partition, or take a relayed table's name. While
 * any table is in doubt, each partition may be one of that.
 */
static List *
choose_names(RemoteLink *link)
{
	List *rows = connection_query(
		remote_link_take(link)->sql,
		"SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
		"WHERE relkind IN ('r', 'm') AND relpersistence = 'p' "
		"AND nspname NOT IN ('pg_catalog', 'information_schema') "
		"AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND $1::jsonb ? attname) "
		"AND NOT (relispartition AND $2::bool) AND age(c.xmin) NOT BETWEEN 0 AND "
		"  (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = $3) "
		"ORDER BY pg_stat_get_tuples_inserted(c.oid) DESC, relpages DESC LIMIT " MOST_BYSTANDERS,
		remote_catalog_payload_names(link->rules),
		BOOL_TEXT(remote_doubt_tables(link->rules, &link->state) != NIL), link->slot);
	List *names = NIL;

	foreach_row(row, rows)
		names = rules_add_name(names, &(TableName){InvalidOid, row[0], row[1]});
	foreach_ptr(TablePattern, pattern, link->rules->unrelayed)
		if (rules_strength(pattern) == TABLE_MATCH_LITERAL)
			names = lappend(names, pattern);
	return names;
}

static bool
is_relayed(const RemoteLink *link, const TableName *name)
{
	foreach_ptr(Sighting, sighting, link->state.tables)
		if (table_names_equal(&sighting->description->table, name))
			return true;
	return rules_has_name(link->rules, name);
}

char *
remote_filter_choose_left_out(RemoteLink *link, bool anew)
{
	List *names;
	ListCell *cell;

	if (publication_is_read_by(link->plugin))
		return "";
	names = anew ? choose_names(link) : names_left_out(link);
	foreach(cell, names)
	{
		const TablePattern *name = lfirst(cell);

		if (is_relayed(link, &(TableName){InvalidOid, name->schema, name->table}))
			names = foreach_delete_current(names, cell);
	}
	return rules_print_names(names);
}

bool
remote_filter_leaves_out(const RemoteLink *link, const TableName *name)
{
	return rules_match(names_left_out(link), name->schema, name->name) != TABLE_MATCH_NONE;
}
