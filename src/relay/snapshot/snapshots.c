/*
 * The relay's side of snapshots: chooses the job, starts and stops its worker, and paces the
 * chunks. Nothing here waits for the worker or for a session's lock.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/memutils.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/snapshot/snapshots.h"
#include "server/compat.h"
#include "server/sql.h"
#include "store/snapshot_jobs.h"
#include "worker/worker.h"

/*
 * A session nudges the relay when it commits a job. Looking now and then finds the others: a job
 * that came by COMMIT PREPARED, and one whose rest after an error is over.
 */
#define LOOK_US SECONDS(1)
#define TELL_US MILLISECONDS(250)
#define WORKER_EXIT_US MILLISECONDS(10)

/* How long a background worker that was freed for another database's relay is left to it. */
#define GIVE_WAY_US SECONDS(5)

/* A job whose chunk is not delivered in this time, as for a missing topic, lets others pass. */
#define HELD_US SECONDS(3)

/*
 * Alone, a snapshot runs as fast as Kafka takes it. But an outbox's event that comes just after a
 * chunk waits for the chunk to be sent. So for SHARING_US after such an event, chunks are small, go
 * one at a time, and leave a pause.
 */
#define FIRST_ROWS 100
#define MOST_ROWS 2000
#define RECORD_BYTES (768 * 1024)
#define FIRST_ON_THE_WAY 3 /* chunks, until Kafka has taken one; the topic may be missing */
#define MOST_ON_THE_WAY 5
#define SHARING_US SECONDS(1)
#define SHARING_RECORD_BYTES (96 * 1024)
#define SHARING_INTERVAL_US MILLISECONDS(10)

/* A job lets others pass for HELD_US after this many of its chunks in a row were spoilt. */
#define MOST_SPOILT 3

/* If the worker has committed the awaited chunk's mark, the chunk is given up at that mark. */
static void
stop(Snapshots *snapshots)
{
	if (snapshots->link)
		worker_link_close(snapshots->link);
	if (snapshots->awaited)
		chunk_free(snapshots->awaited);
	snapshots->link = NULL;
	snapshots->awaited = NULL;
	snapshots->state = SNAPSHOTS_IDLE;
	snapshots->look_at = clock_now() + WORKER_EXIT_US;
}

/*
 * Frees the chunks that Kafka has. The present job's progress counts them only in their order,
 * since it stands for all chunks up to one.
 *
 * A chunk's rows are freed sooner, once the stream cannot bring its mark again: a new stream starts
 * where the last one had come to, or with exactly_once at what Kafka has committed.
 */
static void
retire_delivered(Snapshots *snapshots, const SnapshotFacts *relay)
{
	bool is_in_turn = true;
	ListCell *cell;

	foreach(cell, snapshots->sent)
	{
		Chunk *chunk = lfirst(cell);
		bool is_delivered = chunk->unsettled == 0 && chunk->commit_lsn < relay->committed;

		Assert(chunk->unsettled >= 0);
		if (chunk->commit_lsn < Min(relay->received, relay->committed))
			chunk_free_rows(chunk);
		if (chunk->job == snapshots->job)
		{
			is_in_turn &= is_delivered;
			if (!is_in_turn)
				continue;
			snapshots->request.delivered_chunk = chunk->xid;
			snapshots->request.delivered_rows += chunk->rows_sent;
			snapshots->pace.most_on_the_way = MOST_ON_THE_WAY;
		}
		else if (!is_delivered)
			continue;
		snapshots->sent = foreach_delete_current(snapshots->sent, cell);
		chunk_free(chunk);
	}
}

/* Counts the present job's undelivered chunks that were sent at `since` or later. */
static int
count_on_the_way(const Snapshots *snapshots, Instant since)
{
	int count = 0;

	foreach_ptr(const Chunk, chunk, snapshots->sent)
		count += chunk->job == snapshots->job && chunk->sent_at >= since;
	return count;
}

static bool
is_resting(const Snapshots *snapshots, Instant now)
{
	return snapshots->spoilt_chunks >= MOST_SPOILT && now - snapshots->spoilt_at < HELD_US;
}

/*
 * Passes over jobs that have undelivered chunks, since a new worker would take those for delivered.
 * The job that is being read stays in turn until one of its chunks is held up. Needs a transaction.
 */
static bool
find_next_job(Snapshots *snapshots, SnapshotJob *job, Instant now)
{
	/* Until the catalog writer has deleted a lost chunk's row, its job still looks finished. */
	bool is_settled = catalog_writer_settled() >= snapshots->forgotten_by;
	bool may_be_reopened = !snapshots->has_none_reopened;
	bool found;
	StringInfoData held;

	initStringInfo(&held);
	foreach_ptr(const Chunk, chunk, snapshots->sent)
		if (chunk->job != snapshots->job || snapshots->state != SNAPSHOTS_READING ||
			chunk->sent_at < now - HELD_US)
			appendStringInfo(&held, "%s" INT64_FORMAT, held.len ? "," : "", chunk->job);
	if (is_resting(snapshots, now))
		appendStringInfo(&held, "%s" INT64_FORMAT, held.len ? "," : "", snapshots->spoilt_job);
	found = snapshot_jobs_next(job, psprintf("{%s}", held.data), &may_be_reopened);
	snapshots->has_none_reopened = is_settled && !may_be_reopened;
	return found;
}

static bool
is_time_to_look(Snapshots *snapshots, const SnapshotFacts *relay, Instant now)
{
	if (snapshots->nudges != worker_control()->nudges)
		snapshots->look_at = now;
	snapshots->nudges = worker_control()->nudges;
	if (!relay->has_captures || now < snapshots->look_at)
		return false;
	snapshots->look_at = now + LOOK_US;
	return true;
}

static void
note_lack_of_worker(Snapshots *snapshots, bool lacks)
{
	if (lacks && !snapshots->lacks_worker)
		PROBLEM_WARN(NO_SNAPSHOT_WORKER);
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
	if (job.id != snapshots->job)
		snapshots->moved_at = now;
	snapshots->job = job.id;
	snapshots->table = job.source;

	/* No worker is left to write a chunk's mark, so all of those lie before this one. */
	snapshots->catch_up_to = UPSTREAM_ASK(snapshots->upstream, write_mark);
	snapshots->state = SNAPSHOTS_CATCHING_UP;
	return true;
}

static void
start_worker(Snapshots *snapshots)
{
	WorkerLink *link =
		worker_link_create(sizeof(SnapshotExchange), SNAPSHOT_REQUESTS_SIZE, SNAPSHOT_ANSWERS_SIZE);

	Assert(!snapshots->link && !snapshots->awaited);
	*(SnapshotExchange *) link->shared = (SnapshotExchange){snapshots->job};
	if (worker_link_start(link, "snapshot"))
		snapshots->link = link;
	else
		worker_link_close(link);
	note_lack_of_worker(snapshots, !snapshots->link);
	snapshots->state = snapshots->link ? SNAPSHOTS_READING : SNAPSHOTS_IDLE;
	snapshots->wants_rows = true;
	snapshots->request = (SnapshotRequest){0};
	snapshots->pace.row_bytes = 0;
	snapshots->pace.most_on_the_way = FIRST_ON_THE_WAY;
}

static void
take_answer(Snapshots *snapshots)
{
	Bytes message;
	shm_mq_result result = worker_link_receive(snapshots->link, &message);

	if (result == SHM_MQ_WOULD_BLOCK)
		return;
	snapshots->link->is_asking = false;
	if (result == SHM_MQ_DETACHED)
	{
		/* A worker that was killed has not made its job rest, so do not start the next at once. */
		stop(snapshots);
		snapshots->look_at = clock_now() + LOOK_US / 4;
	}
	else if (message.length > 0)
		chunk_take_rows(snapshots->awaited, message);
	else if (snapshots->awaited)
		stop(snapshots); /* the job was finished or cancelled */
}

/*
 * Asks for no more rows once it is another job's turn, and stops at once if the job is cancelled.
 */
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

/* The most rows to ask for now, or 0. */
static int
pace_rows(SnapshotPace *pace, int chunks_on_the_way, Instant now)
{
	bool sharing;

	if (pace->saw_outbox)
		pace->outbox_at = now;
	pace->saw_outbox = false;
	sharing = pace->outbox_at && now - pace->outbox_at < SHARING_US;
	pace->ask_at = pace->asked_at + (sharing ? SHARING_INTERVAL_US : 0);
	if (now < pace->ask_at || chunks_on_the_way >= (sharing ? 1 : pace->most_on_the_way))
		return 0;
	pace->asked_at = now;
	if (pace->row_bytes == 0)
		return FIRST_ROWS;
	return (int) Min((sharing ? SHARING_RECORD_BYTES : RECORD_BYTES) / pace->row_bytes + 1,
					 MOST_ROWS);
}

/*
 * Step 1, if the pace allows it. A job that wants no more rows keeps its worker until that has
 * noted the delivery of the last chunks. It does not wait for room in the buffer, which a busy
 * stream would never leave; the pace bounds what the chunks add.
 */
static void
ask(Snapshots *snapshots, Instant now)
{
	SnapshotRequest *request = &snapshots->request;

	Assert(!snapshots->awaited && !snapshots->link->is_asking);
	if (snapshots->wants_rows)
		request->most_rows = pace_rows(&snapshots->pace, count_on_the_way(snapshots, 0), now);
	snapshots->asked_lsn = UPSTREAM_ASK(snapshots->upstream, wal_end);
	if (request->most_rows > 0)
		snapshots->awaited = chunk_create(snapshots->job, snapshots->table);
	else if (snapshots->wants_rows || !request->delivered_chunk)
	{
		if (!snapshots->wants_rows && count_on_the_way(snapshots, now - HELD_US) == 0)
			stop(snapshots);
		return;
	}

	/* The queue is empty, so the request fits. If the worker is gone, take_answer() finds that. */
	snapshots->link->is_asking = true;
	(void) worker_link_send(snapshots->link, (Bytes){(const char *) request, sizeof(*request)});
	*request = (SnapshotRequest){0};
}

/* Why the present job has not advanced for some seconds, or "". */
static const char *
describe_wait(const Snapshots *snapshots, const SnapshotFacts *relay, Instant now)
{
	XLogRecPtr needed =
		snapshots->state == SNAPSHOTS_CATCHING_UP ? snapshots->catch_up_to : snapshots->asked_lsn;

	if (snapshots->spoilt_job == snapshots->job && snapshots->spoilt_chunks >= MOST_SPOILT)
		return "the table changes too much while each chunk of it is read";
	if (now - snapshots->moved_at < HELD_US)
		return "";
	if (snapshots->awaited && !snapshots->awaited->xid)
		return "its query is slow, or a commit that it must see waits for a synchronous standby";
	if (snapshots->awaited || snapshots->state == SNAPSHOTS_CATCHING_UP)
		return psprintf("the relay has yet to read " UINT64_FORMAT " kB of WAL that come before "
						"its next rows; see pglsn_kafka.stats",
						(needed - Min(needed, relay->received)) / 1024 + 1);
	return count_on_the_way(snapshots, 0) > 0
			   ? "Kafka has not taken its last rows; see pglsn_kafka.topic_stats"
			   : "";
}

static void
tell_wait(Snapshots *snapshots, const SnapshotFacts *relay, Instant now)
{
	const char *words;
	SnapshotWait *wait;

	if (now - snapshots->told_at < TELL_US)
		return;
	snapshots->told_at = now;
	words = describe_wait(snapshots, relay, now);
	if (!words[0] && !worker_control()->snapshot_wait.words[0])
		return;
	wait = &worker_lock_control()->snapshot_wait;
	wait->job = snapshots->job;
	strlcpy(wait->words, words, sizeof(wait->words));
	shared_unlock();
}

bool
snapshots_tend(Snapshots *snapshots, const SnapshotFacts *relay, Instant now)
{
	Assert((snapshots->state == SNAPSHOTS_READING) == (snapshots->link != NULL));
	Assert(snapshots->link || !snapshots->awaited);
	retire_delivered(snapshots, relay);
	tell_wait(snapshots, relay, now);
	if (snapshots->state == SNAPSHOTS_IDLE)
		return count_on_the_way(snapshots, now - HELD_US) == 0 &&
			   is_time_to_look(snapshots, relay, now) && look_for_job(snapshots, now);

	if (snapshots->state == SNAPSHOTS_CATCHING_UP && relay->received >= snapshots->catch_up_to &&
		catalog_writer_settled() >= snapshots->forgotten_by)
		start_worker(snapshots);
	if (snapshots->state == SNAPSHOTS_READING && worker_claim_wish_for_worker())
	{
		stop(snapshots);
		snapshots->look_at = now + GIVE_WAY_US;
	}
	if (snapshots->state == SNAPSHOTS_READING)
		take_answer(snapshots);
	if (snapshots->state == SNAPSHOTS_READING && is_time_to_look(snapshots, relay, now))
		give_way_if_due(snapshots, now);
	if (snapshots->state == SNAPSHOTS_READING && !snapshots->awaited && !snapshots->link->is_asking)
		ask(snapshots, now);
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
snapshots_note_change(Snapshots *snapshots, const Captured *captured, const CapturedChange *change,
					  XLogRecPtr commit_lsn)
{
	if (awaits_chunk_of(snapshots, captured->table->table.oid) &&
		commit_lsn >= snapshots->asked_lsn)
		chunk_note_change(snapshots->awaited, captured, change);
}

void
snapshots_invalidate(Snapshots *snapshots, Oid table)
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
	foreach_ptr(Chunk, chunk, snapshots->sent)
		if (chunk->xid == xid)
			return chunk->row_context ? chunk : NULL;

	/* The worker commits a mark only after its rows are in the queue, so one look is enough. */
	if (snapshots->awaited && !snapshots->awaited->xid)
		take_answer(snapshots);
	return snapshots->awaited && snapshots->awaited->xid == xid ? snapshots->awaited : NULL;
}

void
snapshots_note_sending(Snapshots *snapshots, Chunk *chunk)
{
	MemoryContext caller;

	if (chunk != snapshots->awaited)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	snapshots->sent = lappend(snapshots->sent, chunk);
	MemoryContextSwitchTo(caller);
	snapshots->moved_at = chunk->sent_at = clock_now();
	if (chunk->job == snapshots->spoilt_job)
		snapshots->spoilt_chunks = 0;
	snapshots->awaited = NULL;
	snapshots->wants_rows &= !chunk->is_last;

	/* A first chunk has yet to give the pace. */
	if (snapshots->wants_rows && snapshots->pace.row_bytes > 0)
		ask(snapshots, chunk->sent_at);
}

void
snapshots_note_sent(Snapshots *snapshots, const Chunk *chunk)
{
	if (chunk->job == snapshots->job && chunk->row_count > 0)
		snapshots->pace.row_bytes = chunk->record_bytes / chunk->row_count + 1;
}

void
snapshots_note_lost(Snapshots *snapshots, const Chunk *spoilt)
{
	if (spoilt)
	{
		snapshots->spoilt_chunks =
			spoilt->job == snapshots->spoilt_job ? snapshots->spoilt_chunks + 1 : 1;
		snapshots->spoilt_job = spoilt->job;
		snapshots->spoilt_at = clock_now();
	}
	snapshots->forgotten_by = catalog_writer_added();
	snapshots->has_none_reopened = false;
	if (snapshots->state == SNAPSHOTS_READING)
		stop(snapshots);
}
