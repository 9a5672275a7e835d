/*
 * Writes the figures in Prometheus's text format. A figure that is not known has no sample, so that
 * it is never taken for zero. The series pg_listener_* keep the dashboards of those who come from
 * pg_listener working.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "metrics/figures.h"
#include "metrics/prometheus.h"
#include "retention/state.h"
#include "server/problem.h"
#include "server/readable.h"
#include "store/capture_state.h"

#define PREFIX EXTENSION_NAME "_"
#define MAX_FAMILIES 80

/* The format wants the samples of a series together, so each gathers its own. */
typedef struct Family
{
	const char *name;
	StringInfoData text;
} Family;

typedef struct Page
{
	int count;
	Family families[MAX_FAMILIES];
} Page;

/*
 * The text so far of a series, begun if it is new. Without a `type`, a name with _total is a
 * counter.
 */
static StringInfo
family(Page *page, const char *name, const char *type, const char *help)
{
	Family *found;

	for (int i = 0; i < page->count; i++)
	{
		if (strcmp(page->families[i].name, name) == 0)
			return &page->families[i].text;
	}
	if (page->count == MAX_FAMILIES)
		PROBLEM_RAISE(TOO_MANY_SERIES);
	if (!type)
		type = strstr(name, "_total") ? "counter" : "gauge";
	found = &page->families[page->count++];
	found->name = name;
	initStringInfo(&found->text);
	appendStringInfo(&found->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
	return &found->text;
}

/* A list of labels with one more. */
static char *
with_label(const char *labels, const char *name, const char *value)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s%s%s=\"", labels, *labels ? "," : "", name);
	for (const char *c = readable_bytes(value, PG_UTF8); *c; c++)
	{
		if (*c == '\\' || *c == '"' || *c == '\n')
			appendStringInfoChar(&text, '\\');
		appendStringInfoChar(&text, (char) (*c == '\n' ? 'n' : *c));
	}
	appendStringInfoChar(&text, '"');
	return text.data;
}

static char *
seconds(int64 microseconds)
{
	return psprintf("%lld.%06d", (long long) (microseconds / USECS_PER_SEC),
					(int) (microseconds % USECS_PER_SEC));
}

static void
add_sample(Page *page, const char *name, const char *labels, const char *value, const char *help)
{
	appendStringInfo(family(page, name, NULL, help), *labels ? "%s{%s} %s\n" : "%s%s %s\n", name,
					 labels, value);
}

static void
add_number(Page *page, const char *name, const char *labels, uint64 value, const char *help)
{
	add_sample(page, name, labels, psprintf("%llu", (unsigned long long) value), help);
}

static void
add_if_known(Page *page, const char *name, const char *labels, int64 value, const char *help)
{
	if (value != FIGURE_UNKNOWN)
		add_number(page, name, labels, (uint64) value, help);
}

static void
add_duration(Page *page, const char *name, const char *labels, int64 microseconds, const char *help)
{
	if (microseconds != FIGURE_UNKNOWN)
		add_sample(page, name, labels, seconds(microseconds), help);
}

static void
add_lsn(Page *page, const char *name, const char *labels, XLogRecPtr lsn, const char *help)
{
	if (!XLogRecPtrIsInvalid(lsn))
		add_number(page, name, labels, lsn, help);
}

static void
add_time(Page *page, const char *name, const char *labels, TimestampTz time, const char *help)
{
	const int64 epoch = (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY;

	if (time != 0)
		add_sample(page, name, labels, seconds(time + epoch), help);
}

static void
add_pg_listener(Page *page, const List *all)
{
	uint64 delivered = 0;
	uint64 errors = 0;
	uint64 buffered = 0;
	uint64 heartbeats = 0;
	XLogRecPtr lowest = InvalidXLogRecPtr;

	foreach_ptr(const Figures, figures, all)
	{
		delivered += figures->status->counters.events_delivered;
		errors += figures->status->counters.errors;
		buffered += figures->status->buffer_bytes;
		heartbeats += figures->status->counters.heartbeats;
		if (!XLogRecPtrIsInvalid(figures->confirmed_lsn) &&
			(XLogRecPtrIsInvalid(lowest) || figures->confirmed_lsn < lowest))
			lowest = figures->confirmed_lsn;
	}
	add_number(page, "pg_listener_processed_messages_total", "", delivered,
			   "Events delivered, in all databases.");
	add_number(page, "pg_listener_last_committed_wal_location", "", lowest,
			   "The lowest confirmed WAL position of any database.");
	add_number(page, "pg_listener_logged_errors_total", "", errors, "Errors, in all databases.");
	add_number(page, "pg_listener_raw_buffer_bytes", "", buffered,
			   "Memory for events that await Kafka, in all databases.");
	add_number(page, "pg_listener_received_heartbeats_total", "", heartbeats,
			   "Keepalive messages from the walsenders of all databases.");
}

static void
add_retained_wal(Page *page, const Figures *figures)
{
	add_if_known(page, PREFIX "retained_wal_bytes",
				 with_label("", "database", figures->status->database), figures->retained_wal_bytes,
				 "WAL that the server keeps for the slot.");
}

static void
add_gauges(Page *page, const char *labels, const Figures *figures)
{
	const RelayStatus *status = figures->status;

	for (int state = RELAY_STARTING; state <= RELAY_WAITING; state++)
		add_number(page, PREFIX "state", with_label(labels, "state", shared_state_name(state)),
				   state == (int) status->state, "1 for the state that the relay is in.");
	add_number(page, PREFIX "info",
			   with_label(with_label(labels, "slot", status->slot), "decoder", status->decoder), 1,
			   "Always 1; the labels name the relay's slot and decoder.");
	add_if_known(page, PREFIX "pid", labels, status->pid > 0 ? status->pid : FIGURE_UNKNOWN,
				 "The relay's process id.");
	add_lsn(page, PREFIX "received_lsn", labels, status->received_lsn,
			"The WAL position that the relay has read to.");
	add_lsn(page, PREFIX "confirmed_lsn", labels, figures->confirmed_lsn,
			"The WAL position before which every event is delivered.");
	add_if_known(page, PREFIX "lag_bytes", labels, figures->lag_bytes,
				 "WAL beyond the confirmed position.");
	add_duration(page, PREFIX "lag_seconds", labels, figures->lag_us,
				 "Age of the oldest commit known to be undelivered.");
	add_retained_wal(page, figures);
	add_if_known(page, PREFIX "dead_letters_waiting", labels, figures->dead_letters_waiting,
				 "Rows in the table of dead letters.");
	add_number(page, PREFIX "events_in_flight", labels, status->events_in_flight,
			   "Events that await Kafka.");
	add_number(page, PREFIX "buffer_bytes", labels, status->buffer_bytes,
			   "Memory for events that await Kafka.");
	add_number(page, PREFIX "blocked_on_event", labels, status->blocked_event_id[0] != '\0',
			   "1 while the relay holds at an event that it cannot deliver.");
	add_time(page, PREFIX "last_delivery_timestamp_seconds", labels,
			 status->counters.last_delivery_at, "When Kafka last acknowledged an event.");
	add_time(page, PREFIX "last_error_timestamp_seconds", labels, status->last_error_at,
			 "When the last error happened.");
	add_time(page, PREFIX "stats_reset_timestamp_seconds", labels, status->stats_reset,
			 "When the counters were last zero.");
}

static void
add_counters(Page *page, const char *labels, const RelayCounters *counters)
{
	add_number(page, PREFIX "events_received_total", labels, counters->events_received,
			   "Events read from the slot.");
	add_number(page, PREFIX "events_delivered_total", labels, counters->events_delivered,
			   "Events that Kafka acknowledged.");
	add_number(page, PREFIX "bytes_delivered_total", labels, counters->bytes_delivered,
			   "Size of the events that Kafka acknowledged.");
	add_number(page, PREFIX "dead_letters_total", labels, counters->dead_letters,
			   "Events stored as dead letters.");
	add_number(page, PREFIX "errors_total", labels, counters->errors, "Errors that the relay met.");
	add_number(page, PREFIX "heartbeats_total", labels, counters->heartbeats,
			   "Keepalive messages from the walsender.");
	add_number(page, PREFIX "restarts_total", labels, counters->restarts,
			   "Times that the relay was started again.");
}

static void
add_latency(Page *page, const char *labels, const RelayCounters *counters)
{
	const char *name = PREFIX "delivery_latency_seconds";
	StringInfo text =
		family(page, name, "histogram", "Time from an event's commit to Kafka's acknowledgement.");
	unsigned long long count = 0;

	for (int i = 0; i <= SHARED_LATENCY_BOUNDS; i++)
	{
		const char *bound = i < SHARED_LATENCY_BOUNDS
								? psprintf("%g", (double) shared_latency_bounds[i] / USECS_PER_SEC)
								: "+Inf";

		count += counters->latency_counts[i];
		appendStringInfo(text, "%s_bucket{%s,le=\"%s\"} %llu\n", name, labels, bound, count);
	}
	appendStringInfo(text, "%s_sum{%s} %.6f\n", name, labels,
					 (double) counters->latency_sum_us / USECS_PER_SEC);
	appendStringInfo(text, "%s_count{%s} %llu\n", name, labels, count);
}

static void
add_topic(Page *page, const char *relay_labels, const TopicFigures *figures)
{
	const char *labels = with_label(relay_labels, "topic", figures->topic);
	const TopicStats *topic = figures->counters;

	add_if_known(page, PREFIX "topic_events_waiting", labels, figures->waiting.events,
				 "Events that the relay has read and Kafka does not have yet, by topic.");
	add_duration(page, PREFIX "topic_lag_seconds", labels, figures->waiting.lag_us,
				 "Age of the oldest commit among a topic's waiting events.");
	add_number(page, PREFIX "topic_problem", labels, figures->waiting.problem != NULL,
			   "1 while the view topic_stats names a problem for the topic.");
	if (!topic)
		return;
	add_number(page, PREFIX "topic_events_delivered_total", labels, topic->events_delivered,
			   "Events that Kafka acknowledged, by topic.");
	add_number(page, PREFIX "topic_bytes_delivered_total", labels, topic->bytes_delivered,
			   "Size of the events that Kafka acknowledged, by topic.");
	add_number(page, PREFIX "topic_dead_letters_total", labels, topic->dead_letters,
			   "Events stored as dead letters, by topic.");
	add_time(page, PREFIX "topic_last_delivery_timestamp_seconds", labels, topic->last_delivery_at,
			 "When Kafka last acknowledged an event, by topic.");
}

static void
add_broker(Page *page, const char *relay_labels, const BrokerStats *broker)
{
	const char *labels = with_label(with_label(relay_labels, "address", broker->address), "node_id",
									psprintf("%d", broker->node_id));

	add_number(page, PREFIX "broker_up", labels, strcmp(broker->state, "up") == 0,
			   "1 while the relay is connected and logged in to the broker.");
	add_number(page, PREFIX "broker_state", with_label(labels, "state", broker->state), 1,
			   "Always 1; the label is the state of the connection to the broker.");
	if (broker->rtt_us > 0)
		add_sample(page, PREFIX "broker_rtt_seconds", labels, seconds(broker->rtt_us),
				   "Mean round-trip time of recent requests to the broker.");
	add_number(page, PREFIX "broker_errors_total", labels, broker->errors,
			   "Errors on the connection to the broker.");
}

static void
add_retention(Page *page, const char *relay_labels, const RelayStatus *relay,
			  const RetentionStatus *status)
{
	const char *labels = with_label(relay_labels, "table", status->table);
	const RetentionProgress *progress = &status->progress;

	for (int state = RETENTION_RUNNING; state <= RETENTION_STOPPED; state++)
		add_number(page, PREFIX "retention_state",
				   with_label(labels, "state", retention_state_name(state)),
				   state == (int) retention_state_of(relay, status),
				   "1 for the state that the table's retention is in.");
	add_number(page, PREFIX "retention_rows_deleted_total", labels, progress->rows_deleted,
			   "Rows that retention removed, those of dropped partitions too.");
	add_number(page, PREFIX "retention_partitions_dropped_total", labels,
			   progress->partitions_dropped, "Partitions that retention dropped.");
	add_time(page, PREFIX "retention_last_pass_timestamp_seconds", labels, progress->last_pass_at,
			 "When retention last finished a pass over the table.");
	add_time(page, PREFIX "retention_caught_up_timestamp_seconds", labels, progress->caught_up_to,
			 "Retention has dealt with the rows that were committed and old enough by then.");
}

/*
 * A table's lag is its topic's. That is repeated here, since only the first topics and those that
 * are behind have series of their own.
 */
static void
add_capture(Page *page, const char *relay_labels, const Figures *figures,
			const CaptureStatus *capture)
{
	const char *labels =
		with_label(with_label(relay_labels, "table", capture->table), "topic", capture->topic);
	Waiting waiting = figures_waiting(figures, capture->topic);

	for (CapturePhase phase = 0; phase < CAPTURE_PHASE_COUNT; phase++)
		add_number(page, PREFIX "capture_state",
				   with_label(labels, "state", capture_state_phase_name(phase)),
				   phase == capture->phase, "1 for the state that the captured table is in.");
	add_time(page, PREFIX "capture_stale_since_timestamp_seconds", labels, capture->stale_since,
			 "Since when the table's topic may differ from the table.");
	add_time(page, PREFIX "capture_verified_timestamp_seconds", labels, capture->verified_at,
			 "When verify() last compared the table with its topic.");
	add_if_known(
		page, PREFIX "capture_events_waiting", labels, waiting.events,
		"Events for the table's topic that the relay has read and Kafka does not have yet.");
	add_duration(page, PREFIX "capture_lag_seconds", labels, waiting.lag_us,
				 "Age of the oldest commit among those events.");
}

static void
add_relay(Page *page, const Figures *figures)
{
	const RelayStatus *status = figures->status;
	const char *labels = with_label("", "database", status->database);
	List *topics = figures_topics(figures);
	List *captures = shared_lists_captures(status->database_oid);

	add_gauges(page, labels, figures);
	add_counters(page, labels, &status->counters);
	add_latency(page, labels, &status->counters);
	foreach_ptr(const TopicFigures, topic, topics)
		add_topic(page, labels, topic);
	foreach_ptr(const CaptureStatus, capture, captures)
		add_capture(page, labels, figures, capture);
	for (int i = 0; i < status->broker_count; i++)
		add_broker(page, labels, &status->brokers[i]);
	for (int i = 0; i < status->retention_count; i++)
		add_retention(page, labels, status, &status->retentions[i]);
}

char *
prometheus_text(void)
{
	List *all = figures_collect();
	List *unlisted = figures_unlisted(all);
	Page page = {0};
	bool launcher_failed = shared_copy_error(shared->launcher_error)[0] != '\0';
	StringInfoData text;

	add_pg_listener(&page, all);
	add_number(&page, PREFIX "launcher_error", "", launcher_failed,
			   "1 while pglsn_kafka.databases cannot be obeyed.");
	foreach_ptr(const Figures, figures, all)
		add_relay(&page, figures);
	add_number(&page, PREFIX "unlisted_slots", "", list_length(unlisted),
			   "Slots of databases that have been taken out of pglsn_kafka.databases.");
	foreach_ptr(const Figures, figures, unlisted)
		add_retained_wal(&page, figures);

	initStringInfo(&text);
	for (int i = 0; i < page.count; i++)
		appendStringInfoString(&text, page.families[i].text.data);
	return text.data;
}
