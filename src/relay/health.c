/*
 * A running relay may have several troubles at once, and its state shows one. The order in
 * health_check() puts a cause before its effects: a lost sender, an event that needs a person, what
 * the sender reports, and last a standstill that nobody has explained.
 */
#include "postgres.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/health.h"
#include "worker/report.h"

#define INTERVAL_US MILLISECONDS(100)
#define LOCK_US SECONDS(1)
#define STALL_US SECONDS(5)

static void
note_ages(Health *health, const Event *oldest, Instant now)
{
	if (!oldest || event_id_compare(&oldest->entry.id, &health->oldest_id) != 0)
	{
		health->oldest_id = oldest ? oldest->entry.id : (EventId){0};
		health->oldest_since = now;
	}
	if (!health->unreplicated ||
		!UPSTREAM_ASK(health->upstream, standby_wait, health->unreplicated))
	{
		health->unreplicated = UPSTREAM_ASK(health->upstream, wal_end);
		health->unreplicated_since = now;
	}
}

/* Why things do not move, where the sender does not say, or NULL. */
static const Problem *
stall(const Health *health, const Delivery *delivery, Instant now)
{
	const Event *oldest = buffer_oldest(delivery->buffer);
	int64 waited = now - health->oldest_since;
	const Problem *obstacle;

	if (waited > LOCK_US && (obstacle = catalog_writer_obstacle()))
		return obstacle;

	if (oldest && oldest->state == EVENT_HELD &&
		(obstacle = rereads_obstacle(health->rereads, oldest->stored->topic, now)))
		return obstacle;
	if (now - health->unreplicated_since > STALL_US &&
		(obstacle = UPSTREAM_ASK(health->upstream, standby_wait, health->unreplicated)))
		return obstacle;
	if (oldest && oldest->state == EVENT_STORING && waited > STALL_US)
		return PROBLEM(AWAITS_SYNCHRONOUS_STANDBYS);

	if (waited > STALL_US || MILLISECONDS(delivery->commit_age_ms) > STALL_US)
		return PROBLEM(KAFKA_SILENT,
					   oldest ? psprintf(" a record for topic \"%s\"", oldest->stored->topic) : "",
					   delivery->last_error[0] ? delivery->last_error : "no answer");
	return NULL;
}

/*
 * A blocked event is shown only once the events before it are delivered. Those may be waiting for
 * something else, such as a broker, and the advice to skip this one would hide that.
 */
static bool
is_in_front(const Delivery *delivery, const Event *event)
{
	const Event *oldest = buffer_oldest(delivery->buffer);

	return oldest == event ||
		   (delivery->exactly_once && oldest->entry.id.commit_lsn == event->entry.id.commit_lsn);
}

static void
show_blocked(const Event *event)
{
	char id[EVENT_ID_SIZE];

	event_id_format(&event->entry.id, id);
	report_blocked_event(&event->entry.id);
	report_problem(problem_hint(PROBLEM(EVENT_UNDELIVERABLE, id, event->reason),
								"%sSELECT pglsn_kafka.skip('%s') makes it a dead letter.",
								event->aged ? "" : "on_error is stop; ", id));
}

void
health_check(Health *health, const Delivery *delivery, Instant now, bool at_once)
{
	const Event *blocked;
	const Problem *problem;

	if (!at_once && now - health->checked_at < INTERVAL_US &&
		delivery->state != DELIVERY_RECOVERING &&
		!(report_entry->status.state == RELAY_STARTING && delivery->answered))
		return;
	health->checked_at = now;
	note_ages(health, buffer_oldest(delivery->buffer), now);
	if (delivery->state == DELIVERY_OFF)
		report_no_brokers();
	else if (delivery->loss[0])
		report_problem(
			problem_detail(PROBLEM(SENDER_LOST, delivery->loss), "Another takes its place."));
	else if ((blocked = delivery_blocked_event(delivery)) && is_in_front(delivery, blocked))
		show_blocked(blocked);
	else if (delivery->trouble)
		report_problem(problem_new(delivery->trouble, delivery->trouble_text));
	else if ((problem = stall(health, delivery, now)))
		report_problem(problem);
	else if (!delivery->answered)
		report_state(RELAY_STARTING, report_entry->status.last_error_at
										 ? NULL /* it stays on view */
										 : "waiting for a Kafka broker to answer");
	else if (report_entry->status.state != RELAY_STREAMING)
		report_state(RELAY_STREAMING, NULL);
}
