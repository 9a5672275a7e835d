#include "postgres.h"

#include "miscadmin.h"
#include "storage/procarray.h"

#include "relay/relay_slot.h"
#include "relay/report.h"
#include "relay/worker.h"
#include "server/sql.h"
#include "settings/values.h"

bool
relay_slot_find(const char *name, SlotInfo *slot)
{
	if (!slot_inspect(name, slot))
		return false;
	if (slot->database != MyDatabaseId)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("slot \"%s\" is not a logical slot of this database", name),
				errhint("Give each database a pglsn_kafka.slot of its own, or leave it unset."));
	if (strcmp(slot->plugin, settings_plugin_name(DECODER_WAL2JSON)) != 0 &&
		strcmp(slot->plugin, settings_plugin_name(DECODER_NATIVE)) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("slot \"%s\" uses plugin \"%s\", which the relay cannot read", name,
					   slot->plugin),
				errhint("Run SELECT pg_copy_logical_replication_slot('%s', 'new_slot', false, "
						"'pglsn_kafka') and set pglsn_kafka.slot = 'new_slot'.",
						name));
	return true;
}

static void
idle_making_slot(void)
{
	TransactionId oldest = GetOldestTransactionIdConsideredRunning();
	static int waits;

	worker_idle();
	if (++waits % 5 == 0)
		report_state(RELAY_STARTING,
					 psprintf("making the slot, which waits for every open transaction that has "
							  "written to end; the oldest in view is transaction %u. See "
							  "pg_stat_activity and pg_prepared_xacts.",
							  oldest));
}

void
relay_slot_make(Connection *connection, const char *name, const char *plugin, bool temporary)
{
	connection_set_idle(connection, idle_making_slot);
	connection_run(connection, psprintf("SELECT pg_create_logical_replication_slot('%s', '%s', %s)",
										name, plugin, BOOL_TEXT(temporary)));
	connection_set_idle(connection, worker_idle);
}
