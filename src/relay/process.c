/*
 * The relay: the background worker that takes one database's events from the WAL to the sender. It
 * updates the schema if need be, finds its position (relay/start/), and then runs the main loop.
 *
 * There is one way to recover. On any error the relay shows it in its state and exits, and the
 * launcher starts another, which reads on from the position file. A relay also exits when its
 * settings change. So no part of it has to undo half a step or take up a new setting, and the code
 * that runs after a crash is the code that runs at every start. The invariant that allows this is
 * that nothing in the relay's memory is needed to deliver an event: the slot keeps the WAL until it
 * is delivered.
 *
 * For example, the remote server restarts while 100 events are in the buffer, and 60 of those have
 * been acknowledged. Reading raises an error, and the state becomes `retrying`. On the way out the
 * relay writes the position after the 60. The next one connects, and reads the other 40 again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "relay/capture_review.h"
#include "relay/deliver/tally.h"
#include "relay/main_loop.h"
#include "retention/review.h"
#include "relay/start/schema_update.h"
#include "relay/start/start_position.h"
#include "server/encoding.h"
#include "server/sql.h"
#include "server/workers.h"
#include "settings/settings.h"
#include "upstream/choice.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/problem.h"

PGDLLEXPORT void pglsn_kafka_relay_main(Datum database);

/* Gives up the entry in shared memory. The code is not 0 after a FATAL error. */
static void
leave(int code, Datum argument)
{
	RelayStatus *status = &report_entry->status;
	int launcher;

	if (code != 0)
	{
		report_problem(PROBLEM(RELAY_EXITED));
		worker_note_failure(ERRCODE_INTERNAL_ERROR);
	}
	shared_lock(LW_EXCLUSIVE);
	if (status->state == RELAY_STREAMING)
		status->state = RELAY_STARTING;
	status->pid = 0;
	status->catalog_settings = 0;
	status->events_in_flight = status->buffer_bytes = 0;
	status->is_reading = false;
	status->broker_count = 0;
	report_entry->control.has_bootstrap_slot = false;
	launcher = shared->launcher_pid;
	shared_unlock();
	shared_wake(launcher);
}

static void
run(void)
{
	Start start = {0};
	uint64 catalog_settings;

	/*
	 * With synchronous_commit = local, no commit of the relay waits for a standby. The catalog
	 * writer watches the standbys' progress for itself, while the relay goes on.
	 */
	workers_pin_settings("local");
	sql_begin();
	encoding_init();
	catalog_settings = settings_catalog_digest();
	sql_commit();
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.catalog_settings = catalog_settings;
	shared_unlock();
	if (schema_update_run())
	{
		tally_count_letters();
		retention_review_refresh();
		capture_review_tend(NULL, false, clock_now());
	}
	start.upstream = upstream_create();

	/* Pausing must work, whatever else is wrong. */
	(settings_relay.enabled ? settings_validate : settings_validate_slot)(&settings_relay);
	start_position_find(&start);
	main_loop_run(&start);
}

void
pglsn_kafka_relay_main(Datum database)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "relay", ALLOCSET_DEFAULT_SIZES);

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();

	/* Before connecting, which is when this database's own settings are read. */
	if (!worker_claim_entry(DatumGetObjectId(database)))
		proc_exit(0);
	before_shmem_exit(leave, 0);
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);
	pgstat_report_appname("pglsn_kafka relay");
	MemoryContextSwitchTo(context);
	worker_note_settings();
	PG_TRY();
	{
		worker_idle();
		run();
	}
	PG_CATCH();
	{
		const ErrorData *error;

		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		LWLockReleaseAll();
		MemoryContextSwitchTo(context);
		report_error(error);
		worker_note_failure(error->sqlerrcode);
	}
	PG_END_TRY();
	proc_exit(0);
}
