#include "postgres.h"

#include "common/hashfn.h"
#include "pgstat.h"
#include "utils/timestamp.h"

#include "relay/report.h"
#include "settings/settings.h"
#include "server/encoding.h"

#define REPEAT_LOG_MS (5 * 60 * 1000)

SharedRelay *report_entry;

static struct
{
	uint64 received;
	uint64 heartbeats;
	uint64 latency_counts[SHARED_LATENCY_BOUNDS + 1];
	uint64 latency_sum_us;
	TimestampTz delivered_at;
	Tally *changed;
} pending;

static uint32 trouble_hash; /* of the trouble being shown, or 0 */

static bool
is_trouble(RelayState state)
{
	return state == RELAY_RETRYING || state == RELAY_BLOCKED;
}

static void
publish_state(RelayState state, const char *text)
{
	RelayStatus *status = &report_entry->status;
	char message[SHARED_ERROR_SIZE];

	if (text)
		encoding_publish(message, sizeof(message), text);
	shared_lock(LW_EXCLUSIVE);
	status->state = state;
	if (text && strcmp(status->last_error, message) != 0)
	{
		strcpy(status->last_error, message);
		status->last_error_at = 0;
	}

	/* An error stays on view after it has healed. A note, which has no time, does not. */
	if (is_trouble(state))
		status->last_error_at = GetCurrentTimestamp();
	else if (!text && !status->last_error_at)
		status->last_error[0] = '\0';
	if (state != RELAY_BLOCKED)
		status->blocked_event_id[0] = '\0';
	shared_unlock();
	pgstat_report_activity(state == RELAY_STREAMING ? STATE_RUNNING : STATE_IDLE,
						   text ? psprintf("%s: %s", shared_state_name(state), text)
								: shared_state_name(state));
}

void
report_state(RelayState state, const char *note)
{
	trouble_hash = 0;
	publish_state(state, note);
}

/* Shows the trouble, and returns whether it is time to log it. */
static bool
publish_trouble(RelayState state, const char *kind, const char *text)
{
	RestartState *restart_state = &report_entry->control.restart_state;
	uint32 hash = hash_bytes((const unsigned char *) kind, (int) strlen(kind)) | 1;
	TimestampTz now = GetCurrentTimestamp();
	bool due;

	publish_state(state, text);
	shared_lock(LW_EXCLUSIVE);
	due = hash != restart_state->logged_hash ||
		  TimestampDifferenceExceeds(restart_state->logged_at, now, REPEAT_LOG_MS);
	if (due)
	{
		restart_state->logged_hash = hash;
		restart_state->logged_at = now;
	}
	report_entry->status.counters.errors += due || hash != trouble_hash;
	shared_unlock();
	trouble_hash = hash;
	return due;
}

void
report_trouble(RelayState state, const char *kind, const char *text)
{
	if (publish_trouble(state, kind, text))
		ereport(WARNING, errmsg("pglsn_kafka relay of database \"%s\" is %s: %s",
								report_entry->status.database, shared_state_name(state), text));
}

/* Whether an error may pass by itself. */
static bool
is_transient(int code)
{
	switch (ERRCODE_TO_CATEGORY(code))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_OPERATOR_INTERVENTION:
			return true;
		case ERRCODE_INSUFFICIENT_RESOURCES:
			return code != ERRCODE_CONFIGURATION_LIMIT_EXCEEDED;
		default:
			return code == ERRCODE_OBJECT_IN_USE || code == ERRCODE_LOCK_NOT_AVAILABLE ||
				   code == ERRCODE_IO_ERROR;
	}
}

void
report_error(const ErrorData *error)
{
	RelayState state = is_transient(error->sqlerrcode) ? RELAY_RETRYING : RELAY_BLOCKED;
	char *text = psprintf("%s.%s%s%s%s", error->message, error->detail ? " " : "",
						  error->detail ? error->detail : "", error->hint ? " " : "",
						  error->hint ? error->hint : "");

	report_blocked_event(NULL);
	if (publish_trouble(state, state == RELAY_BLOCKED ? error->message : error->message_id, text))
		ereport(WARNING, errcode(error->sqlerrcode),
				errmsg("pglsn_kafka relay of database \"%s\" is %s: %s",
					   report_entry->status.database, shared_state_name(state), error->message),
				error->detail ? errdetail_internal("%s", error->detail) : 0,
				error->hint ? errhint("%s", error->hint) : 0);
}

void
report_blocked_event(const Event *event)
{
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.blocked_event_id[0] = '\0';
	if (event)
		event_id_format(&event->parcel.id, report_entry->status.blocked_event_id);
	shared_unlock();
}

void
report_slot(const char *slot, const char *plugin)
{
	const char *decoder = strcmp(plugin, settings_plugin_name(DECODER_NATIVE)) == 0
							  ? settings_decoder_name(DECODER_NATIVE)
							  : plugin;

	shared_lock(LW_EXCLUSIVE);
	strlcpy(report_entry->status.slot, slot, NAMEDATALEN);
	strlcpy(report_entry->status.decoder, decoder, NAMEDATALEN);
	shared_unlock();
}

void
report_brokers(const BrokerStats *brokers, int count)
{
	shared_lock(LW_EXCLUSIVE);
	memcpy(report_entry->status.brokers, brokers, sizeof(BrokerStats) * count);
	report_entry->status.broker_count = count;
	shared_unlock();
}

void
report_received(void)
{
	pending.received++;
}

void
report_heartbeat(void)
{
	pending.heartbeats++;
}

void
report_delivered(Tally *tally, const Event *event, TimestampTz now)
{
	int64 latency = Max(now - event->commit_time, 0);
	int bucket = 0;

	while (bucket < SHARED_LATENCY_BOUNDS && latency > shared_latency_bounds[bucket])
		bucket++;
	pending.latency_counts[bucket]++;
	pending.latency_sum_us += (uint64) latency;
	pending.delivered_at = now;
	if (tally->events++ == 0)
	{
		tally->next_changed = pending.changed;
		pending.changed = tally;
	}
	tally->bytes += event->parcel.record.value.length;
}

/* `place` is where to look first, and receives where the topic is. The caller holds the lock. */
static TopicStats *
find_topic(RelayCounters *counters, const char *topic, int *place)
{
	if (*place < counters->topic_count && strcmp(counters->topics[*place].topic, topic) == 0)
		return &counters->topics[*place];
	if (*place == SHARED_MAX_TOPICS && counters->topic_count == SHARED_MAX_TOPICS)
		return &counters->other_topics;
	for (*place = 0; *place < counters->topic_count; (*place)++)
		if (strcmp(counters->topics[*place].topic, topic) == 0)
			return &counters->topics[*place];
	if (*place == SHARED_MAX_TOPICS)
		return &counters->other_topics;
	strlcpy(counters->topics[counters->topic_count++].topic, topic, TOPIC_MAX_LENGTH + 1);
	return &counters->topics[*place];
}

void
report_dead_letter(const Event *event)
{
	RelayCounters *counters = &report_entry->status.counters;
	Bytes topic = event->parcel.record.topic;
	int place = 0;

	shared_lock(LW_EXCLUSIVE);
	counters->dead_letters++;
	report_entry->status.dead_letters_waiting++;
	(topic_is_legal(topic) ? find_topic(counters, topic.data, &place) : &counters->other_topics)
		->dead_letters++;
	shared_unlock();
}

void
report_letters_waiting(uint64 count)
{
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.letters_counted = true;
	report_entry->status.dead_letters_waiting = count;
	shared_unlock();
}

static void
publish_deliveries(RelayCounters *counters)
{
	for (Tally *tally = pending.changed; tally; tally = tally->next_changed)
	{
		TopicStats *topic = find_topic(counters, tally->topic, &tally->place);

		topic->events_delivered += tally->events;
		topic->bytes_delivered += tally->bytes;
		counters->events_delivered += tally->events;
		counters->bytes_delivered += tally->bytes;
		counters->last_delivery_at = topic->last_delivery_at = pending.delivered_at;
		tally->events = tally->bytes = 0;
	}
	for (int i = 0; i <= SHARED_LATENCY_BOUNDS; i++)
	{
		counters->latency_counts[i] += pending.latency_counts[i];
		pending.latency_counts[i] = 0;
	}
	counters->latency_sum_us += pending.latency_sum_us;
	pending.latency_sum_us = 0;
	pending.changed = NULL;
	report_entry->control.restart_state.made_progress = true;
}

void
report_progress(const EventBuffer *buffer, XLogRecPtr received, XLogRecPtr confirmed,
				TimestampTz oldest_commit, bool with_deliveries)
{
	RelayStatus *status = &report_entry->status;

	shared_lock(LW_EXCLUSIVE);
	status->received_lsn = received;
	status->confirmed_lsn = confirmed;
	status->oldest_commit_at = oldest_commit;
	status->events_in_flight = buffer->ledger.count;
	status->buffer_bytes = buffer->bytes;
	status->counters.events_received += pending.received;
	status->counters.heartbeats += pending.heartbeats;
	pending.received = pending.heartbeats = 0;
	if (with_deliveries && pending.changed)
		publish_deliveries(&status->counters);
	shared_unlock();
}
