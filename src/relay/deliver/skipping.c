/*
 * A session puts its request in shared memory and waits. skip() names the one event that is held.
 * skip_topic() covers all that committed before the call, so it lasts until the stream has come
 * that far.
 */
#include "postgres.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/deliver/skipping.h"
#include "worker/worker.h"

/*
 * If other topics keep the buffer full, the stream cannot reach the end of a skip_topic(). The
 * request is then answered once nothing has been settled for this long.
 */
#define STUCK_US SECONDS(1)

static bool
is_asked_for(const EventId *id)
{
	const RelayControl *control = worker_control();
	EventId asked;

	return request_pending(&control->skip) && event_id_parse(control->skip_id, &asked) &&
		   event_id_compare(&asked, id) == 0;
}

static bool
event_is_done(const Delivery *delivery)
{
	return is_asked_for(&delivery->last_skipped) && !catalog_writer_has_unstored();
}

static bool
topic_is_done(const Skipping *skipping, const Delivery *delivery, XLogRecPtr received, Instant now)
{
	return skipping->topic_ticket && delivery->skips_unanswered == 0 &&
		   delivery->state != DELIVERY_REWINDING && !catalog_writer_has_unstored() &&
		   (received >= worker_control()->topic_skip.before_lsn ||
			(buffer_is_full(delivery->buffer) && now - skipping->settled_at > STUCK_US));
}

/*
 * Has the sender reject this topic's records, and counts the dead letters from 0. NULL ends that.
 */
static void
begin_topic(Delivery *delivery, const char *topic)
{
	strlcpy(delivery->skipped_topic, topic ? topic : "", sizeof(delivery->skipped_topic));
	delivery->topic_letters = 0;
	if (!topic || delivery->state != DELIVERY_SENDING)
		return;
	sender_link_send(&delivery->link, &(Message){MESSAGE_SKIP_TOPIC, .topic = bytes_of(topic)});
	delivery->skips_unanswered++;
}

/*
 * Serves skip_topic(). Its count of dead letters is kept in shared memory, since another relay may
 * have to finish the work.
 */
static void
skip_topic(Skipping *skipping, Delivery *delivery, Instant now)
{
	const TopicSkip *skip = &worker_control()->topic_skip;
	uint64 request = request_pending(&skip->request) ? skip->request.asked : 0;

	if (request != skipping->topic_ticket)
	{
		begin_topic(delivery, request ? skip->topic : NULL);
		*skipping = (Skipping){request, delivery->buffer->settled, now};
	}
	if (!request)
		return;
	delivery_skip_ready(delivery, skip->before_lsn);
	if (skipping->settled != delivery->buffer->settled)
		*skipping = (Skipping){request, delivery->buffer->settled, now};
	if (delivery->topic_letters > 0 && !catalog_writer_has_unstored())
	{
		TopicSkip *live = &worker_lock_control()->topic_skip;

		live->letters += live->request.asked == request ? delivery->topic_letters : 0;
		shared_unlock();
		delivery->topic_letters = 0;
	}
}

bool
skipping_work(Skipping *skipping, Delivery *delivery, XLogRecPtr received, Instant now)
{
	Event *blocked = delivery_blocked_event(delivery);

	if (blocked && is_asked_for(&blocked->entry.id))
	{
		/* A record that is on the wire may still get through, and is then no dead letter. */
		if (blocked->state == EVENT_SENT && !blocked->skipped)
			sender_link_send(&delivery->link, &(Message){MESSAGE_SKIP, .skip = blocked->entry.id});
		blocked->skipped = true;
	}
	skip_topic(skipping, delivery, now);
	return event_is_done(delivery) || topic_is_done(skipping, delivery, received, now);
}

void
skipping_answer(Skipping *skipping, Delivery *delivery, XLogRecPtr received, Instant now)
{
	bool event_done = event_is_done(delivery);
	bool topic_done = topic_is_done(skipping, delivery, received, now);
	RelayControl *live = worker_lock_control();

	if (event_done)
		live->skip.done = worker_control()->skip.asked;
	if (topic_done)
		live->topic_skip.request.done = Max(live->topic_skip.request.done, skipping->topic_ticket);
	shared_unlock();
}
