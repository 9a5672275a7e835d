#include "postgres.h"

#include "utils/timestamp.h"

#include "relay/fencing.h"
#include "sender/dispatcher.h"
#include "relay/catalog_writer.h"
#include "sender/transactions.h"
#include "relay/worker.h"

/* How long a transaction takes in more commits while there is a backlog. */
#define FILL_US (200 * 1000)
#define FIRST_QUOTA 2000
#define SLICE_MS 1
#define ABORT_SLICE_MS 10
#define ABANDON_MS 500
#define TRIAL_US USECS_PER_SEC
#define STALL_US (3 * USECS_PER_SEC)
#define FENCED_PAUSE_MS 2000

typedef enum Phase
{
	PHASE_NONE,
	PHASE_FILLING,
	PHASE_SEALED, /* it takes no more events */
	PHASE_COMMITTING,
	PHASE_ABORTING,
	PHASE_TRYING, /* the suspects, in a transaction that will be aborted */
	PHASE_RESTART
} Phase;

static struct
{
	StreamReader *reader;
	Producer *producer;
	Phase phase;
	int64 timeout_us;
	XLogRecPtr commit_before;
	TimestampTz begun_at;
	XLogRecPtr first_commit;
	XLogRecPtr last_commit;
	TimestampTz first_commit_time;
	bool position_sent;
	int64 events;
	int64 quota; /* of events, after which it takes no further commit */

	/* To tell a transaction that is too large from one that Kafka kept waiting */
	EventId last_retired;
	TimestampTz moved_at;
	bool stalled;
} t;

void
transactions_init(StreamReader *reader)
{
	t.reader = reader;
	t.producer = dispatcher_producer();
	t.timeout_us = (int64) producer_transaction_timeout_ms(t.producer) * 1000;
	t.quota = FIRST_QUOTA;
	t.commit_before = worker_control()->restart_state.commit_before;
}

bool
transactions_are_open(void)
{
	return t.phase != PHASE_NONE;
}

bool
transactions_can_commit(void)
{
	return t.phase == PHASE_SEALED || t.phase == PHASE_COMMITTING;
}

int64
transactions_commit_age(TimestampTz now)
{
	return t.phase == PHASE_COMMITTING || t.phase == PHASE_ABORTING ? now - t.moved_at : 0;
}

TimestampTz
transactions_oldest_commit(void)
{
	return t.first_commit_time;
}

bool
transactions_want_restart(void)
{
	return t.phase == PHASE_RESTART;
}

static NORETURN void
too_large(void)
{
	worker_lock_control()->restart_state.needs_reload = true;
	shared_unlock();
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("the transaction that commits at %X/%X is too large to deliver within Kafka's "
				   "transaction timeout of %lld ms",
				   LSN_FORMAT_ARGS(t.last_commit), (long long) (t.timeout_us / 1000)),
			errhint("Raise transaction.timeout.ms in pglsn_kafka.kafka_options, and the brokers' "
					"transaction.max.timeout.ms if need be, or use delivery = at_least_once."));
}

/* A broker ends an overdue transaction the way it fences, so only the clock tells them apart. */
static NORETURN void
fail(const char *reason)
{
	bool overdue = GetCurrentTimestamp() - t.begun_at >= t.timeout_us;
	bool fenced = producer_is_fenced(t.producer);
	RestartState *restart_state = &worker_lock_control()->restart_state;

	restart_state->needs_person = fenced && !overdue;
	restart_state->pause_ms = fenced ? FENCED_PAUSE_MS : 0; /* lets a successor write its claim */
	shared_unlock();
	if (fenced && !overdue)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the relay was fenced: another producer has taken its transactional id"),
				errhint("After a failover that is as it should be. If this server is the one to "
						"publish, stop the other and call pglsn_kafka.reset_slot()."));
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			overdue ? errmsg("a Kafka transaction timed out: %s", reason)
					: errmsg("a Kafka transaction failed: %s", reason));
}

static void
begin(Phase phase, TimestampTz now)
{
	t.begun_at = t.moved_at = now;
	if (producer_begin(t.producer) != STEP_DONE)
		fail(producer_step_error(t.producer));
	t.phase = phase;
	t.stalled = t.position_sent = false;
}

bool
transactions_admit(const Event *event, TimestampTz now)
{
	XLogRecPtr commit = event->parcel.id.commit_lsn;

	if (t.phase == PHASE_NONE)
	{
		begin(PHASE_FILLING, now);
		t.events = 0;
		t.first_commit = commit;
		t.first_commit_time = event->commit_time;
	}
	else if (t.phase == PHASE_FILLING && commit != t.last_commit &&
			 (now - t.begun_at > FILL_US || t.events >= t.quota ||
			  (t.first_commit < t.commit_before && commit >= t.commit_before)))
		t.phase = PHASE_SEALED;
	if (t.phase != PHASE_FILLING)
		return false;
	t.last_commit = commit;
	t.events++;
	return true;
}

static void
restart(XLogRecPtr commit_before)
{
	RestartState *restart_state = &worker_lock_control()->restart_state;

	restart_state->commit_before = commit_before;
	restart_state->batch_bytes = dispatcher_batch_bytes();
	shared_unlock();
	t.phase = PHASE_RESTART;
}

static void
watch_the_clock(TimestampTz now)
{
	const EventBuffer *buffer = t.reader->buffer;

	if (event_id_compare(&buffer->last_retired, &t.last_retired) != 0 || !buffer_oldest(buffer))
		t.moved_at = now;
	t.last_retired = buffer->last_retired;
	t.stalled |= now - t.moved_at > Min(STALL_US, t.timeout_us / 2);
	if (now - t.begun_at < t.timeout_us)
		return;
	if (!t.stalled && t.first_commit == t.last_commit)
		too_large();
	if (!t.stalled)
	{
		/* Try the last one by itself. */
		worker_lock_control()->restart_state.commit_before = t.last_commit;
		shared_unlock();
	}
	fail(t.stalled ? producer_last_error(t.producer) : "it held too much");
}

static void
fill(TimestampTz now, bool stopping)
{
	const StreamReader *reader = t.reader;

	if (reader->commit_lsn == t.last_commit ||
		(reader->ready.head && reader->ready.head->parcel.id.commit_lsn == t.last_commit))
		return;
	if (stopping || now - t.begun_at > FILL_US ||
		(!reader->ready.head && !stream_reader_is_behind(reader)))
		t.phase = PHASE_SEALED;
}

/* The position names the catalog writer's last write, so it waits for that, but not for the events.
 */
static void
finish(void)
{
	const Event *oldest = buffer_oldest(t.reader->buffer);
	bool settled = !oldest || oldest->parcel.id.commit_lsn > t.last_commit;

	if (!t.position_sent && (settled || (catalog_writer_is_idle() && dispatcher_all_sent())))
		t.position_sent = fencing_send_position(t.last_commit);
	if (settled && t.position_sent)
		t.phase = PHASE_COMMITTING;
}

static void
try_suspects(TimestampTz now)
{
	const Event *stuck = dispatcher_stuck_event();
	int64 patience = dispatcher_in_flight() > 0 ? t.timeout_us : Min(TRIAL_US, t.timeout_us / 2);

	/* What committed before an event that has to wait need not wait with it. */
	if (stuck && stuck->parcel.id.commit_lsn > t.first_commit)
		restart(stuck->parcel.id.commit_lsn);
	else if (!dispatcher_has_suspects() && catalog_writer_is_idle())
		restart(t.commit_before);
	else if (dispatcher_has_failed() || now - t.begun_at > patience)
		t.phase = PHASE_ABORTING;
}

static bool
take_step(Step step)
{
	if (step != STEP_DONE && step != STEP_AGAIN)
		fail(producer_step_error(t.producer));
	return step == STEP_DONE;
}

bool
transactions_work(TimestampTz now, bool stopping)
{
	const char *fatal = producer_fatal_error(t.producer);

	if (fatal)
		fail(fatal);
	if (t.phase == PHASE_FILLING || t.phase == PHASE_SEALED)
	{
		const char *kind, *trouble;

		if (!dispatcher_has_failed())
			watch_the_clock(now);
		else if (dispatcher_blames_events())
			t.phase = PHASE_ABORTING;
		else if (dispatcher_in_flight() > 0 && now - t.moved_at < STALL_US)
			return false; /* the report with the cause can follow those that it purged */
		else
			fail((trouble = dispatcher_trouble(now, &kind)) ? trouble
															: producer_last_error(t.producer));
	}
	if (t.phase == PHASE_FILLING)
		fill(now, stopping);
	if (t.phase == PHASE_SEALED)
		finish();
	if (t.phase == PHASE_TRYING)
		try_suspects(now);
	if (t.phase == PHASE_COMMITTING && take_step(producer_commit(t.producer, SLICE_MS)))
	{
		t.phase = PHASE_NONE;
		t.first_commit_time = 0;

		/* Reading can outrun Kafka, so size the next by how fast this one was delivered. */
		t.quota = Max(t.events * 2 * FILL_US / Max(now - t.begun_at, FILL_US / 8), FIRST_QUOTA);
		return true;
	}
	if (t.phase == PHASE_ABORTING && take_step(producer_abort(t.producer, ABORT_SLICE_MS)))
	{
		dispatcher_try_suspects();
		begin(PHASE_TRYING, now);
		return true;
	}
	return t.phase == PHASE_COMMITTING || t.phase == PHASE_ABORTING;
}

void
transactions_abandon(void)
{
	if (t.phase == PHASE_NONE || t.phase == PHASE_COMMITTING)
		return;
	for (int waited = 0; waited < ABANDON_MS; waited += ABORT_SLICE_MS)
		if (producer_abort(t.producer, ABORT_SLICE_MS) != STEP_AGAIN)
			return;
}
