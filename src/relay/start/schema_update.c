/*
 * Each attempt is a transaction with a lock_timeout. Between attempts the relay looks at who holds
 * the locks that the update needs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "store/installation.h"
#include "store/schema_version.h"
#include "catalog/update_locks.h"
#include "common/version.h"
#include "worker/report.h"
#include "relay/start/schema_update.h"
#include "worker/worker.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "server/problem.h"

#define FIRST_WAIT_MS 125
#define LONGEST_WAIT_MS 2000
#define LOOK_INTERVAL_MS 100

/* The installed version, or NULL. */
static const char *
read_version(void)
{
	const char *version;

	sql_begin();
	version = schema_version_installed();
	sql_commit();
	return version;
}

/* The views show the slot and the WAL that it holds, though nothing reads it yet. */
static void
report_waiting_slot(void)
{
	Installation installation;
	SlotInfo slot;

	worker_lock_control()->has_extension = true;
	shared_unlock();
	sql_begin();
	if (installation_read(&installation) && slot_inspect(installation.slot, &slot))
		report_slot(installation.slot, slot.plugin);
	sql_commit();
}

static void
alter_extension(int wait_ms)
{
	sql_begin();
	set_config_option("lock_timeout", psprintf("%d", wait_ms), PGC_SUSET, PGC_S_OVERRIDE,
					  GUC_ACTION_LOCAL, true, 0, false);

	/* A user's event trigger may forbid DDL, or copy it to another server. */
	set_config_option("session_replication_role", "replica", PGC_SUSET, PGC_S_OVERRIDE,
					  GUC_ACTION_LOCAL, true, 0, false);
	SPI_connect();
	SPI_execute(SCHEMA_UPDATE_STATEMENT " TO '" EXTENSION_VERSION "'", false, 0);
	SPI_finish();
	sql_commit();
}

/* False if a lock was not to be had in time. */
static bool
try_update(const char *version, int wait_ms)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool is_done = false;

	PG_TRY();
	{
		alter_extension(wait_ms);
		is_done = true;
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		AbortCurrentTransaction();
		MemoryContextSwitchTo(context);
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			problem_raise(problem_passing_on(
				PROBLEM(UPDATE_FAILED, version, EXTENSION_VERSION, error->message),
				error->sqlerrcode, error->detail, error->hint));
	}
	PG_END_TRY();
	return is_done;
}

/* The transaction that was in the last attempt's way, in words, or NULL if it has ended. */
static const char *
find_holder(TimestampTz attempted_at)
{
	const char *holder;

	sql_begin();
	holder = update_locks_name_holder(attempted_at);
	sql_commit();
	return holder;
}

bool
schema_update_run(void)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "update", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int wait_ms = FIRST_WAIT_MS;
	TimestampTz attempted_at = 0;
	const char *version, *holder;

	for (; (version = read_version()) && strcmp(version, EXTENSION_VERSION) != 0;
		 MemoryContextReset(scratch))
	{
		report_waiting_slot();
		if (!settings_relay.enabled)
			report_state(
				RELAY_PAUSED,
				psprintf("the extension stays at version %s until the relay is enabled", version));
		else if (attempted_at && (holder = find_holder(attempted_at)))
			report_problem(problem_hint(PROBLEM(UPDATE_AWAITS_LOCK, psprintf(" of %s", holder)),
										"Commit that transaction or roll it back."));
		else
		{
			attempted_at = GetCurrentTimestamp();
			if (try_update(version, wait_ms))
			{
				ereport(LOG,
						errmsg("pglsn_kafka was updated from version %s to %s in database \"%s\"",
							   version, EXTENSION_VERSION, report_entry->status.database));
				report_state(RELAY_STARTING, NULL);
				continue;
			}
			if (wait_ms == LONGEST_WAIT_MS)
				report_problem(
					problem_hint(PROBLEM(UPDATE_AWAITS_LOCK, ""), "pg_locks shows who holds it."));
			worker_sleep(wait_ms); /* the application's turn */
			wait_ms = Min(2 * wait_ms, LONGEST_WAIT_MS);
			continue;
		}
		worker_sleep(LOOK_INTERVAL_MS);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return version != NULL;
}
