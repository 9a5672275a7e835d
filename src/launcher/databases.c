#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"

#include "launcher/databases.h"
#include "server/position_file.h"
#include "server/shared.h"
#include "server/slot.h"
#include "server/sql.h"

/* With no database there are no indexes. */
Form_pg_database
databases_look_up(const char *name, Oid oid)
{
	Form_pg_database found = NULL;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	sql_begin();
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while (!found && (tuple = heap_getnext(scan, ForwardScanDirection)))
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (name ? strcmp(NameStr(form->datname), name) == 0 : form->oid == oid)
			found = (Form_pg_database) GETSTRUCT(heap_copytuple(tuple));
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	sql_commit();
	return found;
}

void
databases_find_unlisted_slots(const List *databases)
{
	UnlistedSlot found[SHARED_MAX_UNLISTED] = {0};
	int count = 0;
	ListCell *cell, *listed;

	foreach(cell, position_file_databases())
	{
		Form_pg_database database = databases_look_up(NULL, lfirst_oid(cell));
		const char *name = database ? NameStr(database->datname) : NULL;
		bool wanted = false;
		PositionFile file;
		SlotInfo slot;

		foreach(listed, databases)
			wanted |= name && strcmp(name, lfirst(listed)) == 0;
		if (!name)
			position_file_remove(lfirst_oid(cell));
		else if (!wanted && position_file_read(lfirst_oid(cell), &file) && !file.remote &&
				 slot_inspect(file.slot, &slot) && count < SHARED_MAX_UNLISTED)
		{
			strlcpy(found[count].database, name, NAMEDATALEN);
			strlcpy(found[count++].slot, file.slot, NAMEDATALEN);
			ereport(WARNING,
					errmsg("database \"%s\" is not in pglsn_kafka.databases, but its slot \"%s\" "
						   "still holds WAL",
						   name, file.slot),
					errhint("List it again, or run SELECT pglsn_kafka.drop_slot() in it."));
		}
	}
	shared_lock(LW_EXCLUSIVE);
	memcpy(shared->unlisted, found, sizeof(UnlistedSlot) * count);
	shared->unlisted_count = count;
	shared_unlock();
}
