#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "relay/fencing.h"
#include "sender/dispatcher.h"
#include "relay/health.h"
#include "relay/stream_reader.h"
#include "relay/catalog_writer.h"
#include "relay/letter_count.h"
#include "relay/main_loop.h"
#include "relay/report.h"
#include "relay/timestamps.h"
#include "sender/transactions.h"
#include "relay/worker.h"
#include "settings/kafka_options.h"

#define CONFIRM_US USECS_PER_SEC
#define IDLE_WAIT_MS 250
#define BUSY_WAIT_MS 20

/*
 * With a backlog, throughput counts and latency does not. The relay then naps instead of having the
 * walsender wake it for each message, for less time than the socket takes to fill, and lets events
 * gather so that Kafka gets few large requests.
 */
#define NAP_US 150
#define GATHER_US 4000

/* Other tables' commits bring messages too. While they come thick and fast, it reads in rounds. */
#define CHATTER_US 3000
#define CHATTER_NAP_MS 1

/* On the way out: for how long to deliver in all, and with nothing coming back. */
#define SHUTDOWN_US (2 * USECS_PER_SEC)
#define RESTART_US (10 * USECS_PER_SEC)
#define SILENCE_US USECS_PER_SEC

static struct
{
	Start start;
	EventBuffer buffer;
	StreamReader reader;
	bool exactly_once;
	MemoryContext turn;
	XLogRecPtr safe; /* may be confirmed */
	TimestampTz confirmed_at;
	TimestampTz admitted_at;
	TimestampTz chatter_at;
	uint64 skip_ticket; /* of a skip() whose dead letter is not stored yet */
	WaitEventSet *reading_set;
	WaitEventSet *holding_set;
	uint64 reading_set_stream;
	bool wound_down;
} p;

static WaitEventSet *
make_wait_set(pgsocket socket)
{
	WaitEventSet *set = compat_wait_event_set(4);

	AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	AddWaitEventToSet(set, WL_SOCKET_READABLE, producer_descriptor(), NULL, NULL);
	if (socket != PGINVALID_SOCKET)
		AddWaitEventToSet(set, WL_SOCKET_READABLE, socket, NULL, NULL);
	return set;
}

static void
await(bool reading, long timeout_ms)
{
	WaitEvent events[4];
	int count;

	if (reading && p.reading_set_stream != p.reader.streams_opened)
	{
		if (p.reading_set)
			FreeWaitEventSet(p.reading_set);
		p.reading_set = make_wait_set(stream_socket(p.reader.stream));
		p.reading_set_stream = p.reader.streams_opened;
	}
	count = WaitEventSetWait(reading ? p.reading_set : p.holding_set, timeout_ms, events,
							 lengthof(events), PG_WAIT_EXTENSION);
	for (int i = 0; i < count; i++)
		if (events[i].events & WL_LATCH_SET)
			ResetLatch(MyLatch);
		else if (events[i].fd == producer_descriptor())
			producer_clear_descriptor();
}

static void
retire(void)
{
	buffer_retire(&p.buffer);
	if (!p.exactly_once || !transactions_are_open())
		p.safe = ledger_confirmable_lsn(&p.buffer.ledger);
}

static void
save_position(void)
{
	PositionFile *file = &p.start.file;
	EventId last = p.exactly_once ? file->last_event : p.buffer.last_retired;

	if (p.safe == file->delivered && event_id_compare(&last, &file->last_event) == 0)
		return;
	file->delivered = p.safe;
	file->last_event = last;
	position_file_write(file);
}

static void
confirm(TimestampTz now)
{
	worker_refuse_to_be_standby();
	save_position();
	stream_confirm(p.reader.stream, p.start.file.delivered);
	p.confirmed_at = now;
}

static void
publish(void)
{
	bool provisional = p.exactly_once && transactions_are_open();
	const Event *oldest = buffer_oldest(&p.buffer);

	report_progress(&p.buffer, p.reader.received, p.start.file.delivered,
					provisional ? transactions_oldest_commit()
					: oldest	? oldest->commit_time
								: 0,
					!provisional);
}

static void
admit(TimestampTz now)
{
	EventQueue *ready = &p.reader.ready;

	p.admitted_at = now;

	while (ready->head && dispatcher_is_open() &&
		   (!p.exactly_once || transactions_admit(ready->head, now)))
		dispatcher_add(queue_pop(ready));
}

static void
answer_skip(void)
{
	const RelayControl *control = worker_control();
	const Event *blocked = dispatcher_blocked_event();
	EventId id;

	if (p.skip_ticket && !catalog_writer_has_unstored())
	{
		health_check(&p.reader, GetCurrentTimestamp(), true);
		worker_lock_control()->skip.done = p.skip_ticket;
		shared_unlock();
		p.skip_ticket = 0;
	}
	else if (blocked && request_pending(&control->skip) && event_id_parse(control->skip_id, &id) &&
			 event_id_compare(&id, &blocked->parcel.id) == 0 && dispatcher_skip())
		p.skip_ticket = control->skip.asked;
}

/* One turn of all but reading. Returns whether there is more to do at once. */
static bool
deliver(TimestampTz now, bool admitting, bool stopping)
{
	bool again;

	dispatcher_poll(now);
	retire();
	if (admitting)
		admit(now);
	again = dispatcher_work(now, !stopping && stream_reader_is_behind(&p.reader));
	catalog_writer_work(now);
	answer_skip();
	retire();
	if (p.exactly_once)
	{
		again |= transactions_work(now, stopping);
		retire();
	}
	return again;
}

static long
wait_time(void)
{
	return dispatcher_is_idle() && catalog_writer_is_idle() &&
				   !(p.exactly_once && transactions_are_open()) &&
				   report_entry->status.state != RELAY_STARTING
			   ? IDLE_WAIT_MS
			   : BUSY_WAIT_MS;
}

static bool
is_chatter(TimestampTz now)
{
	bool frequent = now - p.chatter_at < CHATTER_US;

	if (buffer_oldest(&p.buffer))
		return false;
	p.chatter_at = now;
	return frequent;
}

static void
run(void)
{
	while (!worker_must_stop() && !(p.exactly_once && transactions_want_restart()))
	{
		XLogRecPtr wanted = worker_control()->flush_lsn;
		TimestampTz now;
		bool heard, more, had_room, busy, chatter, again;

		worker_refuse_to_be_standby();
		letter_count_refresh();
		heard = stream_reader_read(&p.reader, &more) > 0;
		busy = heard && stream_reader_is_behind(&p.reader);
		had_room = buffer_has_room(&p.buffer);
		now = GetCurrentTimestamp();
		chatter = heard && is_chatter(now);
		again = deliver(now, !busy || !had_room || now - p.admitted_at >= GATHER_US, false);
		if (now - p.confirmed_at >= CONFIRM_US || now < p.confirmed_at ||
			(wanted > p.start.file.delivered && p.safe >= wanted))
		{
			health_check(&p.reader, now, true);
			confirm(now);
		}
		health_check(&p.reader, now, false);
		publish();
		MemoryContextReset(p.turn);

		/* libpq may hold messages that came while the buffer was full. */
		if (again || (buffer_has_room(&p.buffer) && (more || !had_room)))
			continue;
		if (busy && had_room)
			pg_usleep(NAP_US);
		else if (chatter)
			await(false, CHATTER_NAP_MS);
		else
			await(had_room, wait_time());
	}
}

/* Whatever is acknowledged now will not be sent again. */
static void
drain(void)
{
	TimestampTz began = GetCurrentTimestamp();
	TimestampTz heard_at = began;
	TimestampTz now = began;
	uint64 count = p.buffer.ledger.count;

	while (now - heard_at < SILENCE_US &&
		   now - began < (ShutdownRequestPending ? SHUTDOWN_US : RESTART_US))
	{
		bool again = deliver(now, false, true);

		if (p.exactly_once ? !transactions_can_commit()
						   : dispatcher_is_idle() && catalog_writer_is_idle())
			break;
		if (count != p.buffer.ledger.count)
			heard_at = now;
		count = p.buffer.ledger.count;
		MemoryContextReset(p.turn);
		if (!again)
			await(false, BUSY_WAIT_MS);
		CHECK_FOR_INTERRUPTS();
		now = GetCurrentTimestamp();
	}
}

/* Runs at every exit. After an error it trusts nothing but the delivery reports. */
static void
save_position_at_exit(int code, Datum argument)
{
	TimestampTz began = GetCurrentTimestamp();

	if (!PostmasterIsAlive())
		return;
	LWLockReleaseAll();
	if (p.exactly_once)
		transactions_abandon();
	while (!p.exactly_once && !p.wound_down && dispatcher_in_flight() > 0 &&
		   GetCurrentTimestamp() - began < SILENCE_US)
	{
		pg_usleep(1000);
		dispatcher_poll(GetCurrentTimestamp());
	}
	retire();
	save_position();
	publish();
}

static void
open_producer(void)
{
	ProducerConfig config = {.brokers = pstrdup(settings_relay.brokers),
							 .options = kafka_options_load(&settings_relay),
							 .batch_bytes = worker_control()->restart_state.batch_bytes};

	p.exactly_once = settings_relay.delivery == DELIVERY_EXACTLY_ONCE && config.brokers[0];
	if (p.exactly_once)
		config.transactional_id =
			pstrdup(settings_relay.transactional_id[0] ? settings_relay.transactional_id
													   : p.start.installation.transactional_id);
	dispatcher_init(&p.buffer, config);
	if (p.exactly_once)
	{
		fencing_take(&p.start, &config);
		transactions_init(&p.reader);
	}
}

void
main_loop_run(const Start *start)
{
	p.start = *start;
	worker_refuse_to_be_standby();
	timestamps_init();
	open_producer();
	p.safe = p.start.file.delivered;
	buffer_init(&p.buffer, (size_t) settings_relay.max_buffer_kb * 1024, p.safe,
				p.start.file.last_event);
	stream_reader_open(&p.reader, &p.start, &p.buffer);
	p.holding_set = make_wait_set(PGINVALID_SOCKET);
	p.turn = AllocSetContextCreate(CurrentMemoryContext, "turn", 64 * 1024, 64 * 1024, 1024 * 1024);
	before_shmem_exit(save_position_at_exit, 0);
	MemoryContextSwitchTo(p.turn);
	run();
	drain();
	p.wound_down = true;
	confirm(GetCurrentTimestamp());
}
