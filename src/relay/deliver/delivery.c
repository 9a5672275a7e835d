/*
 * From the top: starting a sender; taking each kind of its messages; and sending it
 * events. A message that makes no sense, such as one with an unknown ticket, has the sender killed
 * and replaced, and never settles an event.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/unpacker.h"
#include "format/own_schemas.h"
#include "relay/deliver/catalog_writer.h"
#include "relay/deliver/delivery.h"
#include "worker/probation.h"
#include "relay/deliver/tally.h"
#include "relay/deliver/topic_watch.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "settings/settings.h"

#define MOST_UNFLUSHED_BYTES (1024 * 1024)
#define MOST_BACKOFF_MS 10000
#define STEADY_US SECONDS(30) /* after a sender has run this long, the back-off starts anew */
#define FENCED_PAUSE_MS 2000  /* lets the server that took the id write its claim */

/* For the sender to abort its transaction, which spares consumers the wait for a timeout. */
#define ABORT_GRACE_MS 600

/* How many tickets ahead take_deliveries() asks the processor to fetch an event. */
#define FETCH_AHEAD 32

/* The event that the sender owes an answer for under this ticket, or NULL. */
static inline Event *
unanswered_event(const Delivery *delivery, uint32 ticket)
{
	Event *event = delivery->unanswered > 0 ? buffer_find(delivery->buffer, ticket) : NULL;

	return event && event->state == EVENT_SENT ? event : NULL;
}

static void
close_at_exit(int code, Datum argument)
{
	delivery_close((Delivery *) DatumGetPointer(argument));
}

static void
start_sender(Delivery *delivery, Instant now)
{
	sender_link_open(&delivery->link, delivery->buffer->store.file);
	delivery->state = DELIVERY_STARTING;
	delivery->start_at = now;
}

static void
note_started(Delivery *delivery, uint64 most_record_bytes)
{
	const SenderLink *link = &delivery->link;

	if (strcmp(link->release, EXTENSION_VERSION) != 0)
		PROBLEM_WARN(SENDER_OF_OTHER_RELEASE, link->release, EXTENSION_VERSION);
	delivery->most_record_bytes = Min(most_record_bytes, PROTOCOL_MOST_RECORD_BYTES);
	delivery->state = DELIVERY_SENDING;
	delivery->schemas_told = 0;
	topic_watch_note_new_sender();
	delivery->told = (Progress){0};
}

void
delivery_open(Delivery *delivery, EventBuffer *buffer, Start *start)
{
	Configure *configuration = &delivery->link.configuration;
	Message started;

	delivery->buffer = buffer;
	delivery->holds_rejected = settings_relay.on_error == ON_ERROR_STOP;
	delivery->exactly_once =
		settings_relay.delivery == DELIVERY_EXACTLY_ONCE && settings_relay.brokers[0];
	sender_link_init(&delivery->link, &settings_relay,
					 delivery->exactly_once ? MODE_EXACTLY_ONCE : MODE_AT_LEAST_ONCE);
	configuration->transactional_id = bytes_of(pstrdup(settings_relay.transactional_id[0]
														   ? settings_relay.transactional_id
														   : start->installation.transactional_id));
	configuration->small_transactions = worker_control()->restart_state.small_transactions;
	configuration->allowance = (Allowance){worker_control()->restart_state.topics_spent,
										   worker_control()->restart_state.topics_spent_at};
	copy_guard_init(&delivery->guard, &delivery->link, &start->file);
	topic_watch_load();
	on_shmem_exit(close_at_exit, PointerGetDatum(delivery));
	if (settings_relay.brokers[0])
		start_sender(delivery, clock_now());
	if (delivery->exactly_once)
	{
		sender_link_await(&delivery->link, MESSAGE_STARTED, &started, worker_idle);
		note_started(delivery, started.most_record_bytes);
		copy_guard_look(&delivery->guard);
		if (!delivery->guard.publishes &&
			fencing_can_wait(&delivery->fencing, &delivery->link, start))
			delivery->waiting_start = start;
		else
		{
			fencing_take(&delivery->fencing, &delivery->link, start);
			copy_guard_note_publishing(&delivery->guard);
		}
		delivery->answered = true;
	}
	delivery->safe = start->file.delivered;
}

void
delivery_close(Delivery *delivery)
{
	sender_link_close(&delivery->link, delivery->exactly_once ? ABORT_GRACE_MS : 0);
}

static void
note_answer(Delivery *delivery, const Event *event)
{
	if (delivery->refused == event)
		delivery->refused = NULL;
	if (event->skipped)
		delivery->last_skipped = event->entry.id;
}

static void
make_dead_letter(Delivery *delivery, Event *event)
{
	Assert(event->reason);
	note_answer(delivery, event);
	delivery->topic_letters += delivery->skipped_topic[0] && !event->has_fault &&
							   strcmp(event->stored->topic, delivery->skipped_topic) == 0;
	catalog_writer_add(event);
}

static inline uint32
ticket_at(Bytes tickets, size_t index)
{
	return unpack_uint32(&(Unpacker){tickets.data + index * sizeof(uint32), sizeof(uint32), false});
}

/*
 * Events are answered by partition, so each is far in memory from the one before, and settling them
 * is mostly waiting for memory. This fetches a later event, and what an earlier fetch points to.
 */
static inline void
fetch_ahead(const EventBuffer *buffer, Bytes tickets, size_t index)
{
	const Event *far = buffer_find(buffer, ticket_at(tickets, index + FETCH_AHEAD));
	const Event *near = buffer_find(buffer, ticket_at(tickets, index + FETCH_AHEAD / 2));

	if (!far || !near)
		return;
	__builtin_prefetch(far);
	__builtin_prefetch(&far->next);
	__builtin_prefetch(&far->state);
	if (near->state != EVENT_SENT)
		return;
	__builtin_prefetch(&near->stored->serialization);
	__builtin_prefetch(near->stored->topic);
	__builtin_prefetch(near->stored->topic + 32);
	__builtin_prefetch(near->entry.link.previous);
	__builtin_prefetch(near->entry.link.next);
}

static bool
take_deliveries(Delivery *delivery, const Delivered *delivered)
{
	size_t count = delivered->tickets.length / sizeof(uint32);
	TimestampTz now = GetCurrentTimestamp();

	buffer_note_partitions(delivery->buffer, delivered->busy_partitions);
	for (size_t i = 0; i < count; i++)
	{
		Event *event = unanswered_event(delivery, ticket_at(delivered->tickets, i));

		if (i + FETCH_AHEAD < count)
			fetch_ahead(delivery->buffer, delivered->tickets, i);
		if (!event)
			return false;
		if (delivery->exactly_once && !delivery->kafka_txn.oldest_commit)
			delivery->kafka_txn.oldest_commit = event->commit_time;
		delivery->unanswered--;
		note_answer(delivery, event);
		tally_delivered(event, now);
		buffer_settle(delivery->buffer, event);
	}
	return true;
}

static bool
take_rejection(Delivery *delivery, const Rejection *rejection, bool is_final)
{
	Event *event = unanswered_event(delivery, rejection->ticket);

	if (!event)
		return false;
	buffer_set_reason(event, &rejection->verdict);
	if (is_final)
	{
		delivery->unanswered--;
		make_dead_letter(delivery, event);
	}
	/* the sender heeds SKIP only for the record that it holds */
	else if ((delivery->refused = event)->skipped)
		sender_link_send(&delivery->link, &(Message){MESSAGE_SKIP, .skip = event->entry.id});
	return true;
}

/*
 * Keeps what is spent of new_topics' allowance, for the next sender of this relay or of its
 * successor.
 */
static void
keep_allowance(Delivery *delivery, Allowance allowance)
{
	Allowance *kept = &delivery->link.configuration.allowance;
	RestartState *next;

	if (allowance.at == 0 || (allowance.at == kept->at && allowance.spent == kept->spent))
		return;
	*kept = allowance;
	next = &worker_lock_control()->restart_state;
	next->topics_spent = allowance.spent;
	next->topics_spent_at = allowance.at;
	shared_unlock();
}

static void
keep_topic_troubles(Delivery *delivery, Bytes troubles)
{
	Bytes *kept = &delivery->topic_troubles;

	if (bytes_equal(*kept, troubles))
		return;
	if (kept->data)
		pfree(unconstify(char *, kept->data));
	*kept = (Bytes){memcpy(MemoryContextAlloc(TopMemoryContext, troubles.length), troubles.data,
						   troubles.length),
					troubles.length};
	delivery->trouble_changes++;
}

static void
take_status(Delivery *delivery, const Status *status)
{
	const SenderLink *link = &delivery->link;

	keep_allowance(delivery, status->allowance);
	delivery->answered |= status->answered;
	if (status->answered || status->trouble)
		delivery->loss[0] = '\0';
	delivery->trouble = status->trouble;
	if (status->topic_troubles.data)
		keep_topic_troubles(delivery, status->topic_troubles);
	delivery->commit_age_ms = status->commit_age_ms;
	strlcpy(delivery->trouble_text, sender_link_text(link, status->trouble_text),
			sizeof(delivery->trouble_text));
	strlcpy(delivery->last_error, sender_link_text(link, status->last_error),
			sizeof(delivery->last_error));
}

static void
take_broker(Delivery *delivery, const BrokerMessage *broker)
{
	delivery->brokers[broker->index] = broker->stats;
	if (broker->index + 1 == broker->count)
		report_brokers(delivery->brokers, (int) broker->count);
}

static void
note_commit(Delivery *delivery)
{
	delivery->kafka_txn.oldest_commit = 0;
	delivery->safe = delivery->buffer->ledger.done.resume_lsn;
	tally_publish_deliveries();
}

static NORETURN void
take_failure(Delivery *delivery, Failed failed)
{
	RestartState *next;

	if (failed.code == PROBLEM_FENCED && fencing_may_be_by_predecessor(&delivery->fencing))
		failed.code = PROBLEM_FENCED_AT_TAKEOVER;
	next = &worker_lock_control()->restart_state;
	next->needs_person = failed.code == PROBLEM_FENCED;
	next->needs_reload = failed.code == PROBLEM_COMMIT_TOO_LARGE;
	next->small_transactions |= failed.code == PROBLEM_KAFKA_TRANSACTION_TOO_FULL;
	if (failed.code == PROBLEM_FENCED || failed.code == PROBLEM_FENCED_AT_TAKEOVER ||
		failed.code == PROBLEM_FENCED_OR_LATE)
		next->pause_ms = FENCED_PAUSE_MS;
	shared_unlock();
	sender_link_raise(&delivery->link, &failed);
}

static bool
take_for_transactions(Delivery *delivery, const Message *message)
{
	OpenTransaction *kafka_txn = &delivery->kafka_txn;

	if (message->type == MESSAGE_SEALED && message->commit_lsn > delivery->fencing.commit_lsn &&
		message->commit_lsn <= delivery->last_commit)
	{
		kafka_txn->sealed_commit = message->commit_lsn;
		kafka_txn->sealed_after = catalog_writer_added();
	}
	else if (message->type == MESSAGE_COMMITTED && delivery->fencing.offered_lsn)
	{
		fencing_note_commit(&delivery->fencing);
		note_commit(delivery);
	}
	else if (message->type == MESSAGE_REWIND)
	{
		delivery->unanswered = 0;
		delivery->refused = NULL;
		delivery->state = DELIVERY_REWINDING;
		kafka_txn->sealed_commit = delivery->fencing.offered_lsn = InvalidXLogRecPtr;
	}
	else if (message->type == MESSAGE_STOPPED)
		kafka_txn->stopped = true;
	else
		return false;
	return true;
}

/* Acts on one message. False if it makes no sense at this point. */
static bool
take(Delivery *delivery, const Message *message)
{
	switch (message->type)
	{
		case MESSAGE_HELLO:
			return true;
		case MESSAGE_STARTED:
			if (delivery->state != DELIVERY_STARTING)
				return false;
			note_started(delivery, message->most_record_bytes);
			return true;
		case MESSAGE_DELIVERED:
			delivery->losses = 0;
			return take_deliveries(delivery, &message->delivered);
		case MESSAGE_REJECTED:
		case MESSAGE_BLOCKED:
			return take_rejection(delivery, &message->rejection, message->type == MESSAGE_REJECTED);
		case MESSAGE_TOPIC_SKIPPED:
			return delivery->skips_unanswered-- > 0;
		case MESSAGE_STATUS:
			take_status(delivery, &message->status);
			return true;
		case MESSAGE_BROKER:
			take_broker(delivery, &message->broker);
			return true;
		case MESSAGE_SERIAL_ANSWER:
			return copy_guard_take(&delivery->guard, &message->serial_answer);
		case MESSAGE_WATCHED:
			topic_watch_take(&message->watched);
			return true;
		case MESSAGE_FAILED:
			take_failure(delivery, message->failed);
		default:
			return delivery->exactly_once && take_for_transactions(delivery, message);
	}
}

static void
take_loss(Delivery *delivery, Instant now)
{
	if (delivery->exactly_once)
		PROBLEM_RAISE(SENDER_LOST, delivery->link.loss);
	if (now - delivery->start_at > STEADY_US)
		delivery->losses = 0;
	probation_note_failure(report_entry);
	strlcpy(delivery->loss, delivery->link.loss, sizeof(delivery->loss));
	delivery->start_at = now + backoff_us(++delivery->losses, MOST_BACKOFF_MS);
	delivery->state = DELIVERY_RECOVERING;
	delivery->refused = NULL;
	delivery->trouble = PROBLEM_NONE;
	keep_topic_troubles(delivery, bytes_of(""));
	delivery->skips_unanswered = 0;
	copy_guard_note_loss(&delivery->guard);
	delivery->unanswered = 0;
	buffer_take_back(delivery->buffer);
	report_brokers(delivery->brokers, 0);
}

static void
advance_safe(Delivery *delivery)
{
	if (!delivery->exactly_once ||
		(!delivery->kafka_txn.oldest_commit && delivery->state != DELIVERY_REWINDING))
		note_commit(delivery);
}

void
delivery_listen(Delivery *delivery, Instant now)
{
	SenderLink *link = &delivery->link;
	Message message;

	sender_link_listen(link, now);
	while (sender_link_next(link, &message))
		if (!take(delivery, &message))
			sender_link_distrust(link);
	topic_watch_store(now);
	if (delivery->state == DELIVERY_RECOVERING && now >= delivery->start_at)
		start_sender(delivery, now);
	else if (link->state == LINK_ENDED && delivery->state != DELIVERY_OFF &&
			 delivery->state != DELIVERY_RECOVERING)
		take_loss(delivery, now);
}

bool
delivery_listen_at_exit(Delivery *delivery)
{
	SenderLink *link = &delivery->link;
	Message message;

	if (!delivery->exactly_once && link->state == LINK_OPEN && !link->out.out_of_memory &&
		byte_queue_receive(&link->in, link->process.socket) == TRANSFER_CLOSED)
		sender_link_distrust(link);
	while (!delivery->exactly_once && protocol_read(&link->in, TO_RELAY, &message) == READ_MESSAGE)
		if (message.type == MESSAGE_DELIVERED && !take_deliveries(delivery, &message.delivered))
			sender_link_distrust(link);
	advance_safe(delivery);
	return !delivery->exactly_once && link->state == LINK_OPEN && delivery->unanswered > 0;
}

static inline bool
is_too_large(const Delivery *delivery, const Event *event)
{
	const uint32 *lengths = event->stored->lengths;

	return event->size > delivery->most_record_bytes &&
		   (event->size > PROTOCOL_MOST_RECORD_BYTES ||
			(size_t) lengths[STORED_KEY] + lengths[STORED_VALUE] + lengths[STORED_HEADERS] >
				delivery->most_record_bytes);
}

/* Whether the event is known to be undeliverable without asking. If so it has its reason. */
static bool
is_faulty(const Delivery *delivery, Event *event)
{
	if (event->skipped && event->reason)
		return true;
	if (!event->has_fault && !is_too_large(delivery, event))
		return false;
	if (!event->reason)
		buffer_set_reason(
			event, &(Verdict){CAUSE_OVER_LIMIT, (int64) delivery->most_record_bytes, NULL_BYTES});
	return true;
}

static void
send_event(Delivery *delivery, Event *event)
{
	Message message;

	Assert(event->state == EVENT_READY && delivery->state == DELIVERY_SENDING);
	Assert(!delivery->exactly_once || delivery->fencing.claim);
	while (delivery->schemas_told < own_schemas_count() &&
		   event->stored->serialization == SERIALIZE_OWN_AVRO)
		sender_link_send(&delivery->link,
						 &(Message){MESSAGE_SCHEMA, .schema = bytes_of(own_schemas_text(
														++delivery->schemas_told))});
	message.type = MESSAGE_RECORD;
	message.record = (RecordPlace){event->ticket, 0, {(char *) event->stored, event->size}};
	if (event->is_shared)
	{
		message.record.offset = (uint32) ((char *) event->stored - delivery->buffer->store.base);
		message.record.bytes.data = NULL;
	}
	delivery->unanswered++;
	event->state = EVENT_SENT;
	delivery->last_commit = event->entry.id.commit_lsn;
	sender_link_send(&delivery->link, &message);
}

/* Returns whether it sent any. */
static bool
forward(Delivery *delivery)
{
	EventQueue *ready = &delivery->buffer->ready;
	bool sent = false;

	while (ready->head && byte_queue_length(&delivery->link.out) < MOST_UNFLUSHED_BYTES)
		if (!is_faulty(delivery, ready->head))
		{
			if (!copy_guard_allows_events(&delivery->guard))
				break;
			send_event(delivery, queue_pop(ready));
			sent = delivery->guard.has_sent = true;
		}
		else if (ready->head->skipped || !delivery->holds_rejected)
			make_dead_letter(delivery, queue_pop(ready));
		else
			break;
	return sent;
}

/* The ready event that on_error = stop holds, or NULL. */
static Event *
held_here(const Delivery *delivery)
{
	Event *event = delivery->buffer->ready.head;

	return event && delivery->holds_rejected && delivery->state == DELIVERY_SENDING &&
				   !event->skipped && is_faulty(delivery, event)
			   ? event
			   : NULL;
}

bool
delivery_can_forward(const Delivery *delivery)
{
	return delivery->state == DELIVERY_SENDING && delivery->link.state == LINK_OPEN &&
		   delivery->buffer->ready.head && byte_queue_length(&delivery->link.out) == 0 &&
		   copy_guard_allows_events(&delivery->guard) && !delivery->waiting_start &&
		   !held_here(delivery);
}

/*
 * Answers SEALED. A relay that starts from this position never reads the transaction's commits
 * again, so the answer waits until their dead letters are safely stored.
 */
static void
send_position(Delivery *delivery)
{
	OpenTransaction *kafka_txn = &delivery->kafka_txn;

	if (!kafka_txn->sealed_commit || catalog_writer_settled() < kafka_txn->sealed_after)
		return;
	fencing_offer(&delivery->fencing, &delivery->link, kafka_txn->sealed_commit,
				  catalog_writer_last_safe_write());
	kafka_txn->sealed_commit = InvalidXLogRecPtr;
}

/*
 * For a relay that has put off taking the transactional id until its first event. fencing_take()
 * waits for the sender's answers and accepts no others, so no serial or skip_topic() may be under
 * way.
 */
static void
take_id_if_due(Delivery *delivery, bool is_stopping)
{
	CopyGuard *guard = &delivery->guard;

	if ((delivery->kafka_txn.stopped = is_stopping))
		return;
	if (guard->publishes && copy_guard_allows_events(guard) && guard->state == GUARD_RESTING &&
		delivery->skips_unanswered == 0)
	{
		fencing_take_late(&delivery->fencing, &delivery->link, delivery->waiting_start);
		delivery->waiting_start = NULL;
	}
	else
		copy_guard_tend(guard, delivery->buffer->ready.head != NULL, clock_now());
}

void
delivery_send(Delivery *delivery, bool forwarding, XLogRecPtr open_commit, Progress progress)
{
	if (delivery->state == DELIVERY_SENDING && delivery->link.state == LINK_OPEN)
		topic_watch_tell(&delivery->link.out);
	if (delivery->waiting_start)
		take_id_if_due(delivery, progress.stopping);
	if (delivery->state == DELIVERY_SENDING && !delivery->waiting_start)
	{
		bool sent = forwarding && forward(delivery);
		const Event *next = delivery->buffer->ready.head;

		if (!progress.stopping)
			copy_guard_tend(&delivery->guard, sent || next, clock_now());
		progress.held |= held_here(delivery) != NULL;
		progress.storing = buffer_is_full(delivery->buffer) && !catalog_writer_is_idle();
		progress.backlog |= next && !progress.held && !progress.stopping;
		progress.commit_ended =
			!delivery->exactly_once || !delivery->last_commit ||
			(next ? next->entry.id.commit_lsn : open_commit) != delivery->last_commit;
		if ((sent && delivery->exactly_once) ||
			memcmp(&progress, &delivery->told, sizeof(Progress)) != 0)
			sender_link_send(&delivery->link, &(Message){MESSAGE_PROGRESS, .progress = progress});
		delivery->told = progress;
		send_position(delivery);
	}
	sender_link_flush(&delivery->link);
	advance_safe(delivery);
}

void
delivery_start_over(Delivery *delivery, Start *start)
{
	Assert(delivery->state == DELIVERY_REWINDING && delivery->skips_unanswered == 0);
	tally_forget_deliveries();
	copy_guard_finish_round(&delivery->guard);
	fencing_take(&delivery->fencing, &delivery->link, start);
	delivery->safe = start->file.delivered;
	delivery->kafka_txn = (OpenTransaction){0};
	delivery->last_commit = InvalidXLogRecPtr;
	delivery->told = (Progress){.commit_ended = true};
	delivery->state = DELIVERY_SENDING;
}

bool
delivery_is_quiet(const Delivery *delivery)
{
	return delivery->state == DELIVERY_SENDING && !buffer_oldest(delivery->buffer) &&
		   !delivery->kafka_txn.oldest_commit && !delivery->kafka_txn.sealed_commit &&
		   !delivery->fencing.offered_lsn;
}

Event *
delivery_blocked_event(const Delivery *delivery)
{
	return delivery->refused ? delivery->refused : held_here(delivery);
}

void
delivery_skip_ready(Delivery *delivery, XLogRecPtr lsn)
{
	EventQueue *ready = &delivery->buffer->ready;
	EventQueue all = *ready;
	Event *event;

	for (*ready = (EventQueue){0}; (event = queue_pop(&all));)
		if (event->has_fault ||
			(event->entry.id.commit_lsn >= lsn &&
			 !(event->entry.id.commit_lsn & EVENT_ID_QUEUED)) ||
			strcmp(event->stored->topic, delivery->skipped_topic) != 0)
			queue_push(ready, event);
		else
		{
			buffer_set_reason(event, &(Verdict){.cause = CAUSE_TOPIC_SKIPPED});
			make_dead_letter(delivery, event);
		}
}
