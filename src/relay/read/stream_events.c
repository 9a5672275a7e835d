#include "postgres.h"

#include "access/transam.h"
#include "utils/timestamp.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/deliver/tally.h"
#include "relay/read/stream_events.h"
#include "upstream/upstream.h"
#include "source/commit_record.h"

void
stream_events_begin(StreamEvents *events, XLogRecPtr commit_lsn, TransactionId xid,
					TimestampTz commit_time)
{
	events->commit_lsn = commit_lsn;

	/* A replication origin's time stands in for the commit's, and is 0 unless it was set. */
	events->commit_time =
		commit_time || !upstream_is_remote() ? commit_time : GetCurrentTimestamp();
	events->xid = xid;
	events->suppressed = false;
	events->row_lsn = InvalidXLogRecPtr;
	events->id = (EventId){commit_lsn, InvalidXLogRecPtr, upstream_history_of(commit_lsn), 0};
}

void
stream_events_learn_commit(StreamEvents *events)
{
	if (!TransactionIdIsValid(events->xid))
		commit_record_read(events->commit_lsn, &events->xid, &events->commit_time);
}

/* Many views of the rows of one COPY record can use up the index. The id then takes its next byte.
 */
bool
stream_events_advance(StreamEvents *events, XLogRecPtr lsn)
{
	if (lsn != events->row_lsn)
	{
		events->row_lsn = events->id.row_lsn = lsn;
		events->id.index = 0;
	}
	else if (++events->id.index == 0)
		events->id.row_lsn++;
	if (event_id_compare(&events->id, &events->resume_after) <= 0)
		return false;
	if (!settled_has(events->settled, &events->id))
		return true;
	ledger_pass(&events->buffer->ledger, events->id);
	return false;
}

Event *
stream_events_add(StreamEvents *events, Record *record)
{
	bool dead = catalog_writer_has_dead_letter(&events->id);
	Event *event;

	if (dead)
		record->fault = bytes_of("it was made a dead letter before");
	event = buffer_add(events->buffer, record, events->id, events->commit_time);
	event->skipped = dead;
	queue_push(&events->buffer->ready, event);
	tally_received();
	return event;
}
