#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "route/debezium.h"
#include "relay/snapshot/chunk_mark.h"
#include "relay/deliver/catalog_writer.h"
#include "route/headers.h"
#include "route/seal.h"
#include "server/packing.h"

static void
make_record(const CaptureReader *reader, Captured *captured, const CapturedEvent *event,
			bool is_snapshot, Record *record)
{
	const StreamEvents *stream = reader->events;

	if (!captured->format)
	{
		MemoryContext caller = MemoryContextSwitchTo(captured->context);

		captured->format = debezium_create(captured, reader->prefix, reader->database);
		MemoryContextSwitchTo(caller);
	}
	debezium_format(captured->format, event,
					&(Provenance){stream->commit_time, stream->xid, stream->commit_lsn,
								  stream->row_lsn, is_snapshot},
					record);
}

static void
warn_of_truncation(const Captured *captured, const RowShape *shape)
{
	if (captured->is_member && !captured->capture->options.skips_truncates)
		return;
	ereport(
		WARNING, errcode(ERRCODE_WARNING),
		errmsg("table %s was truncated, and its capture's topic keeps the rows",
			   quote_qualified_identifier(shape->lineage->schema, shape->lineage->name)),
		errhint(
			"Only DELETE takes rows out of a topic. For an event that tells of a TRUNCATE, see skipped.operations."));
}

static void
read_change(CaptureReader *reader, const Captured *captured, Row *row, CapturedEvents *events)
{
	CapturedChange change;

	captured_read(captured, row, &change);
	if (snapshots_watch(reader->snapshots, captured->table->table.oid))
		chunk_note_change(reader->snapshots->awaited, captured, &change);
	if (reader->events->suppressed)
		return;
	captured_events(captured, &change, events);
	if (row->action == ROW_TRUNCATE && events->count == 0)
		warn_of_truncation(captured, row->shape);
}

void
capture_reader_take_change(CaptureReader *reader, Row *row, XLogRecPtr lsn)
{
	Captured *captured = router_find_captured(reader->router, row->shape);
	CapturedEvents events;
	MemoryContext caller;
	bool is_read = false;
	Record record;

	if (!captured)
		return;
	stream_events_learn_commit(reader->events);
	caller = MemoryContextSwitchTo(reader->row_context);
	events.count = 0;
	for (int i = 0; i < captured_count_ids(row->action); i++)
	{
		if (!stream_events_advance(reader->events, lsn))
			continue;
		if (!is_read)
			read_change(reader, captured, row, &events);
		is_read = true;
		if (i >= events.count)
			continue;
		make_record(reader, captured, &events.events[i], false, &record);
		stream_events_add(reader->events, &record);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(reader->row_context);
}

static void
send_row(CaptureReader *reader, Captured *captured, Chunk *chunk, const ChunkRow *row,
		 XLogRecPtr lsn)
{
	CapturedEvents events;
	StringInfoData headers;
	Record record;

	captured_events_of_read(captured, &row->read, &events);
	chunk->rows_sent += events.count > 0;
	for (int i = 0; i < events.count; i++)
	{
		if (!stream_events_advance(reader->events, lsn))
			continue;
		make_record(reader, captured, &events.events[i], true, &record);
		if (row->original_id.data)
		{
			initStringInfo(&headers);
			headers_add(&headers, bytes_of(HEADER_ORIGINAL_ID), row->original_id);
			record.headers = packed_bytes(&headers);
		}
		stream_events_add(reader->events, &record)->unsettled = &chunk->unsettled;
		chunk->unsettled++;
		chunk->record_bytes += record.key.length + record.value.length;
	}
}

/* Whatever an earlier relay made of the mark, this one cannot vouch for the chunk. */
static void
give_up(CaptureReader *reader, uint64 xid, XLogRecPtr lsn)
{
	StreamEvents *events = reader->events;
	Event *event;

	stream_events_advance(events, lsn);
	event = buffer_add(events->buffer, &(Record) RECORD_INIT, events->id, events->commit_time);
	event->lost_chunk = xid;
	catalog_writer_add(event);
	snapshots_note_lost(reader->snapshots);
}

void
capture_reader_take_mark(CaptureReader *reader, XLogRecPtr lsn)
{
	uint64 xid = seal_full_xid(reader->events->xid);
	Chunk *chunk = snapshots_find_chunk(reader->snapshots, xid);
	Captured *captured = chunk ? router_prepare_captured(reader->router, chunk->table) : NULL;
	MemoryContext caller = CurrentMemoryContext;

	if (captured && !chunk->commit_lsn)
		chunk_bring_up_to_date(chunk, captured);
	if (!captured || chunk->is_spoilt)
	{
		give_up(reader, xid, lsn);
		return;
	}
	chunk->commit_lsn = reader->events->commit_lsn;
	chunk->rows_sent = 0;
	chunk->record_bytes = 0;
	MemoryContextSwitchTo(reader->row_context);
	for (int i = 0; i < chunk->row_count; i++)
	{
		send_row(reader, captured, chunk, &chunk->rows[i], lsn);
		MemoryContextReset(reader->row_context);
	}
	MemoryContextSwitchTo(caller);
	snapshots_note_sent(reader->snapshots, chunk);
}
