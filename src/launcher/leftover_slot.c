/*
 * The launcher's look for a leftover slot, and the short-lived worker that drops it.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xlog.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"

#include "store/installation.h"
#include "common/backoff.h"
#include "launcher/leftover_slot.h"
#include "server/position_file.h"
#include "server/slot.h"
#include "server/sql.h"
#include "server/workers.h"

#define LOOK_MS 1000
#define MOST_BACKOFF_MS 10000

/*
 * Whether the slot of this server's last relay stands in the way of a synchronised one. A slot that
 * is beyond the position file was made anew or moved by someone else, and is left to them.
 */
static bool
find_leftover(Oid database, PositionFile *file)
{
	const char *synchronises = GetConfigOption("sync_replication_slots", true, false);
	SlotInfo slot;

	return RecoveryInProgress() && synchronises && strcmp(synchronises, "on") == 0 &&
		   position_file_read(database, file) && !file->remote && slot_inspect(file->slot, &slot) &&
		   slot.database == database && slot.failover && !slot.synced && slot.active_pid == 0 &&
		   slot.confirmed_lsn <= file->delivered;
}

void
leftover_slot_tend(LeftoverSlot *leftover, Oid database, Instant now)
{
	BackgroundWorker worker;
	PositionFile file;

	workers_reap(&leftover->worker);
	if (leftover->worker || now < leftover->due)
		return;
	if (!find_leftover(database, &file))
	{
		*leftover = (LeftoverSlot){.due = clock_after(now, LOOK_MS)};
		return;
	}
	if (leftover->attempts++ == 0)
		ereport(LOG,
				errmsg("pglsn_kafka keeps slot \"%s\" on this former primary until a relay has "
					   "started on the new primary",
					   file.slot),
				errdetail("Until then this standby synchronises no slot by that name."));
	worker = workers_describe("leftover_slot");
	worker.bgw_main_arg = ObjectIdGetDatum(database);
	leftover->worker = workers_start(&worker);
	leftover->due = clock_after(now, backoff_ms(leftover->attempts, MOST_BACKOFF_MS, random()));
}

void
pglsn_kafka_leftover_slot_main(Datum argument)
{
	Oid database = DatumGetObjectId(argument);
	Installation installation;
	PositionFile file;
	bool is_installed;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
	workers_pin_settings("off");
	sql_begin();
	is_installed = installation_read(&installation);
	sql_commit();
	if (is_installed && find_leftover(database, &file) && installation.id == file.installation &&
		installation.timeline > file.timeline && slot_try_drop(file.slot))
		ereport(LOG,
				errmsg("pglsn_kafka dropped slot \"%s\" of this former primary, so that it can be "
					   "synchronised",
					   file.slot),
				errdetail("The relay had reached %X/%X here, and has since started on timeline %u.",
						  LSN_FORMAT_ARGS(file.delivered), installation.timeline));
}
