#include "postgres.h"

#include "access/xlog.h"
#include "utils/memutils.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/snapshot/snapshots.h"
#include "server/compat.h"
#include "server/sql.h"
#include "store/snapshot_jobs.h"
#include "worker/worker.h"

/* Sessions say when they commit a job, but not after PREPARE TRANSACTION, and jobs rest after
 * errors. */
#define LOOK_US SECONDS(1)
#define WORKER_EXIT_US MILLISECONDS(10)
#define GIVE_WAY_US SECONDS(5)

/* A job whose chunk is not delivered in this time lets the others pass. */
#define HELD_US SECONDS(3)

static void
stop(Snapshots *snapshots)
{
	if (snapshots->link)
		snapshot_link_close(snapshots->link);
	if (snapshots->awaited)
		chunk_free(snapshots->awaited);
	snapshots->link = NULL;
	snapshots->awaited = NULL;
	snapshots->state = SNAPSHOTS_IDLE;
	snapshots->look_at = clock_now() + WORKER_EXIT_US;
}

static void
retire_delivered(Snapshots *snapshots, const SnapshotView *view)
{
	bool is_in_turn = true;
	ListCell *cell;

	foreach(cell, snapshots->sent)
	{
		Chunk *chunk = lfirst(cell);
		bool is_delivered = chunk->unsettled == 0 && chunk->commit_lsn < view->committed;

		if (chunk->job == snapshots->job && (is_delivered = is_in_turn &= is_delivered))
		{
			snapshots->request.delivered_chunk = chunk->xid;
			snapshots->request.delivered_rows += chunk->rows_sent;
		}
		if (!is_delivered)
			continue;
		snapshots->sent = foreach_delete_current(snapshots->sent, cell);
		chunk_free(chunk);
	}
}

/* Those of the present job, leaving out any that were sent before this moment. */
static int
count_on_the_way(const Snapshots *snapshots, Instant since)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, snapshots->sent)
		count += ((Chunk *) lfirst(cell))->job == snapshots->job &&
				 ((Chunk *) lfirst(cell))->sent_at >= since;
	return count;
}

/* Needs a transaction. */
static bool
find_next_job(Snapshots *snapshots, SnapshotJob *job, Instant now)
{
	/* Until the catalog writer has deleted a lost chunk's row, its job still looks finished. */
	bool is_settled = catalog_writer_settled() >= snapshots->forgotten_by;
	bool may_be_reopened = !snapshots->has_none_reopened;
	bool found;
	StringInfoData held;
	ListCell *cell;

	initStringInfo(&held);
	foreach(cell, snapshots->sent)
	{
		const Chunk *chunk = lfirst(cell);

		if (chunk->job != snapshots->job || snapshots->state != SNAPSHOTS_READING ||
			chunk->sent_at < now - HELD_US)
			appendStringInfo(&held, "%s" INT64_FORMAT, held.len ? "," : "", chunk->job);
	}
	found = snapshot_jobs_next(job, psprintf("{%s}", held.data), &may_be_reopened);
	snapshots->has_none_reopened = is_settled && !may_be_reopened;
	return found;
}

static bool
is_time_to_look(Snapshots *snapshots, const SnapshotView *view, Instant now)
{
	if (snapshots->nudges != worker_control()->nudges)
		snapshots->look_at = now;
	snapshots->nudges = worker_control()->nudges;
	if (!view->has_captures || now < snapshots->look_at)
		return false;
	snapshots->look_at = now + LOOK_US;
	return true;
}

static void
note_lack_of_worker(Snapshots *snapshots, bool lacks)
{
	if (lacks && !snapshots->lacks_worker)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("pglsn_kafka has no background worker for a snapshot"),
				errhint("Raise max_worker_processes and restart the server."));
	worker_lock_control()->snapshot_lacks_worker = snapshots->lacks_worker = lacks;
	shared_unlock();
}

/* Returns whether the stream must now catch up. */
static bool
look_for_job(Snapshots *snapshots, Instant now)
{
	SnapshotJob job;
	bool found, is_free;

	sql_begin();
	found = find_next_job(snapshots, &job, now);
	is_free = found && snapshot_jobs_have_no_worker();
	sql_commit();
	if (!found)
		note_lack_of_worker(snapshots, false);
	else if (!is_free)
		snapshots->look_at = now + WORKER_EXIT_US;
	if (!is_free)
		return false;
	snapshots->job = job.id;
	snapshots->table = job.source;
	snapshots->catch_up_to =
		compat_log_message(EXTENSION_NAME, "snapshot", strlen("snapshot"), false);
	XLogFlush(snapshots->catch_up_to);
	snapshots->state = SNAPSHOTS_CATCHING_UP;
	return true;
}

static void
start_worker(Snapshots *snapshots)
{
	snapshots->link = snapshot_link_open(snapshots->job);
	note_lack_of_worker(snapshots, !snapshots->link);
	snapshots->state = snapshots->link ? SNAPSHOTS_READING : SNAPSHOTS_IDLE;
	snapshots->wants_rows = true;
	snapshots->request = (SnapshotRequest){0};
	snapshots->pace.row_bytes = 0;
}

static void
take_answer(Snapshots *snapshots)
{
	Bytes message;

	switch (snapshot_link_receive(snapshots->link, &message))
	{
		case ANSWER_PENDING:
			break;
		case ANSWER_NEVER:
			/* It could not note why, if it has not made the job rest. */
			stop(snapshots);
			snapshots->look_at = clock_now() + LOOK_US / 4;
			break;
		case ANSWER_GIVEN:
			if (message.length > 0)
				chunk_take_rows(snapshots->awaited, message);
			else if (snapshots->awaited)
				stop(snapshots);
			break;
	}
}

static void
give_way_if_due(Snapshots *snapshots, Instant now)
{
	SnapshotJob job;
	bool is_gone;

	sql_begin();
	snapshots->wants_rows &= find_next_job(snapshots, &job, now) && job.id == snapshots->job;
	is_gone = !snapshots->wants_rows && snapshot_jobs_is_gone(snapshots->job);
	sql_commit();
	if (is_gone)
		stop(snapshots);
}

static void
ask(Snapshots *snapshots, const SnapshotView *view, Instant now)
{
	SnapshotRequest *request = &snapshots->request;

	if (snapshots->wants_rows && view->has_room)
		request->most_rows = snapshot_pace_rows(&snapshots->pace, count_on_the_way(snapshots, 0),
												view->is_behind, now);
	if (request->most_rows > 0)
		snapshots->awaited = chunk_create(snapshots->job, snapshots->table);
	else if (snapshots->wants_rows || !request->delivered_chunk)
	{
		if (!snapshots->wants_rows && count_on_the_way(snapshots, now - HELD_US) == 0)
			stop(snapshots);
		return;
	}
	snapshot_link_ask(snapshots->link, request);
	*request = (SnapshotRequest){0};
}

bool
snapshots_tend(Snapshots *snapshots, const SnapshotView *view, Instant now)
{
	retire_delivered(snapshots, view);
	if (snapshots->state == SNAPSHOTS_IDLE)
		return count_on_the_way(snapshots, now - HELD_US) == 0 &&
			   is_time_to_look(snapshots, view, now) && look_for_job(snapshots, now);

	if (snapshots->state == SNAPSHOTS_CATCHING_UP && view->received >= snapshots->catch_up_to &&
		catalog_writer_settled() >= snapshots->forgotten_by)
		start_worker(snapshots);
	if (snapshots->state == SNAPSHOTS_READING && worker_claim_wish_for_worker())
	{
		stop(snapshots);
		snapshots->look_at = now + GIVE_WAY_US;
	}
	if (snapshots->state == SNAPSHOTS_READING)
		take_answer(snapshots);
	if (snapshots->state == SNAPSHOTS_READING && is_time_to_look(snapshots, view, now))
		give_way_if_due(snapshots, now);
	if (snapshots->state == SNAPSHOTS_READING && !snapshots->awaited &&
		!snapshot_link_is_asking(snapshots->link))
		ask(snapshots, view, now);
	return false;
}

Instant
snapshots_due(const Snapshots *snapshots)
{
	Instant due =
		snapshots->state == SNAPSHOTS_READING ? snapshots->pace.ask_at : snapshots->look_at;

	return due > clock_now() ? due : INSTANT_NEVER;
}

static bool
awaits_chunk_of(const Snapshots *snapshots, Oid table)
{
	return snapshots->awaited && snapshots->table == table;
}

void
snapshots_note_change(Snapshots *snapshots, const Captured *captured, const CapturedChange *change)
{
	if (awaits_chunk_of(snapshots, captured->table->table.oid))
		chunk_note_change(snapshots->awaited, captured, change);
}

void
snapshots_note_upset(Snapshots *snapshots, Oid table)
{
	if (snapshots->state == SNAPSHOTS_READING &&
		(!OidIsValid(table) || awaits_chunk_of(snapshots, table)))
		stop(snapshots);
	if (snapshots->state == SNAPSHOTS_IDLE)
		snapshots->look_at = Min(snapshots->look_at, clock_now() + WORKER_EXIT_US);
}

Chunk *
snapshots_find_chunk(Snapshots *snapshots, uint64 xid)
{
	ListCell *cell;

	foreach(cell, snapshots->sent)
		if (((Chunk *) lfirst(cell))->xid == xid)
			return lfirst(cell);

	/* The worker commits only when the last of the rows is in the queue. */
	if (snapshots->awaited && !snapshots->awaited->xid)
		take_answer(snapshots);
	return snapshots->awaited && snapshots->awaited->xid == xid ? snapshots->awaited : NULL;
}

void
snapshots_note_sent(Snapshots *snapshots, Chunk *chunk)
{
	MemoryContext caller;

	if (chunk != snapshots->awaited)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	snapshots->sent = lappend(snapshots->sent, chunk);
	MemoryContextSwitchTo(caller);
	chunk->sent_at = clock_now();
	snapshots->awaited = NULL;
	snapshots->wants_rows &= !chunk->is_last;
	if (chunk->row_count > 0)
		snapshots->pace.row_bytes = chunk->record_bytes / chunk->row_count + 1;
}

void
snapshots_note_lost(Snapshots *snapshots)
{
	snapshots->forgotten_by = catalog_writer_added();
	snapshots->has_none_reopened = false;
	if (snapshots->state == SNAPSHOTS_READING)
		stop(snapshots);
}
