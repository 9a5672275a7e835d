#include "postgres.h"

#include "utils/timestamp.h"

#include "common/backoff.h"
#include "sender/batching.h"
#include "sender/dispatcher.h"
#include "relay/catalog_writer.h"
#include "relay/timestamps.h"
#include "sender/topics.h"
#include "settings/settings.h"

#define TOPIC_RETRY_US (250 * 1000)
#define BLOCKED_RETRY_US (5 * USECS_PER_SEC)
#define DRAIN_US (3 * USECS_PER_SEC)
#define CALM_US (500 * 1000) /* without a rejection, before batches are tried again */
#define MOST_BACKOFF_MS 10000

static struct
{
	EventBuffer *buffer;
	ProducerConfig config;
	Producer *producer;
	Topics topics;
	TimestampTz now;
	bool answered; /* by a broker, at some time */
	int in_flight;
	int unfinished; /* in flight, queued or returned */
	Parcel *own_parcel;
	Event *blocked; /* the first that on_error = stop holds */
	Event *faulty;	/* one held for what it is, and so on no topic's queue */

	bool careful;
	int suspects;
	Batching batching;
	TimestampTz rejected_at;

	TimestampTz failed_at; /* 0 unless the producer is to be replaced */
	int failures;
	TimestampTz reopen_at;
	char failure[600]; /* why the last producer was, if through no event's fault */
} d;

static bool
is_transactional(void)
{
	return d.config.transactional_id != NULL;
}

static void
fail_producer(void)
{
	if (!d.failed_at)
		d.failed_at = d.now;
}

static void
set_suspect(Event *event, bool suspect)
{
	d.suspects += (int) suspect - (int) event->suspect;
	event->suspect = suspect;
}

static void
finish(Event *event)
{
	set_suspect(event, false);
	d.unfinished--;
	if (d.faulty == event)
		d.faulty = NULL;
	if (d.blocked == event)
		d.blocked = d.faulty;
}

/* The event, which is on no queue, cannot be delivered through its own fault. */
static void
convict(Event *event)
{
	if (event->skipped || (settings_relay.on_error == ON_ERROR_DEAD_LETTER && !event->overdue))
	{
		finish(event);
		catalog_writer_add(event);
		return;
	}
	set_suspect(event, true);
	if (!d.blocked || event_precedes(event, d.blocked))
		d.blocked = event;
	if (is_transactional() && !d.careful)
		fail_producer();

	if (!event->topic)
		d.faulty = event;
	else
	{
		/* Kafka may change its mind, once a limit is raised or a topic made. */
		topics_enqueue(&d.topics, event, true);
		event->topic->retry_at = d.now + BLOCKED_RETRY_US;
	}
}

static void
note_obstacle(Event *event)
{
	Topic *topic = event->topic;

	if (topic->obstacle != event->parcel.outcome)
		topic->obstacle_since = d.now;
	topic->obstacle = event->parcel.outcome;
	topic->retry_at = d.now + TOPIC_RETRY_US;
	if (is_transactional())
		set_suspect(event, true);
}

/* Returns whether the event can wait at the front of its topic's queue, with the same producer. */
static bool
on_bad_timestamp(Event *event)
{
	/* In a batch with rows' own timestamps, any of those may be the one. */
	if (!event->own_timestamp && (event->alone || !event->topic->has_own_timestamps))
	{
		if (timestamps_note_refusal(event, d.now))
			d.rejected_at = d.now;
		else
			snprintf(d.failure, sizeof(d.failure),
					 "topic \"%s\" refuses the present time as a timestamp. Check this server's "
					 "clock against the brokers', and the topic's message.timestamp.* limits.",
					 event->topic->name);
		return false;
	}
	d.rejected_at = d.now;
	set_suspect(event, true);
	event->unjudged = event->alone;
	return !d.config.gapless;
}

static void
on_failure(Event *event)
{
	Outcome outcome = event->parcel.outcome;
	bool keeps_order = !is_transactional() && event->alone;

	event->state = EVENT_RETURNED;
	if (outcome == OUTCOME_TOO_LARGE && batching_blame_batch(&d.batching, event))
		keeps_order = false;
	else if (outcome == OUTCOME_BAD_TIMESTAMP)
	{
		if ((keeps_order &= on_bad_timestamp(event)))
			topics_enqueue(&d.topics, event, true);
	}
	else if (outcome == OUTCOME_TOO_LARGE || outcome == OUTCOME_REJECTED)
	{
		d.rejected_at = d.now;
		event->overdue = false;
		if (event->alone || outcome == OUTCOME_TOO_LARGE)
			convict(event);
		else
			set_suspect(event, true);
		keeps_order &= !d.config.gapless;
	}
	else if (outcome == OUTCOME_NO_TOPIC || outcome == OUTCOME_NO_PARTITION ||
			 outcome == OUTCOME_DENIED)
	{
		note_obstacle(event);
		if ((keeps_order &= event->lane < 0))
			topics_enqueue(&d.topics, event, true);
	}
	else
	{
		if (outcome == OUTCOME_FAILED)
			snprintf(d.failure, sizeof(d.failure),
					 "Kafka did not take a record for topic \"%s\": %s", event->topic->name,
					 event->parcel.reason);
		keeps_order = false;
	}
	if (!keeps_order)
		fail_producer();
}

static void
on_report(Parcel *parcel)
{
	Event *event;

	if (parcel == d.own_parcel)
	{
		if (parcel->outcome != OUTCOME_OK)
			fail_producer();
		return;
	}
	event = (Event *) ((char *) parcel - offsetof(Event, parcel));
	d.in_flight--;
	topics_note_report(event, d.now);
	if (parcel->outcome != OUTCOME_OK)
	{
		on_failure(event);
		return;
	}
	finish(event);
	event->state = EVENT_DELIVERED;
	ledger_settle(&event->entry);
	report_delivered(&event->topic->tally, event, d.now);
	if (!d.failed_at)
	{
		d.failures = 0;
		d.failure[0] = '\0';
	}
}

static void
open_producer(void)
{
	d.producer = producer_open(&d.config);
	d.batching = (Batching){.limit = producer_batch_bytes(d.producer)};
}

void
dispatcher_init(EventBuffer *buffer, ProducerConfig config)
{
	d.buffer = buffer;
	d.config = config;
	d.config.report = on_report;
	d.config.gapless = !is_transactional();
	topics_init(&d.topics);
	if (config.brokers[0])
		open_producer();
}

Producer *
dispatcher_producer(void)
{
	return d.producer;
}

bool
dispatcher_was_answered(void)
{
	return d.answered = d.answered || (d.producer && producer_was_answered(d.producer));
}

bool
dispatcher_is_open(void)
{
	return d.config.brokers[0] && !d.blocked && !(is_transactional() && (d.failed_at || d.careful));
}

void
dispatcher_add(Event *event)
{
	d.unfinished++;
	if (event->parcel.record.fault.data)
	{
		convict(event);
		return;
	}
	event->topic = topics_find(&d.topics, event->parcel.record.topic);
	event->topic->has_own_timestamps |= event->own_timestamp;
	topics_enqueue(&d.topics, event, false);
}

bool
dispatcher_send_own(ProducerTopic *topic, Parcel *parcel)
{
	d.own_parcel = parcel;
	parcel->outcome = OUTCOME_QUEUE_FULL;
	return producer_send(topic, parcel);
}

void
dispatcher_poll(TimestampTz now)
{
	const BrokerStats *brokers;
	int count;

	d.now = now;
	if (!d.producer)
		return;
	producer_poll(d.producer);
	if ((brokers = producer_broker_stats(d.producer, &count)))
		report_brokers(brokers, count);
}

/* While suspects are tried, the rest of a missing topic's events can be judged with the first. */
static void
suspect_topic(const Topic *topic)
{
	for (Event *event = buffer_oldest(d.buffer); event; event = buffer_after(event))
		if (event->topic == topic && event->state == EVENT_RETURNED)
		{
			set_suspect(event, true);
			topics_enqueue(&d.topics, event, false);
		}
}

/* The producer would not even take the topic's first event. */
static void
on_refusal(Topic *topic)
{
	Event *event = topic->queue.head;
	Outcome outcome = event->parcel.outcome;

	if (outcome == OUTCOME_NO_TOPIC || outcome == OUTCOME_NO_PARTITION || outcome == OUTCOME_DENIED)
	{
		note_obstacle(event);
		if (is_transactional() && !d.careful)
			fail_producer();
		else if (topics_is_beyond_hope(topic, d.now))
		{
			topic->retry_at = 0;
			convict(queue_pop(&topic->queue));
			if (is_transactional() && outcome == OUTCOME_NO_TOPIC && !topic->queue.head)
				suspect_topic(topic);
		}
	}
	else if (outcome == OUTCOME_OVER_LIMIT || outcome == OUTCOME_REJECTED)
		convict(queue_pop(&topic->queue));
	else if (outcome != OUTCOME_QUEUE_FULL)
		fail_producer();
}

static void
send_topic(Topic *topic)
{
	Event *event;

	if (!topic->handle)
		topic->handle = producer_topic(d.producer, topic->name);
	topics_start_burst(topic, d.batching.limit);
	while ((event = topic->queue.head) && !d.failed_at && topic->retry_at <= d.now &&
		   !(d.blocked && event_precedes(d.blocked, event)) &&
		   topics_may_send(&d.topics, topic, d.careful, d.now))
	{
		timestamps_stamp(event, d.now);
		if (event->unjudged)
		{
			event->unjudged = false;
			timestamps_judge(event, d.producer, d.now);
			convict(queue_pop(&topic->queue));
		}
		else if (producer_send(topic->handle, &event->parcel))
		{
			topics_note_sent(topic);
			d.in_flight++;
		}
		else if (event->parcel.outcome == OUTCOME_QUEUE_FULL)
			return;
		else
			on_refusal(topic);
	}
}

/* Returns whether what was sent should leave now. With a backlog only a full burst need do so. */
static bool
send_all(bool backlog)
{
	Topic **link = &d.topics.waiting;
	bool urgent = false;

	while (*link)
	{
		Topic *topic = *link;
		int before = topic->in_flight;

		send_topic(topic);
		urgent |= topic->in_flight > before && (!backlog || topic->queue.head);
		if (!(topic->waiting = topic->queue.head != NULL))
			*link = topic->next_waiting;
		else
			link = &topic->next_waiting;
	}
	return urgent;
}

/* Rebuilds the queues, in the order of the stream, once nothing can be in flight. */
static void
requeue(bool only_suspects)
{
	topics_reset(&d.topics, !is_transactional());
	for (Event *event = buffer_oldest(d.buffer); event; event = buffer_after(event))
		if (event->topic && event->state != EVENT_KEPT && event->state != EVENT_DELIVERED)
		{
			event->state = EVENT_RETURNED;
			if (event->suspect || !only_suspects)
				topics_enqueue(&d.topics, event, false);
		}
	d.in_flight = 0;
	d.failed_at = 0;
}

void
dispatcher_try_suspects(void)
{
	d.careful = true;
	requeue(true);
}

int
dispatcher_batch_bytes(void)
{
	int smaller = batching_smaller_size(&d.batching);

	return smaller ? smaller : d.config.batch_bytes;
}

static bool
is_calm(void)
{
	return d.suspects == 0 && d.now - d.rejected_at > CALM_US;
}

/* Waits a while for the last reports first, since each one spares a duplicate. */
static void
replace_producer(void)
{
	const char *fatal = producer_fatal_error(d.producer);
	Producer *old = d.producer;

	if (d.in_flight > 0 && d.now - d.failed_at < DRAIN_US)
	{
		producer_withdraw(d.producer);
		return;
	}
	if (!dispatcher_blames_events() && (fatal || !d.careful || d.failure[0]))
	{
		d.reopen_at = d.now + (int64) backoff_ms(++d.failures, MOST_BACKOFF_MS, random()) * 1000;
		if (fatal && !d.failure[0])
			snprintf(d.failure, sizeof(d.failure), "the Kafka producer failed: %s", fatal);
	}
	d.producer = NULL;
	producer_close(old);
	requeue(false);
	d.careful = !is_calm();
	d.config.gapless = !d.careful;
	d.config.batch_bytes = dispatcher_batch_bytes();
}

bool
dispatcher_work(TimestampTz now, bool backlog)
{
	d.now = now;
	if (d.producer && producer_fatal_error(d.producer))
	{
		/* The reports that explain it may have come since the last poll. */
		producer_poll(d.producer);
		fail_producer();
	}
	if (!is_transactional())
	{
		/* Going back to batches takes a new producer too, when nothing is in flight. */
		if (d.producer && d.careful && is_calm() && !d.failed_at)
		{
			if (d.in_flight > 0)
				return false;
			fail_producer();
		}
		if (d.producer && d.failed_at)
			replace_producer();
		if (!d.producer && d.config.brokers[0] && now >= d.reopen_at)
			open_producer();
	}
	if (!d.producer || d.failed_at || !send_all(backlog))
		return false;
	producer_hurry(d.producer);
	return true;
}

bool
dispatcher_is_idle(void)
{
	return d.unfinished == 0;
}

bool
dispatcher_all_sent(void)
{
	return d.unfinished == d.in_flight;
}

int
dispatcher_in_flight(void)
{
	return d.in_flight;
}

bool
dispatcher_has_failed(void)
{
	return d.failed_at != 0;
}

bool
dispatcher_blames_events(void)
{
	return d.batching.refused > 0 || d.rejected_at >= d.failed_at ||
		   (is_transactional() && d.suspects > 0);
}

bool
dispatcher_has_suspects(void)
{
	return d.suspects > 0;
}

Event *
dispatcher_blocked_event(void)
{
	return d.blocked;
}

bool
dispatcher_skip(void)
{
	Event *event = d.blocked;

	if (event->topic)
	{
		if (event->topic->queue.head != event)
			return false;
		queue_pop(&event->topic->queue);
		event->topic->retry_at = 0;
	}
	event->skipped = true;
	convict(event);
	return true;
}

const Event *
dispatcher_stuck_event(void)
{
	const Event *first = topics_first_obstructed(&d.topics);

	return first && !(d.blocked && event_precedes(d.blocked, first)) ? first : d.blocked;
}

char *
dispatcher_trouble(TimestampTz now, const char **kind)
{
	char *text;

	*kind = "outage";
	if (d.producer && (text = producer_outage(d.producer, now)))
		return text;
	if ((*kind = text = topics_trouble(&d.topics, buffer_oldest(d.buffer))))
		return text;
	*kind = "failure";
	return d.failure[0] && (d.unfinished > 0 || !d.producer) ? d.failure : NULL;
}
