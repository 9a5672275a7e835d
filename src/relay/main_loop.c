/*
 * Each turn reads a bounded amount into the buffer, adds long values, hands what is ready to the
 * sender, takes the sender's answers, and then looks after the position, the snapshots and the
 * upstream. No step waits for another process, and the only sleep is at the end of the turn.
 *
 * Three positions follow one another, and the invariant is their order:
 *
 *   the slot's confirmed position  <=  the position file  <=  delivery.safe
 *
 * All that commits before delivery.safe is in Kafka or is a stored dead letter. About once a second
 * that LSN is written to the file, and only then confirmed to the slot. For example:
 *
 *                                         slot   file   safe
 *   a commit that ends at 0/50 is read    0/10   0/10   0/10   a crash sends its event again
 *   Kafka acknowledges the event          0/10   0/10   0/50   likewise, unless with exactly_once
 *   save_position()                       0/10   0/50   0/50   the next relay starts at 0/50
 *   stream_confirm()                      0/50   0/50   0/50   the server may remove the WAL
 *
 * So a slot that is ever found beyond the file was moved by somebody else, and that is a gap.
 *
 * What the next relay sends again depends on how this one ends:
 *
 *   at_least_once, killed   every event after last_event in the position file, which is about a
 *                           second old; relay/read/stream_events.c passes over the earlier ones
 *   at_least_once, exits    only what was not settled, since save_position_at_exit() writes the
 *                           file and its appendix (relay/deliver/settled.h)
 *   exactly_once            the commits after the position in Kafka (relay/deliver/fencing.h). A
 *                           Kafka transaction that was left open is aborted, so a read_committed
 *                           consumer sees each record once
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/memutils.h"

#include "common/heap.h"
#include "relay/capture_review.h"
#include "relay/deliver/catalog_writer.h"
#include "relay/deliver/skipping.h"
#include "relay/deliver/tally.h"
#include "relay/health.h"
#include "relay/main_loop.h"
#include "relay/read/failed_read.h"
#include "relay/read/queue_reader.h"
#include "retention/review.h"
#include "worker/report.h"
#include "worker/worker.h"

#define CONFIRM_US SECONDS(1)
#define IDLE_WAIT_MS 250
#define BUSY_WAIT_MS 20

/*
 * With a backlog, throughput counts and latency does not. The relay then naps instead of having the
 * walsender wake it for each message, for less time than the socket takes to fill, and lets events
 * gather so that the sender is woken rarely and Kafka gets few large requests. A walsender
 * brings rows at a third of the decoder's rate or less, so its events gather for longer.
 */
#define NAP_US 400
#define GATHER_US 1000
#define WALSENDER_GATHER_US 10000

/*
 * Commits on tables that are not relayed bring messages too: chatter. While those come less than
 * CHATTER_US apart, the relay naps between reads, and is not woken for each.
 */
#define CHATTER_US 3000
#define CHATTER_NAP_MS 1

/* On the way out: for how long to deliver in all, and with nothing coming back. */
#define SHUTDOWN_US SECONDS(2)
#define RESTART_US SECONDS(10)
#define SILENCE_US SECONDS(1)

/* In a wait set: the latch, the postmaster, the sender and the stream. */
#define MOST_EVENTS 4
#define SENDER_EVENT 2

typedef struct Loop
{
	Start start;
	Upstream *upstream;
	Settled settled;
	EventBuffer buffer;
	StreamReader reader;
	Rereads rereads;
	QueueReader queue;
	Delivery delivery;
	Skipping skipping;
	Snapshots snapshots;
	Health health;
	WaitEventSet *wait_sets[2]; /* without and with the stream */
	uint64 socket_changes;		/* as of the making of those */
	HeapTrim trim;
	MemoryContext turn;
	XLogRecPtr deliver_first;  /* see relay/read/failed_read.h */
	long upstream_patience_ms; /* or 0 */
	Instant confirmed_at;
	Instant forwarded_at;
	Instant chatter_at;
	bool drained;
} Loop;

/*
 * With exactly_once the position in Kafka says which events are sent, so the file keeps the
 * last_event that it had.
 */
static void
save_position(Loop *loop)
{
	PositionFile *file = &loop->start.file;
	XLogRecPtr safe = Max(loop->delivery.safe, file->delivered);
	EventId last =
		loop->delivery.exactly_once ? file->last_event : loop->buffer.ledger.done.last_event;

	if (safe == file->delivered && event_id_compare(&last, &file->last_event) == 0 &&
		loop->upstream->last_commit.lsn == file->last_commit.lsn)
		return;
	file->last_commit = loop->upstream->last_commit;
	file->delivered = safe;
	file->last_event = last;
	position_file_write(file);
}

static void
confirm(Loop *loop, Instant now)
{
	UPSTREAM_DO(loop->upstream, refuse_to_be_standby, stream_channel(loop->reader.stream));
	save_position(loop);
	Assert(loop->start.file.delivered >= loop->delivery.safe);

	/*
	 * If the stream is known to end at a gap further on, the slot is not moved. Otherwise flush()
	 * could return true, though the rows in the gap will never be sent.
	 */
	stream_confirm(loop->reader.stream,
				   UPSTREAM_ASK(loop->upstream, ends_ahead, loop->start.file.delivered)
					   ? InvalidXLogRecPtr
					   : loop->start.file.delivered);
	loop->confirmed_at = now;
}

static void
publish(const Loop *loop)
{
	TimestampTz provisional = loop->delivery.kafka_txn.oldest_commit;
	const Event *oldest = buffer_oldest(&loop->buffer);

	tally_progress(&loop->buffer, loop->reader.received, loop->start.file.delivered,
				   provisional ? provisional
				   : oldest	   ? oldest->commit_time
							   : 0);
}

static void
start_reading(Loop *loop)
{
	const PositionFile *file = &loop->start.file;

	rereads_forget(&loop->rereads);
	buffer_reset(&loop->buffer, file->delivered, file->last_event);
	loop->settled.next = 0;
	stream_reader_open(&loop->reader, &loop->start, &loop->buffer, &loop->settled, &loop->snapshots,
					   &loop->rereads);
	queue_reader_open(&loop->queue, &loop->buffer, loop->delivery.exactly_once,
					  loop->delivery.fencing.queued, !loop->upstream->brings_host_commits);
}

/*
 * With exactly_once, a record that Kafka rejects aborts the whole Kafka transaction, so the stream
 * is read again from the position. The rejected events' dead letters must be stored first: the
 * second reading passes over an event if it finds a dead letter with that id.
 */
static void
rewind_stream(Loop *loop, Instant now)
{
	if (loop->delivery.state != DELIVERY_REWINDING || !catalog_writer_is_idle() ||
		loop->delivery.skips_unanswered > 0)
		return;
	confirm(loop, now);
	stream_reader_close(&loop->reader);
	delivery_start_over(&loop->delivery, &loop->start);
	catalog_writer_forget_letters();
	start_reading(loop);
}

/*
 * The commit of the event that follows the ready ones, or invalid. With exactly_once a Kafka
 * transaction must not end within that commit. If its long value keeps it waiting, the sender
 * aborts what it has of the commit, rather than let that time out.
 */
static XLogRecPtr
find_open_commit(const Loop *loop, Progress *progress, Instant now)
{
	const Event *held = rereads_first_held(&loop->rereads);

	if (!held)
		return Max(loop->queue.events.commit_lsn, loop->reader.events.commit_lsn);
	progress->held = !loop->buffer.ready.head &&
					 rereads_obstacle(&loop->rereads, held->stored->topic, now) != NULL;
	return held->entry.id.commit_lsn;
}

/* For skip_topic(): no event before this is still to be read or to leave the one lane. */
static XLogRecPtr
find_ready_end(const Loop *loop)
{
	const Event *held = rereads_first_held(&loop->rereads);

	if (queue_reader_may_have_more(&loop->queue))
		return InvalidXLogRecPtr;
	return held ? Min(held->entry.id.commit_lsn, loop->reader.received) : loop->reader.received;
}

/* The part of a turn that deals with the sender and the dead letters. */
static void
deliver(Loop *loop, Instant now, bool forwarding, Progress progress)
{
	Delivery *delivery = &loop->delivery;
	XLogRecPtr received = find_ready_end(loop);
	XLogRecPtr open_commit;

	delivery_listen(delivery, now);
	if (skipping_work(&loop->skipping, delivery, received, now))
	{
		health_check(&loop->health, delivery, now, true);
		skipping_answer(&loop->skipping, delivery, received, now);
	}
	catalog_writer_work(&loop->buffer, now);
	open_commit = find_open_commit(loop, &progress, now);
	delivery_send(delivery, forwarding, open_commit, progress);
	if (forwarding)
		loop->forwarded_at = now;
}

static long
wait_time(const Loop *loop)
{
	const Delivery *delivery = &loop->delivery;

	if (catalog_writer_is_due(clock_now()))
		return 0;
	return catalog_writer_is_idle() && !loop->skipping.topic_ticket && !loop->queue.taken &&
				   (delivery->state == DELIVERY_OFF ||
					(delivery->state == DELIVERY_SENDING && delivery->link.state == LINK_OPEN &&
					 !buffer_oldest(&loop->buffer) && report_entry->status.state != RELAY_STARTING))
			   ? IDLE_WAIT_MS
			   : BUSY_WAIT_MS;
}

/* Whether messages keep coming and bring no event; see CHATTER_US. */
static bool
is_chatter(Loop *loop, Instant now)
{
	bool frequent = now - loop->chatter_at < CHATTER_US;

	if (buffer_oldest(&loop->buffer))
		return false;
	loop->chatter_at = now;
	return frequent;
}

static bool
can_read(const Loop *loop)
{
	return buffer_has_room(&loop->buffer) && rereads_have_room(&loop->rereads) &&
		   loop->delivery.state != DELIVERY_REWINDING;
}

static bool
is_delivering_first(const Loop *loop)
{
	return loop->deliver_first && loop->reader.received >= loop->deliver_first;
}

/* A transaction that has begun is read to its end, whatever else waits. */
static bool
can_read_stream(const Loop *loop)
{
	return can_read(loop) && (loop->reader.events.commit_lsn ||
							  (loop->queue.state == QUEUE_IDLE && !is_delivering_first(loop)));
}

/* From the stream, or else from the queue. Returns how many changes or events. */
static int
read_some(Loop *loop, bool *more)
{
	loop->reader.stops_at_commit = loop->queue.state != QUEUE_IDLE;
	if (loop->deliver_first && loop->delivery.safe >= loop->deliver_first)
	{
		loop->deliver_first = InvalidXLogRecPtr;
		confirm(loop, clock_now());
	}
	loop->reader.stops_at = loop->deliver_first;
	if (can_read_stream(loop))
		return failed_read_try(&loop->reader, loop->delivery.safe, more);
	return can_read(loop) && loop->queue.state == QUEUE_READING
			   ? queue_reader_read(&loop->queue, more)
			   : 0;
}

static void
tend_sources(Loop *loop, Instant now)
{
	StreamStanding standing;

	queue_reader_tend(&loop->queue, !loop->reader.events.commit_lsn,
					  delivery_is_quiet(&loop->delivery), now);
	stream_reader_review_channel(&loop->reader, now);
	standing = (StreamStanding){.channel = stream_channel(loop->reader.stream),
								.delivered = loop->start.file.delivered,
								.is_reading = can_read_stream(loop),
								.may_fail = loop->deliver_first != InvalidXLogRecPtr};
	loop->upstream_patience_ms = UPSTREAM_ASK(loop->upstream, watch, &standing, now);
}

static long
sleep_time(const Loop *loop)
{
	long time =
		Min(wait_time(loop),
			clock_ms_until(Min(snapshots_due(&loop->snapshots), rereads_due(&loop->rereads))));

	return loop->upstream_patience_ms ? Min(time, loop->upstream_patience_ms) : time;
}

static void
look_after_position(Loop *loop, Instant now)
{
	XLogRecPtr wanted = worker_control()->flush_lsn;
	bool is_due = now - loop->confirmed_at >= CONFIRM_US ||
				  (wanted > loop->start.file.delivered && loop->delivery.safe >= wanted);

	health_check(&loop->health, &loop->delivery, now, is_due);
	if (is_due)
		confirm(loop, now);
	publish(loop);
}

static void
tend_snapshots(Loop *loop, Instant now)
{
	const Delivery *delivery = &loop->delivery;
	SnapshotFacts facts = {loop->reader.has_captures, loop->reader.received,
						   delivery->exactly_once ? delivery->safe : PG_UINT64_MAX};

	if (snapshots_tend(&loop->snapshots, &facts, now))
		confirm(loop, now);
}

static WaitEventSet *
make_wait_set(pgsocket sender, pgsocket stream)
{
	WaitEventSet *set = compat_wait_event_set(MOST_EVENTS);

	AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	if (sender != PGINVALID_SOCKET)
		AddWaitEventToSet(set, WL_SOCKET_READABLE, sender, NULL, NULL);
	if (stream != PGINVALID_SOCKET)
		AddWaitEventToSet(set, WL_SOCKET_READABLE, stream, NULL, NULL);
	return set;
}

/* Sleeps on the latch, on the sender's socket, and if `reading` on the stream's socket too. */
static void
sleep_on_sockets(Loop *loop, bool reading, long timeout_ms)
{
	const SenderLink *link = &loop->delivery.link;
	const StreamReader *reader = &loop->reader;
	uint64 socket_changes = link->socket_changes + reader->streams_opened;
	pgsocket sender = link->process.socket;
	WaitEvent events[MOST_EVENTS];
	int count;

	for (int i = 0; i < 2 && loop->socket_changes != socket_changes; i++)
	{
		if (loop->wait_sets[i])
			FreeWaitEventSet(loop->wait_sets[i]);
		loop->wait_sets[i] =
			make_wait_set(sender, i ? stream_channel(reader->stream)->socket : PGINVALID_SOCKET);
	}
	loop->socket_changes = socket_changes;
	if (sender != PGINVALID_SOCKET)
		ModifyWaitEvent(loop->wait_sets[reading], SENDER_EVENT,
						WL_SOCKET_READABLE |
							(byte_queue_length(&link->out) > 0 ? WL_SOCKET_WRITEABLE : 0),
						NULL);
	count = WaitEventSetWait(loop->wait_sets[reading], timeout_ms, events, MOST_EVENTS,
							 PG_WAIT_EXTENSION);
	for (int i = 0; i < count; i++)
		if (events[i].events & WL_LATCH_SET)
			ResetLatch(MyLatch);
}

static void
take_turn(Loop *loop)
{
	StreamReader *reader = &loop->reader;
	bool more = false, heard = read_some(loop, &more) > 0;
	bool behind = stream_reader_is_behind(reader);
	bool could_read = can_read_stream(loop);
	bool gathering = heard && behind && could_read;
	int gather_us = stream_channel(reader->stream)->is_walsender ? WALSENDER_GATHER_US : GATHER_US;
	Instant now = clock_now();
	bool chatter = heard && is_chatter(loop, now);

	rereads_work(&loop->rereads, now);
	deliver(loop, now, !gathering || now - loop->forwarded_at >= gather_us,
			(Progress){.backlog = behind || rereads_due(&loop->rereads) == 0});
	rewind_stream(loop, now);
	buffer_note_time(&loop->buffer, now);
	look_after_position(loop, now);
	tend_snapshots(loop, now);
	tend_sources(loop, now);
	if (!heard && !buffer_oldest(&loop->buffer))
		stream_reader_shed_memory(reader, now);
	if (!heard && !(behind && buffer_oldest(&loop->buffer)) &&
		heap_trim_is_due(&loop->trim, loop->buffer.settled, now))
	{
		buffer_shed_memory(&loop->buffer);
		heap_trim();
	}
	MemoryContextReset(loop->turn);

	/*
	 * Do not sleep if there may be more to read. If the buffer has only just got room, the channel
	 * may hold messages that it has already taken from its socket, which would wake nobody.
	 */
	if (can_read_stream(loop) ? more || !could_read
							  : can_read(loop) && loop->queue.state == QUEUE_READING)
		return;
	if (gathering && rereads_due(&loop->rereads) > now)
		pg_usleep(NAP_US);
	else if (!delivery_can_forward(&loop->delivery))
		sleep_on_sockets(loop, can_read_stream(loop) && !chatter,
						 chatter ? CHATTER_NAP_MS : sleep_time(loop));
}

static bool
is_drained(const Delivery *delivery)
{
	if (delivery->exactly_once)
		return delivery->kafka_txn.stopped || delivery->state != DELIVERY_SENDING;
	return delivery->unanswered == 0 && catalog_writer_is_idle();
}

/* Waits a little for the events on their way, so that the next relay need not send them again. */
static void
drain(Loop *loop)
{
	Instant began = clock_now();
	Instant heard_at = began;
	uint64 settled = loop->buffer.settled;

	for (Instant now = began; now - heard_at < SILENCE_US &&
							  now - began < (ShutdownRequestPending ? SHUTDOWN_US : RESTART_US);
		 now = clock_now())
	{
		deliver(loop, now, false, (Progress){.stopping = true});
		if (is_drained(&loop->delivery))
			break;
		if (settled != loop->buffer.settled)
			heard_at = now;
		settled = loop->buffer.settled;
		MemoryContextReset(loop->turn);
		sleep_on_sockets(loop, false, BUSY_WAIT_MS);
		CHECK_FOR_INTERRUPTS();
	}
	loop->drained = true;
}

/*
 * Runs at every exit. After an error the reader or the catalog writer may be halfway through a
 * step, so this uses neither. It only takes the sender's acknowledgements, which move the position.
 */
static void
save_position_at_exit(int code, Datum argument)
{
	Loop *loop = (Loop *) DatumGetPointer(argument);
	Instant began = clock_now();

	if (!PostmasterIsAlive())
		return;
	LWLockReleaseAll();
	while (delivery_listen_at_exit(&loop->delivery) && !loop->drained &&
		   clock_now() - began < SILENCE_US)
		pg_usleep(1000);
	delivery_close(&loop->delivery);
	save_position(loop);
	publish(loop);
	if (!loop->delivery.exactly_once)
		settled_save(&loop->settled, &loop->buffer.ledger, &loop->start.file);
}

void
main_loop_run(const Start *start)
{
	Loop *loop = palloc0(sizeof(Loop));

	loop->start = *start;
	loop->health.upstream = loop->snapshots.upstream = loop->upstream = start->upstream;
	loop->health.rereads = &loop->rereads;
	loop->deliver_first = failed_read_take_stop();
	settled_load(&loop->settled, &start->file);
	buffer_open(&loop->buffer, (size_t) settings_relay.max_buffer_kb * 1024);
	delivery_open(&loop->delivery, &loop->buffer, &loop->start);
	rereads_open(&loop->rereads, loop->upstream, &loop->buffer, loop->delivery.exactly_once);
	UPSTREAM_DO(loop->upstream, trust);
	loop->turn =
		AllocSetContextCreate(CurrentMemoryContext, "turn", 64 * 1024, 64 * 1024, 1024 * 1024);
	MemoryContextSwitchTo(loop->turn);
	start_reading(loop);
	before_shmem_exit(save_position_at_exit, PointerGetDatum(loop));
	while (!worker_must_stop())
	{
		UPSTREAM_DO(loop->upstream, refuse_to_be_standby, stream_channel(loop->reader.stream));
		tally_count_letters();
		retention_review_refresh();
		capture_review_tend(loop->upstream, loop->reader.has_captures, clock_now());
		take_turn(loop);
	}
	drain(loop);
	queue_reader_close(&loop->queue, delivery_is_quiet(&loop->delivery));
	confirm(loop, clock_now());
	UPSTREAM_DO(loop->upstream, await_confirmation, loop->start.file.delivered);
	stream_reader_close(&loop->reader);
}
