/*
 * The invariant is that the temporary slot is confirmed only while no CREATE EXTENSION is under
 * way, which installation_lock() shows. So the slot stands before every row of such a transaction:
 *
 *   migration                              relay
 *                                          makes the temporary slot, and confirms as the WAL grows
 *   BEGIN; CREATE EXTENSION pglsn_kafka    finds the lock taken, and stops confirming
 *     its script asks for a slot           copies the temporary slot to the lasting one
 *   INSERT INTO outbox ...; COMMIT         finds the extension, and reads that row from the copy
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "common/clock.h"
#include "relay/start/bootstrap_slot.h"
#include "server/compat.h"
#include "server/slot.h"
#include "server/shared_lists.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "source/stream.h"
#include "store/schema_version.h"
#include "worker/report.h"
#include "worker/worker.h"

#define LOOK_INTERVAL_MS 1000

typedef struct Bootstrap
{
	Upstream *upstream;
	char name[NAMEDATALEN];
	char temporary_name[NAMEDATALEN];
	const char *plugin;
	Stream *stream;
	XLogRecPtr position;
} Bootstrap;

bool
bootstrap_slot_was_kept(const PositionFile *file)
{
	SlotInfo slot;

	return !file->remote && slot_inspect(file->slot, &slot) && slot.database == MyDatabaseId &&
		   slot.confirmed_lsn <= file->delivered;
}

/* False if the slot is still there for now. */
static bool
drop_leftover(void)
{
	PositionFile file;

	if (!position_file_read(MyDatabaseId, &file))
		return true;
	if (bootstrap_slot_was_kept(&file))
	{
		if (!slot_try_drop(file.slot))
			return false;
		ereport(LOG, errmsg("pglsn_kafka dropped slot \"%s\", whose extension is gone", file.slot));
	}
	position_file_remove(MyDatabaseId);
	return true;
}

/* Sets *settled if there is no slot left over, and no CREATE EXTENSION under way. */
static bool
find_extension(Installation *installation, bool *settled)
{
	bool alone, found;

	sql_begin();
	alone = installation_lock(false);
	found = installation_read(installation);

	/* CREATE EXTENSION has named an old version. The next relay updates it, as each does first. */
	if (found && !schema_version_is_current())
		proc_exit(0);
	*settled = alone && !found && drop_leftover();
	sql_commit();
	worker_lock_control()->has_extension = found;
	shared_unlock();
	if (!found)
		shared_lists_drop(report_entry);
	return found;
}

static void
open_bootstrap_slot(Bootstrap *bootstrap, Channel *channel)
{
	TableName nothing = {InvalidOid, EXTENSION_NAME, "nothing"};
	TableFilter filter = {.names = list_make1(&nothing),
						  .table_list = "",
						  .message_prefixes = list_make1(psprintf("%ld", random()))};

	Assert(!bootstrap->stream);
	UPSTREAM_DO(bootstrap->upstream, refuse_to_be_standby, channel);
	channel->methods->make_slot(channel, bootstrap->temporary_name, true,
								upstream_idle_making_slot);
	bootstrap->stream = stream_open(channel, bootstrap->temporary_name, InvalidXLogRecPtr, &filter);
}

/* The file comes first: it marks the slot as ours to drop if CREATE EXTENSION fails. */
static void
make_lasting(const Bootstrap *bootstrap)
{
	PositionFile file = {.system_identifier = GetSystemIdentifier(),
						 .database = MyDatabaseId,
						 .timeline = compat_timeline(),
						 .delivered = GetXLogInsertRecPtr()};

	strlcpy(file.slot, bootstrap->name, NAMEDATALEN);
	position_file_write(&file);
	slot_allow_plugin(bootstrap->plugin);
	sql_begin();
	sql("SELECT FROM pg_copy_logical_replication_slot($1, $2, false)", bootstrap->temporary_name,
		bootstrap->name);
	sql_commit();
}

static void
follow_wal(Bootstrap *bootstrap, bool confirm)
{
	Change change;

	for (int i = 0; i < 10000 && stream_next(bootstrap->stream, &change); i++)
		if (change.kind == CHANGE_KEEPALIVE || change.kind == CHANGE_COMMIT)
			bootstrap->position = change.lsn;
	UPSTREAM_DO(bootstrap->upstream, refuse_to_be_standby, stream_channel(bootstrap->stream));
	if (confirm)
		stream_confirm(bootstrap->stream, bootstrap->position);
}

/* The slot goes with its decoder, and the walsender makes another. */
static void
give_way(Bootstrap *bootstrap)
{
	const Channel *present = stream_channel(bootstrap->stream);
	Channel *other = present->is_walsender
						 ? NULL
						 : UPSTREAM_ASK(bootstrap->upstream, better_channel, present, clock_now());

	if (!other)
		return;
	stream_close(bootstrap->stream);
	bootstrap->stream = NULL;
	open_bootstrap_slot(bootstrap, other);
}

static void
get_ready(Bootstrap *bootstrap)
{
	SlotInfo slot;
	bool adopting = !bootstrap->upstream->brings_host_commits ||
					UPSTREAM_ASK(bootstrap->upstream, find_slot, bootstrap->name, &slot);
	bool has_room = slot_count_free() + (bootstrap->stream != NULL) >= SLOTS_TO_MAKE_ONE;

	/* A slot that will not or cannot be copied would only take a place that somebody needs. */
	if (!bootstrap->stream && !adopting && has_room)
		open_bootstrap_slot(bootstrap,
							UPSTREAM_ASK(bootstrap->upstream, open_channel, bootstrap->plugin));
	else if (bootstrap->stream && (adopting || !has_room))
	{
		stream_close(bootstrap->stream);
		bootstrap->stream = NULL;
	}
	else if (bootstrap->stream)
		give_way(bootstrap);
	report_remote(InvalidXLogRecPtr, NULL);
	report_state(RELAY_WAITING,
				 adopting || has_room
					 ? "waiting for CREATE EXTENSION pglsn_kafka"
					 : "waiting for CREATE EXTENSION pglsn_kafka, with no slot in reserve: fewer "
					   "than two of max_replication_slots are free.");
	worker_lock_control()->has_bootstrap_slot = true;
	shared_unlock();
}

static void
answer_request(const Bootstrap *bootstrap)
{
	uint64 ticket = worker_control()->make_slot.asked;
	SlotInfo slot;

	if (!request_pending(&worker_control()->make_slot))
		return;
	if (bootstrap->stream && !slot_inspect(bootstrap->name, &slot))
		make_lasting(bootstrap);
	worker_lock_control()->make_slot.done = ticket;
	shared_unlock();
}

/* Its place may be the one that the lasting slot needs. */
static void
await_end_of(const char *name)
{
	SlotInfo slot;

	while (slot_count_free() == 0 && slot_inspect(name, &slot))
		worker_sleep(2);
}

static void
await_news(const Bootstrap *bootstrap, long milliseconds)
{
	pgsocket socket =
		bootstrap->stream ? stream_channel(bootstrap->stream)->socket : PGINVALID_SOCKET;

	WaitLatchOrSocket(MyLatch,
					  WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH |
						  (socket != PGINVALID_SOCKET ? WL_SOCKET_READABLE : 0),
					  socket, milliseconds, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
}

static void
name_slots(Bootstrap *bootstrap)
{
	strlcpy(bootstrap->name,
			settings_relay.slot[0] ? settings_relay.slot
								   : slot_default_name(report_entry->status.database),
			NAMEDATALEN);
	strlcpy(bootstrap->temporary_name, slot_bootstrap_name(MyProcPid), NAMEDATALEN);
	bootstrap->plugin = settings_plugin_name(settings_decoder(&settings_relay));
}

void
bootstrap_slot_await_extension(Upstream *upstream, Installation *installation)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "wait", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Bootstrap bootstrap = {.upstream = upstream};
	Instant looked_at = 0;
	uint64 nudges = 0;
	bool settled = false;

	name_slots(&bootstrap);
	for (;; MemoryContextReset(scratch))
	{
		Instant now = clock_now();
		bool look = worker_control()->nudges != nudges ||
					now >= clock_after(looked_at, settled ? LOOK_INTERVAL_MS : 20);

		if (look)
		{
			looked_at = now;
			nudges = worker_control()->nudges;
			if (find_extension(installation, &settled))
				break;
			report_slot(bootstrap.name, bootstrap.plugin);
			if (settled)
				get_ready(&bootstrap);
		}
		answer_request(&bootstrap);
		if (bootstrap.stream)
			follow_wal(&bootstrap, look && settled);
		await_news(&bootstrap, settled ? LOOK_INTERVAL_MS : 20);
		worker_idle();
	}
	if (bootstrap.stream)
	{
		stream_close(bootstrap.stream);
		await_end_of(bootstrap.temporary_name);
	}
	worker_lock_control()->has_bootstrap_slot = false;
	shared_unlock();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
