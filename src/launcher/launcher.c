#include "postgres.h"

#include <signal.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "launcher/databases.h"
#include "launcher/launcher.h"
#include "launcher/leftover_slot.h"
#include "retention/launch.h"
#include "relay/start/copy_guard.h"
#include "worker/report.h"
#include "common/clock.h"
#include "server/compat.h"
#include "server/position_file.h"
#include "server/workers.h"
#include "settings/settings.h"
#include "server/problem.h"

#define NAP_MS 1000
#define KEEP_ALIVE_MS 500 /* the least idle_replication_slot_timeout is a second */
#define PROMOTION_NAP_MS 200
#define LEAST_GAP_MS 100
#define STARTING_NAP_MS 5
#define MOST_RETRYING_MS 5000
#define MOST_BLOCKED_MS 30000
#define STEADY_MS 30000 /* a relay that ran this long was well */

/* The launcher's own notes on the shared entry with the same index. */
typedef struct Child
{
	BackgroundWorkerHandle *handle;
	bool wanted;
	bool has_run;
	bool has_claimed_file;
	bool may_lack_reload;
	int failures;
	uint64 nudges;		   /* as of its last start */
	Instant lacking_since; /* a worker to run in, or 0 */
	Instant started_at;
	Instant earliest;
	Instant due;
	LeftoverSlot leftover;
} Child;

static Child *children;
static List *databases; /* the last list that was well formed */
static BackgroundWorkerHandle *http_worker;

void
launcher_register(void)
{
	BackgroundWorker worker = workers_describe("launcher");

	worker.bgw_restart_time = 1;
	RegisterBackgroundWorker(&worker);
}

/* Logs a problem when it is new. `place` is a message in shared memory. */
static void
show_problem(char *place, const char *problem)
{
	bool is_new = strncmp(place, problem, SHARED_ERROR_SIZE - 1) != 0;

	shared_lock(LW_EXCLUSIVE);
	strlcpy(place, problem, SHARED_ERROR_SIZE);
	shared_unlock();
	if (is_new && problem[0])
		ereport(WARNING, errmsg_internal("%s", problem));
}

/* A malformed list leaves the relays as they are. */
static void
read_databases(void)
{
	MemoryContext caller = CurrentMemoryContext;
	const char *volatile problem = "";

	PG_TRY();
	{
		List *names = settings_parse_databases(settings_databases);
		ListCell *cell;

		if (list_length(names) > shared->capacity)
			problem = "pglsn_kafka.databases lists more databases than max_worker_processes allows";
		list_free_deep(databases);
		databases = NIL;
		MemoryContextSwitchTo(TopMemoryContext);
		foreach(cell, names)
			databases = lappend(databases, pstrdup(lfirst(cell)));
	}
	PG_CATCH();
	{
		const ErrorData *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		problem = psprintf("%s. %s %s", error->message, error->detail ? error->detail : "",
						   error->hint ? error->hint : "");
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	show_problem(shared->launcher_error, problem);
}

/* Only the launcher changes in_use and the name, so it reads them without the lock. */
static void
want(const char *database)
{
	int free_entry = -1;

	for (int i = shared->capacity - 1; i >= 0; i--)
		if (!shared->relays[i].in_use)
			free_entry = i;
		else if (strcmp(shared->relays[i].status.database, database) == 0)
		{
			children[i].wanted = true;
			return;
		}
	if (free_entry < 0)
		return;
	children[free_entry] = (Child){.wanted = true};
	shared_lock(LW_EXCLUSIVE);
	memset(&shared->relays[free_entry], 0, sizeof(SharedRelay));
	shared->relays[free_entry].in_use = true;
	shared->relays[free_entry].status.stats_reset = GetCurrentTimestamp();
	strlcpy(shared->relays[free_entry].status.database, database, NAMEDATALEN);
	shared_unlock();
}

/* Sets the entry's OID, and returns why no relay can connect, or NULL. */
static Problem *
find_database(SharedRelay *entry)
{
	Form_pg_database database = databases_look_up(entry->status.database, InvalidOid);
	Oid oid = database ? database->oid : InvalidOid;

	shared_lock(LW_EXCLUSIVE);
	if (entry->status.database_oid != oid)
	{
		entry->status.database_oid = oid;
		entry->status.state = RELAY_STARTING;
		entry->status.confirmed_lsn = entry->status.received_lsn = InvalidXLogRecPtr;
		entry->status.last_error[0] = '\0';
		entry->status.retention_count = 0;
		entry->status.letters_counted = entry->control.has_extension = false;
		entry->control.restart_state = (RestartState){0};
	}
	shared_unlock();
	if (!database)
		return PROBLEM(DATABASE_MISSING);
	return database->datallowconn && database->datconnlimit >= -1 ? NULL : PROBLEM(DATABASE_CLOSED);
}

static void
schedule(Child *child, SharedRelay *entry, Instant now)
{
	RestartState *restart_state = &entry->control.restart_state;
	int most = entry->status.state == RELAY_BLOCKED ? MOST_BLOCKED_MS : MOST_RETRYING_MS;

	shared_lock(LW_EXCLUSIVE);
	if (!restart_state->failed || restart_state->made_progress ||
		now >= clock_after(child->started_at, STEADY_MS))
		child->failures = 0;
	child->failures += restart_state->failed;
	child->earliest =
		clock_after(now, Max(restart_state->pause_ms, restart_state->failed ? LEAST_GAP_MS : 0));
	child->due = clock_after(now, backoff_ms(child->failures, most, random()));
	restart_state->failed = restart_state->made_progress = false;
	restart_state->pause_ms = 0;
	shared_unlock();
}

/* When the next relay may start; never while it must wait for a person. */
static Instant
next_start(Child *child, SharedRelay *entry, bool reloaded)
{
	RelayControl *control = &entry->control;
	Instant when;

	shared_lock(LW_EXCLUSIVE);
	if (request_pending(&control->restart))
		control->restart_state.needs_person = control->restart_state.exceeded_limit = false;
	if (request_pending(&control->restart) || reloaded)
		control->restart_state.needs_reload = false;
	if (request_pending(&control->restart) || reloaded || control->nudges != child->nudges)
		child->due = 0;
	when = control->restart_state.needs_person || control->restart_state.needs_reload ||
				   control->stopped_by
			   ? INSTANT_NEVER
			   : Max(child->earliest, child->due);
	shared_unlock();
	return when;
}

/* Only after a while, since a parallel query may hold every worker for a moment. */
static void
ask_for_worker(Child *child, Instant now)
{
	if (!child->lacking_since)
		child->lacking_since = now;
	if (now < clock_after(child->lacking_since, NAP_MS))
		return;
	child->lacking_since = now;
	shared_lock(LW_EXCLUSIVE);
	shared->worker_wanted = true;
	shared_unlock();
}

static void
start_relay(Child *child, SharedRelay *entry, Instant now)
{
	BackgroundWorker worker = workers_describe("relay");

	Assert(child->wanted && !child->handle);
	snprintf(worker.bgw_name, BGW_MAXLEN, EXTENSION_NAME " relay for %s", entry->status.database);
	worker.bgw_main_arg = ObjectIdGetDatum(entry->status.database_oid);
	child->nudges = entry->control.nudges;
	child->started_at = now;
	if (!(child->handle = workers_start(&worker)))
	{
		report_problem(PROBLEM(NO_WORKER));
		child->earliest = clock_after(now, LEAST_GAP_MS);
		ask_for_worker(child, now);
		return;
	}
	child->lacking_since = 0;
	shared_lock(LW_EXCLUSIVE);
	shared->worker_wanted = false;
	entry->status.counters.restarts += child->has_run;
	shared_unlock();
	child->has_run = true;
}

/*
 * The server discards a SIGHUP that reaches a worker between its fork and its main function, and
 * such a relay would keep its old pglsn_kafka.tables. So each reload is signalled again, once the
 * relay has shown by its pid that it listens. Returns when to try again.
 */
static Instant
repeat_reload(Child *child, int pid, Instant now)
{
	if (!child->may_lack_reload)
		return INSTANT_NEVER;
	if (pid == 0)
		return clock_after(now, STARTING_NAP_MS);
	child->may_lack_reload = false;
	kill(pid, SIGHUP);
	return INSTANT_NEVER;
}

/* Returns when to look at it again. */
static Instant
tend(Child *child, SharedRelay *entry, bool reloaded)
{
	Instant now = clock_now();
	Instant when;
	const Problem *problem;
	int pid = entry->status.pid;

	if (workers_reap(&child->handle))
		schedule(child, entry, now);
	child->may_lack_reload = child->handle && (child->may_lack_reload || reloaded);

	/* A relay without a handle was started by a launcher before this one. */
	if (child->handle || pid != 0)
	{
		if (!child->wanted && child->handle)
			TerminateBackgroundWorker(child->handle);
		else if (!child->wanted)
			kill(pid, SIGTERM);
		return repeat_reload(child, pid, now);
	}
	if (!child->wanted)
	{
		shared_lock(LW_EXCLUSIVE);
		entry->in_use = false;
		shared_unlock();
		return now; /* its place may be needed */
	}
	report_entry = entry;
	problem = find_database(entry);
	if (!problem && !child->has_claimed_file)
		child->has_claimed_file = copy_guard_claim_for_standby(entry->status.database_oid);
	if (RecoveryInProgress())
	{
		report_state(RELAY_WAITING, "waiting for this standby to be promoted");
		if (!problem)
			leftover_slot_tend(&child->leftover, entry->status.database_oid, now);
		return clock_after(now, PROMOTION_NAP_MS);
	}
	if (problem)
	{
		if (entry->status.state != RELAY_BLOCKED ||
			problem_find(entry->status.problem) != problem->code)
			report_problem(problem);
		return INSTANT_NEVER;
	}
	if ((when = next_start(child, entry, reloaded)) > now)
		return when;
	start_relay(child, entry, now);
	return child->handle ? INSTANT_NEVER : child->earliest;
}

static void
tend_http(void)
{
	static Instant started_at;
	Instant now = clock_now();
	BackgroundWorker worker = workers_describe("http");

	workers_reap(&http_worker);
	if (http_worker || settings_http_port == 0 || now < clock_after(started_at, NAP_MS))
		return;
	worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
	started_at = now;
	if (!(http_worker = workers_start(&worker)))
		show_problem(shared->http_error, "pglsn_kafka has no background worker free for its HTTP "
										 "port. Raise max_worker_processes and restart.");
}

/* Between two relays, and while one waits for Kafka before it reads, nobody holds the slot. */
static void
keep_slot_alive(const SharedRelay *entry)
{
	PositionFile file;

	if (entry->status.state != RELAY_PAUSED && !RecoveryInProgress() &&
		position_file_read(entry->status.database_oid, &file) && !file.remote)
		compat_slot_keep_alive(file.slot);
}

static Instant
tend_all(bool reloaded)
{
	int nap_ms = compat_idle_slot_timeout() ? KEEP_ALIVE_MS : NAP_MS;
	Instant wake = clock_after(clock_now(), nap_ms);
	ListCell *cell;

	if (reloaded)
	{
		read_databases();
		if (!RecoveryInProgress())
			databases_find_unlisted_slots(databases);
	}
	for (int i = 0; i < shared->capacity; i++)
		children[i].wanted = false;
	foreach(cell, databases)
		want(lfirst(cell));
	for (int i = 0; i < shared->capacity; i++)
		if (shared->relays[i].in_use)
		{
			Instant when;

			/* A relay that is just failing must not wait out its back-off either. */
			children[i].nudges -= reloaded;
			when = tend(&children[i], &shared->relays[i], reloaded);
			wake = Min(wake, when);
			if (compat_idle_slot_timeout())
				keep_slot_alive(&shared->relays[i]);
		}
	tend_http();
	retention_launch_tend();
	return wake;
}

/* Relays carry on without a launcher, but the next one could not find the HTTP worker. */
static void
leave(int code, Datum argument)
{
	shared->launcher_pid = 0;
	if (http_worker)
		TerminateBackgroundWorker(http_worker);
}

void
pglsn_kafka_launcher_main(Datum argument)
{
	MemoryContext turn = AllocSetContextCreate(TopMemoryContext, "launcher", ALLOCSET_SMALL_SIZES);
	bool reloaded = true;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	pgstat_report_appname("pglsn_kafka launcher");
	children = MemoryContextAllocZero(TopMemoryContext, sizeof(Child) * shared->capacity);
	before_shmem_exit(leave, 0);
	shared->launcher_pid = MyProcPid;
	for (MemoryContextSwitchTo(turn); !ShutdownRequestPending; MemoryContextReset(turn))
	{
		Instant wake;
		uint64 ticket;

		shared_lock(LW_SHARED);
		ticket = shared->sync.asked;
		shared_unlock();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
			reloaded = true;
		}
		wake = tend_all(reloaded);
		reloaded = false;
		shared_lock(LW_EXCLUSIVE);
		shared->sync.done = ticket;
		shared_unlock();
		pgstat_report_activity(STATE_IDLE,
							   psprintf("watching %d databases", list_length(databases)));
		workers_nap(clock_ms_until(wake));
	}

	/* Anything but 0 has the postmaster start another, unless it is stopping. */
	proc_exit(1);
}
