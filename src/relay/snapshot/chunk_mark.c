/*
 * A chunk's rows take their event ids from the mark, one after another, as the outlets of a row do
 * from that row. If the stream is opened again and brings the mark a second time, the chunk is
 * still in Snapshots.sent, unchanged, so the same rows get the same ids and are passed over.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "catalog/key_equality.h"
#include "relay/snapshot/chunk_mark.h"
#include "relay/deliver/catalog_writer.h"
#include "route/headers.h"
#include "route/seal.h"
#include "server/packing.h"
#include "server/sql.h"

static void
send_row(StreamEvents *stream, const Router *router, Captured *captured, Chunk *chunk,
		 const ChunkRow *row, XLogRecPtr lsn)
{
	Provenance provenance = {stream->commit_time, stream->xid, stream->commit_lsn, lsn,
							 .is_snapshot = true};
	CapturedEvents events;
	StringInfoData headers;
	Record record;

	captured_events_of_read(captured, &row->read, &events);
	chunk->rows_sent += events.count > 0;
	for (int i = 0; i < events.count; i++)
	{
		if (!stream_events_advance(stream, lsn))
			continue;
		router_format_captured(router, captured, &events.events[i], &provenance, &record);
		if (row->original_id.data)
		{
			initStringInfo(&headers);
			headers_add(&headers, bytes_of(HEADER_ORIGINAL_ID), row->original_id);
			record.headers = packed_bytes(&headers);
		}
		stream_events_add(stream, &record)->unsettled = &chunk->unsettled;
		chunk->unsettled++;
		chunk->record_bytes += record.key.length + record.value.length;
	}
}

/*
 * Has the catalog writer delete the chunk's row in snapshot_chunks, which takes the job back to
 * before this chunk. The empty event holds the position before the mark until that has committed.
 *
 * The event is added even if its id is not new. An earlier relay may have delivered some of the
 * chunk's rows, but nothing shows that it delivered all of them.
 */
static void
give_up_chunk(StreamEvents *events, uint64 xid, XLogRecPtr lsn)
{
	Event *event;

	stream_events_advance(events, lsn);
	event = buffer_add(events->buffer, &(Record) RECORD_INIT, events->id, events->commit_time);
	event->lost_chunk = xid;
	catalog_writer_add(event);
}

/*
 * In citext, 'bob' may have been inserted after the look-up of the extra key 'Bob' found nothing. A
 * sink that compares as the table does would lose that row by the delete. Such a chunk is read
 * again, and the look-up then finds the row. So is one whose keys a later migration has made
 * misfits.
 */
static bool
deletes_written_row(const Chunk *chunk, const Captured *captured)
{
	bool is_outside = !IsTransactionState();
	volatile bool does = true;
	Subtransaction sub;

	if (is_outside)
		sql_begin();
	sub = sql_sub_begin();
	PG_TRY();
	{
		MemoryContextSwitchTo(CurTransactionContext);
		does = key_equality_finds_pair(captured->table, chunk->extra_keys, chunk->written_keys);
		sql_sub_end(sub, false);
	}
	PG_CATCH();
	{
		FreeErrorData(sql_sub_catch(sub));
	}
	PG_END_TRY();
	if (is_outside)
		sql_commit();
	return does;
}

void
chunk_mark_take(Snapshots *snapshots, StreamEvents *events, const Router *router,
				MemoryContext row_context, XLogRecPtr lsn)
{
	uint64 xid = seal_full_xid(events->xid);
	Chunk *chunk = snapshots_find_chunk(snapshots, xid);
	Captured *captured = chunk ? router_prepare_captured(router, chunk->table) : NULL;
	MemoryContext caller = CurrentMemoryContext;

	if (captured && !chunk->commit_lsn)
	{
		chunk_bring_up_to_date(chunk, captured);
		if (!chunk->is_spoilt && chunk->written_keys)
			chunk->is_spoilt = deletes_written_row(chunk, captured);
	}
	if (!captured || chunk->is_spoilt)
	{
		give_up_chunk(events, xid, lsn);
		snapshots_note_lost(snapshots, captured ? chunk : NULL);
		return;
	}
	Assert(!chunk->commit_lsn || chunk->commit_lsn == events->commit_lsn);
	chunk->commit_lsn = events->commit_lsn;
	chunk->rows_sent = 0;
	chunk->record_bytes = 0;
	snapshots_note_sending(snapshots, chunk);
	MemoryContextSwitchTo(row_context);
	for (int i = 0; i < chunk->row_count; i++)
	{
		send_row(events, router, captured, chunk, &chunk->rows[i], lsn);
		MemoryContextReset(row_context);
	}
	MemoryContextSwitchTo(caller);
	snapshots_note_sent(snapshots, chunk);
}
