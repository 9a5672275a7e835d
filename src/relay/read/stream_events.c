/*
 * An event's id is its commit's LSN, its row's LSN, and an index that counts the ids given at that
 * LSN. One WAL record can have many rows, as with COPY, and a row takes an id for each outlet.
 * Reading the same WAL again gives the same ids, which is how a relay knows what was sent before.
 */
#include "postgres.h"

#include "access/transam.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/deliver/tally.h"
#include "relay/read/stream_events.h"
#include "source/commit_record.h"

void
stream_events_begin(StreamEvents *events, XLogRecPtr commit_lsn, TransactionId xid,
					TimestampTz commit_time, uint32 history)
{
	events->commit_lsn = commit_lsn;
	events->commit_time = commit_time;
	events->xid = xid;
	events->suppressed = false;
	events->row_lsn = InvalidXLogRecPtr;
	events->id = (EventId){commit_lsn, InvalidXLogRecPtr, history, 0};
}

void
stream_events_learn_commit(StreamEvents *events)
{
	if (!TransactionIdIsValid(events->xid))
		commit_record_read(events->commit_lsn, &events->xid, &events->commit_time);
}

/*
 * If the index wraps around, the id moves on to the next byte of the same WAL record, where no
 * other record can begin.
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
stream_events_enter(StreamEvents *events, Record *record)
{
	bool dead = catalog_writer_has_dead_letter(&events->id);
	Event *event;

	if (dead)
		record->fault = bytes_of("it was made a dead letter before");
	event = buffer_add(events->buffer, record, events->id, events->commit_time);
	event->skipped = dead;
	tally_received();
	return event;
}

Event *
stream_events_add(StreamEvents *events, Record *record)
{
	Event *event = stream_events_enter(events, record);
	Rereads *rereads = events->rereads;

	if (!rereads || rereads->held == 0 || !rereads_hold(rereads, event))
		queue_push(&events->buffer->ready, event);
	return event;
}
