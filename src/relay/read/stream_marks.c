/*
 * The event of a mark has the StreamMark itself as its record's value.
 */
#include "postgres.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/read/stream_marks.h"
#include "route/seal.h"

static StreamMark
mark_of(const StreamEvents *events, Oid table, StaleCause cause)
{
	return (StreamMark){table,
						cause,
						seal_full_xid(events->xid),
						events->row_lsn,
						events->commit_lsn,
						events->commit_time};
}

static void
hand_over(const StreamMark *mark, StreamEvents *events)
{
	Record record = {.value = {(const char *) mark, sizeof(StreamMark)}};
	Event *event = buffer_add(events->buffer, &record, events->id, events->commit_time);

	event->is_stale_mark = true;
	catalog_writer_add(event);
}

void
stream_marks_note(StreamMarks *marks, const StreamEvents *events, Oid table, StaleCause cause)
{
	MemoryContext caller;
	StreamMark *mark;

	for (int i = list_length(marks->open) - 1; i >= 0; i--)
	{
		mark = list_nth(marks->open, i);
		if (mark->table == table && mark->cause == cause)
		{
			mark->row_lsn = events->row_lsn;
			return;
		}
	}
	caller = MemoryContextSwitchTo(marks->context);
	mark = palloc(sizeof(StreamMark));
	*mark = mark_of(events, table, cause);
	marks->open = lappend(marks->open, mark);
	MemoryContextSwitchTo(caller);
}

void
stream_marks_commit(StreamMarks *marks, StreamEvents *events, XLogRecPtr lsn)
{
	foreach_ptr(const StreamMark, mark, marks->open)
		if (stream_events_advance(events, lsn))
			hand_over(mark, events);
	stream_marks_begin(marks);
}

void
stream_marks_begin(StreamMarks *marks)
{
	list_free_deep(marks->open);
	marks->open = NIL;
}

void
stream_marks_note_skipping(StreamMarks *marks, StreamEvents *events, Oid table)
{
	MemoryContext caller;
	StreamMark mark;

	if (list_member_oid(marks->skipping, table))
		return;
	caller = MemoryContextSwitchTo(marks->context);
	marks->skipping = lappend_oid(marks->skipping, table);
	MemoryContextSwitchTo(caller);
	mark = mark_of(events, table, STALE_SKIPPING);
	hand_over(&mark, events);
}

void
stream_marks_forget(StreamMarks *marks, Oid table)
{
	marks->skipping = list_delete_oid(marks->skipping, table);
}
