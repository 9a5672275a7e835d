/*
 * A round is a question for the status and, if one is due, another for a digest of the catalog.
 * Each turn of the relay takes at most one step, and only if the last answer has come:
 *
 *   RESTING -> STATUS     a second has passed, or a session asks for the horizon
 *   STATUS -> CATALOG     five seconds have passed, or a session asks for the horizon
 *   either -> RESTING
 *
 * The horizon is what flush() waits for: a place in the WAL after every commit so far. It is
 * answered only after the catalog has been looked at. So when a migration makes a table and then
 * calls flush(), the table is in the publication by the time that flush() returns.
 */
#include "postgres.h"

#include "upstream/remote/review.h"
#include "upstream/remote/watch.h"
#include "worker/worker.h"
#include "server/workers.h"
#include "upstream/remote/publication.h"
#include "server/problem.h"

#define STATUS_US SECONDS(1)
#define CATALOG_US SECONDS(5)
#define FLUSH_US MILLISECONDS(10) /* while flush() waits for the slot itself */
#define LAST_CONFIRMATION_US MILLISECONDS(500)
#define URGENT_NAP_MS 2
#define ANSWER_NAP_MS 50

static void
heed_status(RemoteLink *link, RemoteWatch *watch, bool reader_may_end)
{
	const RemoteStatus *status = &link->status;

	if (!reader_may_end && link->status_asked_at > watch->reader_since &&
		status->slot.active_pid != watch->reader)
		PROBLEM_RAISE(REMOTE_WALSENDER_ENDED);

	/* A standby was promoted. Events' ids name the timeline, which only a new relay learns. */
	if (watch->has_timeline_sign ? watch->timeline_sign != status->timeline_sign
								 : link->server->is_standby != (status->timeline_sign != 0))
		worker_make_way();
	watch->has_timeline_sign = true;
	watch->timeline_sign = status->timeline_sign;
}

static bool
is_flushing(const RemoteLink *link, XLogRecPtr delivered)
{
	XLogRecPtr wanted = worker_control()->flush_lsn;

	return delivered >= wanted && link->status.slot.confirmed_lsn < wanted;
}

static void
begin_round(RemoteLink *link, RemoteWatch *watch, XLogRecPtr delivered, Instant now)
{
	const Request *horizon = &worker_control()->horizon;
	bool is_asked = request_pending(horizon) && horizon->asked != watch->horizon_ticket;

	if (!is_asked &&
		now - link->status_asked_at < (is_flushing(link, delivered) ? FLUSH_US : STATUS_US))
		return;
	watch->horizon_ticket = is_asked ? horizon->asked : 0;
	remote_link_ask_status(link, is_asked);
	watch->step = WATCH_STATUS;
}

/*
 * The place from which a new stream must start, if this one may be leaving out a table that joined
 * the publication under an open writer; see publication_has_stale_cache(). Otherwise invalid.
 */
static XLogRecPtr
sound_start(const RemoteLink *link)
{
	XLogRecPtr start = InvalidXLogRecPtr;

	if (!publication_is_read_by(link->plugin) || !publication_has_stale_cache(link->server))
		return InvalidXLogRecPtr;
	foreach_ptr(const Sighting, table, link->state.tables)
		if (table->is_owner && table->began_lsn > link->opened_lsn)
			start = Max(start, table->began_lsn);
	return start;
}

static void
answer_horizon(const RemoteWatch *watch)
{
	RelayControl *live = worker_lock_control();

	live->horizon.done = watch->horizon_ticket;
	live->horizon_lsn = watch->horizon_lsn;
	shared_unlock();
}

void
remote_watch_tend(RemoteLink *link, RemoteWatch *watch, const StreamStanding *stream, Instant now)
{
	const Channel *channel = stream->channel;
	XLogRecPtr delivered = stream->delivered;

	if (watch->reader != channel->pid)
	{
		watch->reader = channel->pid;
		watch->reader_since = now;
		watch->silence = (Silence){0};
	}
	remote_link_heed_silence(link, &watch->silence, channel, stream->is_reading, now);
	if (!remote_link_is_free(link))
		return;
	switch (watch->step)
	{
		case WATCH_RESTING:
			begin_round(link, watch, delivered, now);
			break;
		case WATCH_STATUS:
			/* The walsender reads on ahead and may have failed already, which is no news. */
			heed_status(link, watch, stream->may_fail || remote_review_found_drop(link));
			watch->horizon_lsn = watch->horizon_ticket && !link->status.knows_inserted
									 ? UPSTREAM_ASK(&link->upstream, write_mark)
									 : link->status.wal_inserted;
			watch->step = WATCH_RESTING;
			if (!watch->horizon_ticket && now - watch->catalog_asked_at < CATALOG_US)
				break;
			watch->catalog_asked_at = now;
			remote_review_ask(link);
			watch->step = WATCH_CATALOG;
			break;
		case WATCH_CATALOG:
			remote_review_run_if_due(link, delivered);

			/*
			 * While this stream may be leaving out a table, flush() gets no answer. The next relay
			 * gives it, so that each row that is inserted after flush() returns is relayed.
			 */
			if (sound_start(link) && delivered >= sound_start(link))
				worker_make_way();
			else if (!sound_start(link) && watch->horizon_ticket)
				answer_horizon(watch);
			watch->step = WATCH_RESTING;
			break;
	}
}

long
remote_watch_patience(const RemoteLink *link, const RemoteWatch *watch, XLogRecPtr delivered)
{
	if (request_pending(&worker_control()->horizon) || is_flushing(link, delivered))
		return watch->step == WATCH_RESTING || clock_now() - link->status_asked_at < 2 * STATUS_US
				   ? URGENT_NAP_MS
				   : ANSWER_NAP_MS;
	return watch->step == WATCH_RESTING ? 0 : ANSWER_NAP_MS;
}

/* If we close while the walsender is writing, it may exit without reading our last confirmation. */
void
remote_watch_await_confirmation(Upstream *upstream, XLogRecPtr delivered)
{
	RemoteLink *link = remote_link_of(upstream);
	Instant since = clock_now();

	while (clock_now() - since < LAST_CONFIRMATION_US)
	{
		if (remote_link_is_free(link))
		{
			if (link->status.slot.confirmed_lsn >= delivered)
				return;
			remote_link_ask_status(link, false);
		}
		workers_nap(URGENT_NAP_MS);
	}
}
