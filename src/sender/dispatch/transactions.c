/*
 * take_one_step() has a case for each phase. While a transaction is open, watch() runs first, and
 * aborts or fails it if it cannot go on.
 */

#include "sender/dispatch/batches.h"
#include "sender/dispatch/dispatcher.h"
#include "sender/dispatch/replies.h"
#include "sender/dispatch/serializer.h"
#include "sender/dispatch/transactions.h"
#include "sender/memory.h"

/* How long a transaction takes in more commits while there is a backlog. */
#define FILL_US MILLISECONDS(500)
#define FILL_US_PER_PARTITION MILLISECONDS(2)
#define MOST_FILL_US SECONDS(3)
#define FIRST_QUOTA 2000
#define QUOTA_PER_PARTITION 32
#define LARGE_COMMIT_BYTES ((size_t) 1024 * 1024)

/*
 * An open transaction hides all later records of its partitions from consumers. So it waits no
 * longer than this for a missing topic, and is then aborted.
 */
#define PATIENCE_US SECONDS(1)
#define STALL_US SECONDS(3)
#define MOST_UNEXPLAINED_TRIALS 10
#define WITHDRAW_US MILLISECONDS(5)

void
transactions_init(Transactions *kafka_txn, Dispatch *dispatch, Handshake *handshake)
{
	*kafka_txn = (Transactions){.dispatch = dispatch,
								.handshake = handshake,
								.progress = {.commit_ended = true},
								.quota = dispatch->config->small_transactions ? 1 : FIRST_QUOTA};
}

static PoolMember *
member_of(const Transactions *kafka_txn)
{
	return kafka_txn->dispatch->pool.roles[ROLE_MAIN].member;
}

static bool
has_sent(const Transactions *kafka_txn)
{
	return kafka_txn->dispatch->sent != kafka_txn->sent_before;
}

static int64_t
patience(const Transactions *kafka_txn)
{
	return MIN(PATIENCE_US, kafka_txn->dispatch->config->transaction_timeout_us / 2);
}

/* Ending a transaction costs a marker in each of its partitions, so one over many lasts longer. */
static int64_t
fill_time(const Transactions *kafka_txn)
{
	return MIN(FILL_US + (int64_t) kafka_txn->partitions * FILL_US_PER_PARTITION,
			   MIN(MOST_FILL_US, kafka_txn->dispatch->config->transaction_timeout_us / 5));
}

static bool
is_overdue(const Transactions *kafka_txn)
{
	const Dispatch *dispatch = kafka_txn->dispatch;

	return kafka_txn->sending_since &&
		   dispatch->now - kafka_txn->sending_since >= dispatch->config->transaction_timeout_us;
}

/*
 * A broker ends a transaction that has timed out with the same error as when another producer has
 * taken the id. Only the transaction's age tells the two apart.
 */
static void
fail(Transactions *kafka_txn, ProblemCode code, const char *reason)
{
	Failure *failure = kafka_txn->dispatch->failure;
	bool fenced = producer_is_fenced(member_of(kafka_txn)->producer);

	if (failure_is_set(failure))
		return;
	if (fenced && !is_overdue(kafka_txn))
	{
		FAILURE_SET(failure, FENCED, NULL);
		failure->detail = producer_fatal_error(member_of(kafka_txn)->producer);
	}
	else
		failure_set(failure, fenced ? PROBLEM_FENCED_OR_LATE : code, NULL,
					problem_format_KAFKA_TRANSACTION_FAILED,
					is_overdue(kafka_txn) ? "timed out" : "failed", reason);
}

void
transactions_receive(Transactions *kafka_txn, const RecordMessage *message)
{
	assert(kafka_txn->handshake->state == HANDSHAKE_CLAIMED);
	chain_append(&kafka_txn->waiting, &dispatcher_receive(kafka_txn->dispatch, message)->link);
	kafka_txn->newest_commit = message->id.commit_lsn;
	kafka_txn->progress.commit_ended = false;
}

static bool
has_ended(const Transactions *kafka_txn, uint64_t commit)
{
	return commit != kafka_txn->newest_commit || kafka_txn->progress.commit_ended;
}

static void
begin(Transactions *kafka_txn, Phase phase)
{
	Dispatch *dispatch = kafka_txn->dispatch;

	kafka_txn->phase = phase;
	kafka_txn->opened_at = kafka_txn->moved_at = dispatch->now;
	kafka_txn->sent_before = dispatch->sent;
	kafka_txn->sending_since = 0;
	kafka_txn->stalled = false;
}

static void
rewind_relay(Transactions *kafka_txn)
{
	Dispatch *dispatch = kafka_txn->dispatch;
	HeldRecord *record;

	dispatcher_drop_all(dispatch);
	while ((record = RECORD_OF(kafka_txn->waiting.first)))
	{
		chain_remove(&kafka_txn->waiting, &record->link);
		topics_release(&dispatch->topics, record, dispatch->now);
	}
	kafka_txn->in_trial = false;
	pool_discard_main(&dispatch->pool);
	kafka_txn->handshake->state = HANDSHAKE_NEW;
	kafka_txn->progress = (Progress){.commit_ended = true};
	replies_add(&dispatch->replies, &(Message){.type = MESSAGE_REWIND});
	begin(kafka_txn, PHASE_REWINDING);
}

static void
admit_commit(Transactions *kafka_txn)
{
	HeldRecord *record;

	while ((record = RECORD_OF(kafka_txn->waiting.first)) &&
		   record->message.id.commit_lsn == kafka_txn->last_commit)
	{
		Partition *partition;

		chain_remove(&kafka_txn->waiting, &record->link);
		kafka_txn->records++;
		partition = dispatcher_admit(kafka_txn->dispatch, record);
		if (partition && partition->counted_in != kafka_txn->first_commit)
		{
			partition->counted_in = kafka_txn->first_commit;
			kafka_txn->partitions++;
		}
	}
}

static void
open_transaction(Transactions *kafka_txn)
{
	const HeldRecord *record = RECORD_OF(kafka_txn->waiting.first);
	const Dispatch *dispatch = kafka_txn->dispatch;
	const PoolMember *member = member_of(kafka_txn);

	if (kafka_txn->progress.stopping)
		return;
	if (member->handles > dispatch->config->most_topics && pool_is_worn(member))
		rewind_relay(kafka_txn);
	else if (record &&
			 (has_ended(kafka_txn, record->message.id.commit_lsn) || !kafka_txn->progress.held))
	{
		begin(kafka_txn, PHASE_FILLING);
		kafka_txn->first_commit = kafka_txn->last_commit = record->message.id.commit_lsn;
		kafka_txn->records = kafka_txn->partitions = 0;
		kafka_txn->trial_is_over = false;
	}
}

typedef enum Fit
{
	FIT_YES,
	FIT_NO,
	FIT_NOT_KNOWN /* more records, or an answer about a topic, must come first */
} Fit;

/* Whether the first commit that waits should join the open transaction. */
static Fit
fit_of_next_commit(const Transactions *kafka_txn)
{
	HeldRecord *record = RECORD_OF(kafka_txn->waiting.first);
	Dispatch *dispatch = kafka_txn->dispatch;
	uint64_t commit = record ? record->message.id.commit_lsn : 0;
	size_t records = kafka_txn->records;
	size_t bytes = 0;

	if (kafka_txn->progress.stopping ||
		dispatch->now - kafka_txn->opened_at > fill_time(kafka_txn) || dispatch->blocked)
		return FIT_NO;
	if (!record)
		return kafka_txn->progress.backlog && !kafka_txn->progress.held ? FIT_NOT_KNOWN : FIT_NO;
	if (kafka_txn->first_commit < kafka_txn->commit_before && commit >= kafka_txn->commit_before)
		return FIT_NO;
	if (dispatch->topics.unplaced > 0)
		return FIT_NOT_KNOWN;
	for (; record && record->message.id.commit_lsn == commit; record = RECORD_OF(record->link.next))
		if (++records > kafka_txn->quota || topic_is_obstructed(record->topic) ||
			(record->unserialized && serializer_try(dispatch, record) == SERIALIZER_WAITS))
			return FIT_NO;
		else if (record->topic->state != TOPIC_READY)
			return FIT_NOT_KNOWN;
		else
			bytes += record_most_bytes(&record->message);
	if (has_ended(kafka_txn, commit))
		return FIT_YES;

	/*
	 * Do not wait for the end of a large commit: the relay's buffer may be full until its start is
	 * delivered. It begins a transaction of its own instead.
	 */
	return kafka_txn->progress.held || bytes > LARGE_COMMIT_BYTES ? FIT_NO : FIT_NOT_KNOWN;
}

static void
fill(Transactions *kafka_txn)
{
	Fit fit;

	for (admit_commit(kafka_txn); has_ended(kafka_txn, kafka_txn->last_commit);
		 admit_commit(kafka_txn))
	{
		if ((fit = fit_of_next_commit(kafka_txn)) == FIT_NO)
			kafka_txn->phase = PHASE_SEALED;
		if (fit != FIT_YES)
			return;
		kafka_txn->last_commit = RECORD_OF(kafka_txn->waiting.first)->message.id.commit_lsn;
	}
}

static void
start_step(Transactions *kafka_txn, Step step, Phase phase)
{
	assert(step != STEP_COMMIT || (!kafka_txn->in_trial && !kafka_txn->dispatch->damage));
	producer_start_step(member_of(kafka_txn)->producer, step,
						kafka_txn->dispatch->config->transaction_timeout_us);
	kafka_txn->phase = phase;
	kafka_txn->moved_at = kafka_txn->dispatch->now;
}

/* The first commit that cannot be delivered as things are, or 0. */
static uint64_t
stuck_commit(const Transactions *kafka_txn)
{
	const HeldRecord *record = dispatcher_stuck_record(kafka_txn->dispatch, patience(kafka_txn));

	if (record)
		return record->message.id.commit_lsn;
	return kafka_txn->progress.held && !has_ended(kafka_txn, kafka_txn->last_commit)
			   ? kafka_txn->last_commit
			   : 0;
}

static void
time_out(Transactions *kafka_txn)
{
	const Dispatch *dispatch = kafka_txn->dispatch;

	if (kafka_txn->stalled)
		fail(kafka_txn, PROBLEM_KAFKA_TRANSACTION_FAILED,
			 member_of(kafka_txn)->in_flight == 0 && dispatch->topics.admitted == 0
				 ? "it waited for dead letters to be stored"
				 : producer_last_error(member_of(kafka_txn)->producer));
	else if (kafka_txn->first_commit != kafka_txn->last_commit)
		fail(kafka_txn, PROBLEM_KAFKA_TRANSACTION_TOO_FULL, "it held too much");
	else
		FAILURE_SET(dispatch->failure, COMMIT_TOO_LARGE, NULL,
					(uint32_t) (kafka_txn->last_commit >> 32), (uint32_t) kafka_txn->last_commit,
					(long long) dispatch->config->transaction_timeout_us / 1000);
}

/* Returns whether the open transaction can go on. */
static bool
watch(Transactions *kafka_txn)
{
	const Dispatch *dispatch = kafka_txn->dispatch;
	int64_t timeout = dispatch->config->transaction_timeout_us;
	const char *fatal = producer_fatal_error(member_of(kafka_txn)->producer);
	bool is_kept_waiting = dispatch->topics.admitted > 0 || member_of(kafka_txn)->in_flight > 0 ||
						   kafka_txn->phase == PHASE_AWAITING || kafka_txn->progress.storing;

	kafka_txn->stalled |= dispatch->now - kafka_txn->moved_at > MIN(STALL_US, timeout / 2) &&
						  kafka_txn->sending_since;
	if (dispatch->finished != kafka_txn->finished || !is_kept_waiting || !kafka_txn->sending_since)
		kafka_txn->moved_at = dispatch->now;
	kafka_txn->finished = dispatch->finished;
	if (fatal)
		fail(kafka_txn, PROBLEM_KAFKA_TRANSACTION_FAILED, fatal);
	else if (dispatch->damage || (kafka_txn->phase != PHASE_TRYING && has_sent(kafka_txn) &&
								  stuck_commit(kafka_txn) && member_of(kafka_txn)->in_flight == 0))
		start_step(kafka_txn, STEP_ABORT, PHASE_ABORTING);
	else if (is_overdue(kafka_txn))
		time_out(kafka_txn);
	else
		return true;
	return false;
}

static Scope
scope_of(const Transactions *kafka_txn)
{
	const Dispatch *dispatch = kafka_txn->dispatch;

	if (kafka_txn->phase == PHASE_TRYING)
		return SCOPE_SUSPECTS;
	if (!dispatch->blocked && dispatcher_stuck_record(dispatch, patience(kafka_txn)))
		return SCOPE_OBSTRUCTED;
	return kafka_txn->was_denied ? SCOPE_ONE_TOPIC : SCOPE_ALL;
}

/*
 * A partition must be added to the transaction before its first batch, and the coordinator writes
 * the whole list again at each addition. So the first batches do not take turns, and one request
 * adds nearly all of their partitions.
 */
static Pace
pace_of(const Transactions *kafka_txn)
{
	if (!has_sent(kafka_txn) && kafka_txn->progress.backlog)
		return PACE_ALL_AT_ONCE;
	return kafka_txn->progress.backlog && kafka_txn->phase == PHASE_FILLING ? PACE_BACKLOG
																			: PACE_PROMPT;
}

static void
send_records(Transactions *kafka_txn)
{
	Dispatch *dispatch = kafka_txn->dispatch;

	batches_send(dispatch, scope_of(kafka_txn), pace_of(kafka_txn));
	if (has_sent(kafka_txn) && !kafka_txn->sending_since)
		kafka_txn->sending_since = dispatch->now;
}

/*
 * The position vouches for the dead letters that the relay has stored by then. So it is asked for
 * only when every record is in flight or answered: any refusal after that aborts the transaction.
 */
static void
ask_for_position(Transactions *kafka_txn)
{
	Dispatch *dispatch = kafka_txn->dispatch;

	if (dispatch->topics.admitted > dispatch->topics.in_flight || dispatch->damage)
		return;
	if (!has_sent(kafka_txn))
	{
		kafka_txn->phase = PHASE_IDLE;
		return;
	}
	replies_add(&dispatch->replies,
				&(Message){MESSAGE_SEALED, .commit_lsn = kafka_txn->last_commit});
	member_of(kafka_txn)->wants_hurry = true;
	kafka_txn->phase = PHASE_AWAITING;
}

void
transactions_take_position(Transactions *kafka_txn, Bytes position)
{
	Dispatch *dispatch = kafka_txn->dispatch;

	if (kafka_txn->phase != PHASE_AWAITING || dispatch->damage)
		return;
	kafka_txn->phase = PHASE_POSITIONED;
	if (handshake_send_position(kafka_txn->handshake, dispatch, position))
		member_of(kafka_txn)->wants_hurry = true;
	else if (kafka_txn->handshake->record.outcome == OUTCOME_QUEUE_FULL)
		kafka_txn->phase = PHASE_SEALED;
	else
		dispatch->damage = DAMAGE_UNEXPLAINED;
}

static bool
step_is_done(Transactions *kafka_txn)
{
	Producer *producer = member_of(kafka_txn)->producer;
	StepResult result = producer_step_result(producer);

	if (result == STEP_FAILED || result == STEP_TIMED_OUT)
		fail(kafka_txn, PROBLEM_KAFKA_TRANSACTION_FAILED, producer_step_error(producer));
	return result == STEP_DONE;
}

/*
 * How many records the next transaction may take. The relay can read faster than Kafka writes, so
 * this goes by how fast the last one was delivered. But each partition costs a request and a commit
 * marker however few its records, so a transaction over many partitions is not made smaller.
 */
static size_t
next_quota(const Transactions *kafka_txn)
{
	const Dispatch *dispatch = kafka_txn->dispatch;
	int64_t took = MAX(dispatch->now - kafka_txn->opened_at, fill_time(kafka_txn) / 16);
	size_t least = MAX(FIRST_QUOTA, kafka_txn->partitions * QUOTA_PER_PARTITION);

	return MAX(kafka_txn->records * 2 * (size_t) fill_time(kafka_txn) / (size_t) took,
			   dispatch->config->small_transactions ? 1 : least);
}

static void
end_commit(Transactions *kafka_txn)
{
	kafka_txn->was_denied = false;
	kafka_txn->quota = next_quota(kafka_txn);
	replies_add(&kafka_txn->dispatch->replies, &(Message){.type = MESSAGE_COMMITTED});
	begin(kafka_txn, PHASE_IDLE);
}

/*
 * An abort purges the queue once and then waits for it to be empty. A batch that was in flight and
 * fails afterwards is queued again, never to be sent, and would hold it up until its timeout.
 */
static bool
abort_has_ended(Transactions *kafka_txn)
{
	PoolMember *member = member_of(kafka_txn);
	Instant now = kafka_txn->dispatch->now;

	if (member->in_flight > 0 && now - kafka_txn->moved_at > POOL_RETURN_US)
		FAILURE_SET(kafka_txn->dispatch->failure, PRODUCER_FAILED, NULL, POOL_NOT_RETURNED);
	else if (member->in_flight > 0 && now - kafka_txn->withdrawn_at >= WITHDRAW_US)
	{
		producer_withdraw(member->producer, false);
		kafka_txn->withdrawn_at = now;
	}
	return producer_step_result(member->producer) != STEP_RUNNING && member->in_flight == 0;
}

static void
end_abort(Transactions *kafka_txn)
{
	Dispatch *dispatch = kafka_txn->dispatch;
	Producer *producer = member_of(kafka_txn)->producer;
	bool denied = producer_was_denied(producer);

	kafka_txn->was_denied |= denied;

	/*
	 * If the transaction's first partition was denied or is gone, the broker knows of no
	 * transaction. It refuses the abort, which ends the producer. That is no failure: the next
	 * producer settles whatever is left when it takes the id.
	 */
	if ((denied || dispatch->damage == DAMAGE_EXPLAINED) &&
		producer_step_result(producer) == STEP_FAILED && !producer_is_fenced(producer))
	{
		dispatcher_note_abort(dispatch, denied);
		rewind_relay(kafka_txn);
		return;
	}
	if (!step_is_done(kafka_txn))
		return;

	/*
	 * An abort that nothing explains is a failure. But in a trial a few are expected: a refused
	 * batch leaves a gap in the producer's sequence numbers, which spoils the next transaction too.
	 */
	kafka_txn->unexplained =
		dispatch->damage == DAMAGE_UNEXPLAINED && !denied ? kafka_txn->unexplained + 1 : 0;
	if (kafka_txn->unexplained > (kafka_txn->in_trial ? MOST_UNEXPLAINED_TRIALS : 0))
		fail(kafka_txn, PROBLEM_KAFKA_TRANSACTION_FAILED,
			 dispatch->pool.last_failure[0] ? dispatch->pool.last_failure
											: producer_last_error(producer));
	dispatcher_note_abort(dispatch, denied);
	kafka_txn->in_trial = true;
	begin(kafka_txn, PHASE_TRYING);
}

static void
conduct_trial(Transactions *kafka_txn)
{
	const Dispatch *dispatch = kafka_txn->dispatch;
	uint64_t stuck = stuck_commit(kafka_txn);

	/*
	 * Commits before the one that has to wait need not wait with it. End the trial, and when they
	 * come again, end their transaction before that commit.
	 */
	if (stuck > kafka_txn->first_commit)
		kafka_txn->commit_before = stuck;
	kafka_txn->trial_is_over |=
		stuck > kafka_txn->first_commit || (!stuck && dispatch->topics.admitted == 0);
	if (!has_sent(kafka_txn) && kafka_txn->trial_is_over)
		rewind_relay(kafka_txn);
	else if (has_sent(kafka_txn) &&
			 (kafka_txn->trial_is_over || dispatch->topics.admitted == 0 ||
			  (dispatch->now - kafka_txn->sending_since > patience(kafka_txn) &&
			   dispatch->topics.in_flight == 0)))
		start_step(kafka_txn, STEP_ABORT, PHASE_ABORTING);
	else
		send_records(kafka_txn);
}

static void
take_one_step(Transactions *kafka_txn)
{
	switch (kafka_txn->phase)
	{
		case PHASE_IDLE:
			open_transaction(kafka_txn);
			break;
		case PHASE_FILLING:
			if (!watch(kafka_txn))
				break;
			fill(kafka_txn);
			send_records(kafka_txn);
			break;
		case PHASE_SEALED:
			if (!watch(kafka_txn))
				break;
			send_records(kafka_txn);
			ask_for_position(kafka_txn);
			break;
		case PHASE_AWAITING:
			watch(kafka_txn);
			break;
		case PHASE_POSITIONED:
			if (watch(kafka_txn) && kafka_txn->dispatch->topics.admitted == 0)
				start_step(kafka_txn, STEP_COMMIT, PHASE_COMMITTING);
			break;
		case PHASE_COMMITTING:
			if (step_is_done(kafka_txn))
				end_commit(kafka_txn);
			break;
		case PHASE_ABORTING:
			if (abort_has_ended(kafka_txn))
				end_abort(kafka_txn);
			break;
		case PHASE_TRYING:
			if (watch(kafka_txn))
				conduct_trial(kafka_txn);
			break;
		case PHASE_REWINDING:
			if (kafka_txn->handshake->state == HANDSHAKE_CLAIMED)
				begin(kafka_txn, PHASE_IDLE);
			kafka_txn->rewound_at = kafka_txn->dispatch->now;
			break;
	}
}

void
transactions_work(Transactions *kafka_txn)
{
	Dispatch *dispatch = kafka_txn->dispatch;
	uint64_t finished;
	Phase phase;

	do
	{
		phase = kafka_txn->phase;
		finished = dispatch->finished;
		take_one_step(kafka_txn);
	} while ((kafka_txn->phase != phase || dispatch->finished != finished) &&
			 !failure_is_set(dispatch->failure));
	if (kafka_txn->progress.stopping && !kafka_txn->has_stopped &&
		(phase < PHASE_SEALED || phase > PHASE_COMMITTING))
	{
		replies_add(&dispatch->replies, &(Message){.type = MESSAGE_STOPPED});
		kafka_txn->has_stopped = true;
	}
}

void
transactions_skip_topic(Transactions *kafka_txn, const Topic *topic)
{
	ChainLink *next;

	kafka_txn->trial_is_over = true;
	for (ChainLink *link = kafka_txn->waiting.first; link; link = next)
	{
		HeldRecord *record = RECORD_OF(link);

		next = link->next;
		if (record->topic != topic)
			continue;
		chain_remove(&kafka_txn->waiting, link);
		topics_admit(&kafka_txn->dispatch->topics, record);
		replies_reject_skipped(kafka_txn->dispatch, record);
	}
}

bool
transactions_are_spoilt(const Transactions *kafka_txn)
{
	return kafka_txn->dispatch->damage || kafka_txn->phase == PHASE_ABORTING ||
		   kafka_txn->phase == PHASE_TRYING;
}

int64_t
transactions_step_age(const Transactions *kafka_txn)
{
	return kafka_txn->phase == PHASE_COMMITTING || kafka_txn->phase == PHASE_ABORTING
			   ? kafka_txn->dispatch->now - kafka_txn->moved_at
			   : 0;
}

bool
transactions_abandon(Transactions *kafka_txn)
{
	if (kafka_txn->phase == PHASE_IDLE || !has_sent(kafka_txn))
		return true;
	if (kafka_txn->phase == PHASE_COMMITTING || kafka_txn->phase == PHASE_ABORTING)
		return (kafka_txn->phase == PHASE_ABORTING && abort_has_ended(kafka_txn)) ||
			   producer_step_result(member_of(kafka_txn)->producer) != STEP_RUNNING;
	start_step(kafka_txn, STEP_ABORT, PHASE_ABORTING);
	return false;
}
