/*
 * The launcher starts one relay for each database in pglsn_kafka.databases, and another whenever
 * that one exits. It also starts the retention workers and the HTTP worker. The postmaster could
 * not do that: it restarts workers at a fixed interval, and only those that were known when the
 * server started.
 *
 * A database has at most one relay. Only the launcher assigns and frees the entries in shared
 * memory, and it starts a relay, or frees its entry, only while the entry names no pid. For
 * example:
 *
 *   1. A reload adds `shop` to the list. The launcher assigns an entry, and starts relay A.
 *   2. A loses its slot's connection, notes a failure in its entry's RestartState, and exits.
 *   3. The launcher reaps A, and sets a back-off that grows with each failure in a row.
 *   4. A session calls restart(), which cuts the back-off short. The launcher starts relay B.
 *   5. The launcher is killed. B goes on, and the next launcher finds B's pid and starts none.
 *
 * It connects to no database, and so can read only shared catalogs.
 */
#include "postgres.h"

#include <signal.h>

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "launcher/launcher.h"
#include "launcher/leftover_slot.h"
#include "retention/worker.h"
#include "relay/start/copy_guard.h"
#include "server/shared_lists.h"
#include "server/slot.h"
#include "server/sql.h"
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
	uint64 nudges;		   /* RelayControl.nudges when its last relay was started */
	Instant lacking_since; /* since when no worker has been free for it, or 0 */
	Instant started_at;
	Instant earliest;
	Instant due;
	LeftoverSlot leftover;
} Child;

typedef struct Launcher
{
	List *databases; /* their names, from the last list that was well formed */
	Child children[SHARED_MAX_RELAYS];
	RetentionLaunch retentions[SHARED_MAX_RELAYS];
	BackgroundWorkerHandle *http_worker;
	Instant http_started_at;
} Launcher;

/*
 * By name, or by OID if `name` is NULL. NULL if there is none. It runs a transaction of its own,
 * and scans the whole catalog, since a process without a database cannot open indexes.
 */
static Form_pg_database
look_up_database(const char *name, Oid oid)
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

/*
 * Warns of the slots of databases that are no longer listed, and shows them in shared memory.
 * Removes the position files of databases that are gone.
 */
static void
find_unlisted_slots(const List *databases)
{
	UnlistedSlot found[SHARED_MAX_UNLISTED] = {0};
	int count = 0;

	foreach_oid(oid, position_file_databases())
	{
		Form_pg_database database = look_up_database(NULL, oid);
		const char *name = database ? NameStr(database->datname) : NULL;
		PositionFile file;
		SlotInfo slot;

		if (!name)
			position_file_remove(oid);
		else if (names_find(databases, name) < 0 && position_file_read(oid, &file) &&
				 !file.remote && slot_inspect(file.slot, &slot) && count < SHARED_MAX_UNLISTED)
		{
			strlcpy(found[count].database, name, NAMEDATALEN);
			strlcpy(found[count++].slot, file.slot, NAMEDATALEN);
			PROBLEM_WARN(UNLISTED_SLOT, name, file.slot);
		}
	}
	shared_lock(LW_EXCLUSIVE);
	memcpy(shared->unlisted, found, sizeof(UnlistedSlot) * count);
	shared->unlisted_count = count;
	shared_unlock();
}

void
launcher_register(void)
{
	BackgroundWorker worker = workers_describe("launcher");

	worker.bgw_restart_time = 1;
	RegisterBackgroundWorker(&worker);
}

/* Puts the text in `place`, which is in shared memory, and logs it unless it was there already. */
static void
show_problem(char *place, const char *problem)
{
	bool is_new = strncmp(place, problem, SHARED_ERROR_SIZE - 1) != 0;

	shared_lock(LW_EXCLUSIVE);
	strlcpy(place, problem, SHARED_ERROR_SIZE);
	shared_unlock();
	if (is_new && problem[0])
		PROBLEM_WARN(LAUNCHER_TROUBLE, problem);
}

/* A malformed list leaves the relays as they are. */
static void
read_databases(Launcher *launcher)
{
	MemoryContext caller = CurrentMemoryContext;
	const char *volatile problem = "";

	PG_TRY();
	{
		List *names = settings_parse_databases(settings_databases);

		if (list_length(names) > shared->capacity)
			problem = "pglsn_kafka.databases lists more databases than max_worker_processes allows";
		list_free_deep(launcher->databases);
		launcher->databases = NIL;
		MemoryContextSwitchTo(TopMemoryContext);
		foreach_ptr(const char, name, names)
			launcher->databases = lappend(launcher->databases, pstrdup(name));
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

/*
 * Notes that the database is listed, and assigns it an entry if it has none. Only the launcher
 * changes in_use and the name, so it reads them without the lock.
 */
static void
want(Child *children, const char *database)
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
	Form_pg_database database = look_up_database(entry->status.database, InvalidOid);
	Oid oid = database ? database->oid : InvalidOid;

	if (entry->status.database_oid != oid)
		shared_lists_drop(entry);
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

/* Sets the back-off after a relay has exited, from what that relay left in its RestartState. */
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

/*
 * Asks another relay to give up its decoder's worker. It does so only after a while, since a
 * parallel query may hold every worker for a moment.
 */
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

	Assert(child->wanted && !child->handle && entry->in_use);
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

/* Starts or stops the entry's relay as needed, and returns when to look at the entry again. */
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
		shared_lists_drop(entry);
		shared_lock(LW_EXCLUSIVE);
		entry->in_use = false;
		shared_unlock();
		return now; /* another database may be waiting for the entry */
	}
	report_use_entry(entry);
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
tend_http(Launcher *launcher)
{
	Instant now = clock_now();
	BackgroundWorker worker = workers_describe("http");

	workers_reap(&launcher->http_worker);
	if (launcher->http_worker || settings_http_port == 0 ||
		now < clock_after(launcher->http_started_at, NAP_MS))
		return;
	worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
	launcher->http_started_at = now;
	if (!(launcher->http_worker = workers_start(&worker)))
		show_problem(shared->http_error, "pglsn_kafka has no background worker free for its HTTP "
										 "port. Raise max_worker_processes and restart.");
}

/*
 * Keeps idle_replication_slot_timeout from invalidating the slot. Nobody holds the slot between two
 * relays, or while a relay waits for Kafka before it reads.
 */
static void
keep_slot_alive(const SharedRelay *entry)
{
	PositionFile file;

	if (entry->status.state != RELAY_PAUSED && !RecoveryInProgress() &&
		position_file_read(entry->status.database_oid, &file) && !file.remote)
		compat_slot_keep_alive(file.slot);
}

static Instant
tend_all(Launcher *launcher, bool reloaded)
{
	Child *children = launcher->children;
	int nap_ms = compat_idle_slot_timeout() ? KEEP_ALIVE_MS : NAP_MS;
	Instant wake = clock_after(clock_now(), nap_ms);

	if (reloaded)
	{
		read_databases(launcher);
		if (!RecoveryInProgress())
			find_unlisted_slots(launcher->databases);
	}
	for (int i = 0; i < shared->capacity; i++)
		children[i].wanted = false;
	foreach_ptr(const char, name, launcher->databases)
		want(children, name);
	for (int i = 0; i < shared->capacity; i++)
		if (shared->relays[i].in_use)
		{
			Instant when;

			/*
			 * A reload counts as a nudge. A relay that is failing at this moment, and is reaped
			 * only in a later turn, then gets its successor without a back-off too.
			 */
			children[i].nudges -= reloaded;
			when = tend(&children[i], &shared->relays[i], reloaded);
			wake = Min(wake, when);
			if (compat_idle_slot_timeout())
				keep_slot_alive(&shared->relays[i]);
		}
	tend_http(launcher);
	retention_worker_tend(launcher->retentions);
	return wake;
}

/*
 * Relays outlive the launcher. The HTTP worker must not, since the next launcher would start a
 * second.
 */
static void
leave(int code, Datum argument)
{
	Launcher *launcher = (Launcher *) DatumGetPointer(argument);

	shared->launcher_pid = 0;
	if (launcher->http_worker)
		TerminateBackgroundWorker(launcher->http_worker);
}

void
pglsn_kafka_launcher_main(Datum argument)
{
	MemoryContext turn = AllocSetContextCreate(TopMemoryContext, "launcher", ALLOCSET_SMALL_SIZES);
	Launcher *launcher = MemoryContextAllocZero(TopMemoryContext, sizeof(Launcher));

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	pgstat_report_appname("pglsn_kafka launcher");

	before_shmem_exit(leave, PointerGetDatum(launcher));
	shared->launcher_pid = MyProcPid;

	/*
	 * The server discards a SIGHUP that reaches a worker between its fork and its main function,
	 * and nobody repeats one for the launcher. So the first turn reads the files as if one had
	 * come.
	 */
	ConfigReloadPending = true;
	for (MemoryContextSwitchTo(turn); !ShutdownRequestPending; MemoryContextReset(turn))
	{
		Instant wake;
		uint64 ticket;

		shared_lock(LW_SHARED);
		ticket = shared->sync.asked;
		shared_unlock();
		wake = tend_all(launcher, workers_heed_reload());
		shared_lock(LW_EXCLUSIVE);
		shared->sync.done = ticket;
		shared_unlock();
		pgstat_report_activity(STATE_IDLE,
							   psprintf("watching %d databases", list_length(launcher->databases)));
		workers_nap(clock_ms_until(wake));
	}

	/* Anything but 0 has the postmaster start another, unless it is stopping. */
	proc_exit(1);
}
