#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "replication/syncrep.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "server/sql.h"
#include "relay/start_position.h"
#include "relay/letter_count.h"
#include "relay/main_loop.h"
#include "relay/report.h"
#include "relay/worker.h"
#include "settings/settings.h"
#include "server/encoding.h"

static RelayControl control;
static uint64 restart_ticket; /* the last restart() that this process answers */
static uint64 digest;
static bool outdated;

RelayControl *
worker_lock_control(void)
{
	shared_lock(LW_EXCLUSIVE);
	return &report_entry->control;
}

const RelayControl *
worker_control(void)
{
	return &control;
}

bool
worker_must_stop(void)
{
	uint64 sync_ticket;

	CHECK_FOR_INTERRUPTS();
	shared_lock(LW_SHARED);
	control = report_entry->control;
	sync_ticket = shared->sync.asked;
	shared_unlock();

	/* Any reload that came before the ticket has reached us by now. */
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
		outdated |= settings_digest() != digest;
	}
	outdated |= control.restart.asked != restart_ticket;
	if (!outdated && control.synced != sync_ticket)
	{
		worker_lock_control()->synced = sync_ticket;
		shared_unlock();
	}
	return outdated || ShutdownRequestPending;
}

void
worker_idle(void)
{
	if (worker_must_stop())
		proc_exit(0);
}

void
worker_sleep(int milliseconds)
{
	WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
			  PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	worker_idle();
}

void
worker_refuse_to_be_standby(void)
{
	static TimestampTz cleared_for; /* the reload under which it was last found safe */

	if (cleared_for != PgReloadTime && connection_would_be_synchronous(settings_relay.conninfo))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("synchronous_standby_names would count the relay as a synchronous standby"),
				errdetail("Commits would then wait for Kafka, and not for a standby."),
				errhint("List the standbys by name in synchronous_standby_names, without * and "
						"without the relay's application_name, and reload."));
	cleared_for = PgReloadTime;
}

static void
note_failure(int code)
{
	RelayControl *live = worker_lock_control();

	live->restart_state.failed = true;
	live->restart_state.exceeded_limit |= code == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
	live->failures += live->restart.asked == restart_ticket;
	shared_unlock();
}

static void
leave(int code, Datum argument)
{
	RelayStatus *status = &report_entry->status;
	int launcher;

	if (code != 0)
	{
		report_trouble(RELAY_RETRYING, "fatal", "the relay exited; the server's log says why");
		note_failure(ERRCODE_INTERNAL_ERROR);
	}
	shared_lock(LW_EXCLUSIVE);
	if (status->state == RELAY_STREAMING)
		status->state = RELAY_STARTING;
	status->pid = 0;
	status->events_in_flight = status->buffer_bytes = 0;
	status->broker_count = 0;
	report_entry->control.has_bootstrap_slot = false;
	launcher = shared->launcher_pid;
	shared_unlock();
	shared_wake(launcher);
}

/* False if the database has been taken off the list, or has another relay. */
static bool
claim_entry(Oid database)
{
	SharedRelay *entry;
	bool claimed;

	shared_lock(LW_EXCLUSIVE);
	entry = shared_find(database);
	if ((claimed = entry && entry->status.pid == 0 && entry->control.stopped_by == 0))
	{
		report_entry = entry;
		entry->status.pid = MyProcPid;
		restart_ticket = entry->control.restart.done = entry->control.restart.asked;
	}
	shared_unlock();
	return claimed;
}

static void
pin_settings(void)
{
	static const char *const pinned[][2] = {
		{"search_path", "pg_catalog, pg_temp"},
		{"synchronous_commit",
		 "local"}, /* the catalog writer waits for standbys without blocking */
		{"lock_timeout", "1s"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"jit", "off"},
	};

	for (size_t i = 0; i < lengthof(pinned); i++)
		SetConfigOption(pinned[i][0], pinned[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	if (GetConfigOption("transaction_timeout", true, false))
		SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
}

static void
run(void)
{
	Start start;

	pin_settings();
	sql_begin();
	encoding_init();
	sql_commit();
	letter_count_refresh();
	if (wal_level < WAL_LEVEL_LOGICAL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("wal_level is too low for the relay"),
				errhint("Set wal_level = logical and restart the server."));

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
	if (!claim_entry(DatumGetObjectId(database)))
		proc_exit(0);
	before_shmem_exit(leave, 0);
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);
	pgstat_report_appname("pglsn_kafka relay");
	MemoryContextSwitchTo(context);
	digest = settings_digest();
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
		note_failure(error->sqlerrcode);
	}
	PG_END_TRY();
	proc_exit(0);
}
