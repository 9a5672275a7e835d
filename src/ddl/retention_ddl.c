#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"

#include "catalog/lookup.h"
#include "store/own_scan.h"
#include "ddl/retention_ddl.h"
#include "retention/rules.h"
#include "server/sql.h"

static void
follow_drop(Oid table)
{
	Datum key = ObjectIdGetDatum(table);

	own_scan_delete_all("retention", 1, &key);
	retention_forget_terms(table);
}

static void
follow_column(Retention *retention, const Description *old, const Description *current)
{
	const char *name = retention->time_column;
	int at = name ? columns_find(old->columns, old->column_count, name) : -1;
	const RowColumn *column;

	if (at < 0 || at >= current->column_count)
		return;
	column = &current->columns[at];
	if (!column->name)
		retention_stop(retention, psprintf("its time_column \"%s\" was dropped", name));
	else if (column->type != old->columns[at].type)
		retention_stop(retention, psprintf("its time_column \"%s\" got another type", name));
	if (column->name && strcmp(column->name, name) != 0)
		sql("UPDATE pglsn_kafka.retention SET time_column = $2 WHERE source = $1::oid",
			OID_TEXT(retention->source), column->name);
}

static bool
may_have_rows(Oid table)
{
	bool filled = false;
	ListCell *cell;

	foreach(cell, lookup_members(table, AccessShareLock))
		if (!filled && get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
		{
			Relation relation = table_open(lfirst_oid(cell), AccessShareLock);

			filled = RelationGetNumberOfBlocks(relation) > 0;
			table_close(relation, NoLock);
		}
	return filled;
}

static void
stop_each(const List *retentions, const char *reason)
{
	ListCell *cell;

	foreach(cell, retentions)
		retention_stop(lfirst(cell), reason);
}

void
retention_ddl_update(const Description *old, const Description *current)
{
	Retention *own = old ? retention_find(old->table.oid) : NULL;
	List *above;

	if (own && !current)
	{
		ereport(
			NOTICE, errmsg("the retention of table %s ends with it", description_name(old)),
			errhint("A table that takes its place needs pglsn_kafka.set_retention() of its own."));
		follow_drop(own->source);
	}
	if (!current)
		return;
	if (own)
	{
		follow_column(own, old, current);
		retention_announce(); /* it may have a new name */
	}
	if (current->unlogged && (old || current->parent))
		stop_each(retention_covering(current->table.oid),
				  psprintf("table %s was unlogged", description_name(current)));
	if (current->parent && (!old || old->parent != current->parent) &&
		(above = retention_covering(current->parent)) && may_have_rows(current->table.oid))
		stop_each(above,
				  psprintf("partition %s was attached with rows in it", description_name(current)));
}
