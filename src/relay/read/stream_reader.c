/*
 * Takes the stream's changes one at a time: a row goes through the router, a row of
 * pglsn_kafka.sources into the table history, and a message of ours is opened. Nothing here depends
 * on which server the stream comes from.
 *
 * INVARIANT. The plugin's filter covers every table that the history says is relayed. A filter is
 * fixed while its stream runs, so when the history grows beyond it, the reader opens a new stream
 * before it takes another change. For example, with wal2json:
 *
 *   a transaction   sends event 0, calls add_route('orders'), and inserts into orders
 *   the reader      takes event 0, and learns the route, which the filter does not cover
 *   the reader      opens a stream that has orders too, from the start of that transaction
 *   the reader      passes over event 0, whose id it has given out, and takes the row of orders
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/deliver/tally.h"
#include "relay/read/stream_reader.h"
#include "relay/read/unread_event.h"
#include "relay/read/view_runner.h"
#include "relay/snapshot/chunk_mark.h"
#include "server/sql.h"
#include "store/captures.h"
#include "server/problem.h"

#define BEHIND_BYTES (256 * 1024)
#define CHANGES_PER_TURN 1000
#define HUGE_ROW_REST_US SECONDS(3)
#define BYTES_PER_TURN (2 * 1024 * 1024)

static Oid
base_type(void *upstream, Oid type)
{
	view_runner_rest();
	return UPSTREAM_ASK((Upstream *) upstream, base_type, type);
}

/* Needs a transaction. */
static Router *
new_router(Upstream *upstream, TableHistory *history)
{
	return router_create(
		history, upstream->brings_host_commits ? sql_own_table("sources") : InvalidOid,
		(RouterCatalog){upstream, base_type, evaluation_create, view_runner_apply});
}

/* Whether version 1's seal holds for a message at this place. */
static bool
honours_old_seal(const StreamReader *reader, XLogRecPtr lsn)
{
	const Installation *installation = &reader->start->installation;

	return installation->has_secret &&
		   (!installation->updated_lsn || lsn < installation->updated_lsn);
}

static List *
message_prefixes(StreamReader *reader)
{
	List *prefixes = list_make1(reader->sealer.prefix);
	SlotInfo slot;

	/* A plugin that is given no prefix would bring every message. */
	if (!reader->start->upstream->brings_host_commits)
		return list_make1(EXTENSION_NAME ".nothing");
	if (slot_inspect(reader->start->file.slot, &slot) && honours_old_seal(reader, slot.restart_lsn))
		prefixes = lappend(prefixes, reader->old_sealer.prefix);
	return prefixes;
}

static void
add_filter_of(const StreamReader *reader, const Router *router, TableFilter *filter)
{
	router_add_to_filter(router, filter);
	retention_watch_add_to_filter(&reader->retention, router, filter);
}

/* It asks for what the present tables need too, to spare reopening on the way through a backlog. */
static TableFilter
plan_filter(StreamReader *reader)
{
	Upstream *upstream = reader->start->upstream;
	TableFilter filter = {.message_prefixes = message_prefixes(reader)};
	TableHistory *history;
	Router *present;

	view_runner_rest();
	sql_begin();
	history = UPSTREAM_ASK(upstream, open_present);
	present = history ? new_router(upstream, history) : NULL;
	sql_commit();
	if (present)
		add_filter_of(reader, present, &filter);
	add_filter_of(reader, reader->router, &filter);
	UPSTREAM_DO(upstream, finish_filter, present, &filter);
	return filter;
}

/* The channel may be NULL, for a new one. */
static void
open_stream(StreamReader *reader, XLogRecPtr position, Channel *channel)
{
	const char *slot = reader->start->file.slot;
	TableFilter filter = plan_filter(reader);

	if (!channel)
		channel = UPSTREAM_ASK(reader->start->upstream, open_channel, reader->start->plugin);
	UPSTREAM_DO(reader->start->upstream, refuse_to_be_standby, channel);
	upstream_await_release(reader->start->upstream, slot);
	reader->stream = stream_open(channel, slot, position, &filter);
	reader->streams_opened++;

	/* Only now is the slot ours, and its reader says nothing if it has been moved. */
	start_position_verify(reader->start);
}

void
stream_reader_close(StreamReader *reader)
{
	if (reader->stream)
		stream_close(reader->stream);
	reader->stream = NULL;
	reader->huge_row_at = 0;
}

void
stream_reader_open(StreamReader *reader, const Start *start, EventBuffer *buffer, Settled *settled,
				   Snapshots *snapshots, Rereads *rereads)
{
	MemoryContext caller = CurrentMemoryContext;

	stream_reader_close(reader);
	if (reader->context)
		MemoryContextDelete(reader->context);
	*reader = (StreamReader){
		.start = start,
		.context = AllocSetContextCreate(TopMemoryContext, "reader", ALLOCSET_DEFAULT_SIZES),
		.streams_opened = reader->streams_opened,
		.snapshots = snapshots,
		.received = start->file.delivered,
		.events = {buffer, settled, rereads, .resume_after = start->file.last_event}};

	reader->marks.context = reader->context;
	seal_init(&reader->sealer, start->installation.id);
	if (start->installation.has_secret)
		seal_init_version_1(&reader->old_sealer, start->installation.secret);
	sql_begin();
	MemoryContextSwitchTo(reader->context);
	reader->history = UPSTREAM_ASK(start->upstream, open_history, start->file.delivered);
	reader->reviews = table_history_count_reviews(reader->history);
	rereads->router = reader->router = new_router(start->upstream, reader->history);
	reader->outlet_context =
		AllocSetContextCreate(reader->context, "outlet", 32 * 1024, 32 * 1024, 1024 * 1024);
	router_name_captures(reader->router, captures_topic_prefix(settings_relay.topic_prefix),
						 captures_topic_prefix(""));
	MemoryContextSwitchTo(caller);
	sql_commit();
	if (start->upstream->brings_host_commits)
		retention_watch_open(&reader->retention, reader->context);
	reader->has_captures = router_has_captures(reader->router);
	snapshots_invalidate(snapshots, InvalidOid);
	open_stream(reader, start->file.delivered, NULL);
}

void
stream_reader_shed_memory(StreamReader *reader, Instant now)
{
	if (!reader->huge_row_at || now - reader->huge_row_at < HUGE_ROW_REST_US ||
		reader->events.commit_lsn)
		return;
	stream_reader_close(reader);
	open_stream(reader, reader->received, NULL);
}

void
stream_reader_review_channel(StreamReader *reader, Instant now)
{
	Channel *better = reader->events.commit_lsn
						  ? NULL
						  : UPSTREAM_ASK(reader->start->upstream, better_channel,
										 stream_channel(reader->stream), now);

	if (!better)
		return;
	stream_reader_close(reader);
	open_stream(reader, reader->received, better);
}

/* The plugin's filter is fixed, so it may take a new stream, from this transaction again. */
static void
widen(StreamReader *reader, const TableFilter *filter)
{
	XLogRecPtr open_commit = reader->events.commit_lsn;

	if (stream_covers(reader->stream, filter))
		return;
	if (event_id_compare(&reader->events.id, &reader->events.resume_after) > 0)
		reader->events.resume_after = reader->events.id;
	stream_reader_close(reader);
	open_stream(reader, open_commit ? open_commit : reader->received, NULL);
}

/* NULL unless the table has a capture of its own at the stream's place. */
static const char *
captured_topic(const StreamReader *reader, Oid table)
{
	const List *lineage = table_history_lineage(reader->history, table);
	const Description *own = lineage ? linitial(lineage) : NULL;

	return own && own->capture ? router_captured_topic(reader->router, own) : NULL;
}

/* A table that comes to a topic can have live rows under keys that a chunk is about to delete. */
static void
invalidate_chunk_of_sharer(const StreamReader *reader, Oid table)
{
	Snapshots *snapshots = reader->snapshots;
	const char *topic = snapshots->awaited ? captured_topic(reader, table) : NULL;

	if (topic && bytes_equal(bytes_of(topic), bytes_of(captured_topic(reader, snapshots->table))))
		snapshots_invalidate(snapshots, snapshots->table);
}

static void
take_source_change(StreamReader *reader, const SourceChange *change)
{
	const Installation *installation = &reader->start->installation;
	Record record = {.value = bytes_of(change->description)};
	TableFilter filter = {0};
	Event *event;

	/* In an adopted backlog, a table of that name was an earlier installation's, or anybody's. */
	if (!installation->has_secret && reader->events.commit_lsn < installation->updated_lsn)
		return;
	if (!table_history_learn(reader->history, change))
		return;
	event =
		buffer_add(reader->events.buffer, &record, reader->events.id, reader->events.commit_time);
	event->source_table = change->table;
	event->source_version = change->version;
	catalog_writer_add(event);
	snapshots_invalidate(reader->snapshots, change->table);
	stream_marks_forget(&reader->marks, change->table);

	/* A partition that is attached brings rows with no change, whose keys a chunk may be about to
	 * delete. */
	foreach_ptr(const Description, above, table_history_lineage(reader->history, change->table))
		snapshots_invalidate(reader->snapshots, above->table.oid);
	invalidate_chunk_of_sharer(reader, change->table);

	if (router_add_capture_to_filter(reader->router, change->table, &filter))
		reader->has_captures = true;
	else
	{
		reader->has_captures = router_has_captures(reader->router);
		add_filter_of(reader, reader->router, &filter);
	}
	widen(reader, &filter);
}

static void
follow_review(StreamReader *reader)
{
	TableFilter filter = plan_filter(reader);

	reader->reviews = table_history_count_reviews(reader->history);
	reader->has_captures = router_has_captures(reader->router);
	widen(reader, &filter);
}

/*
 * False if a new term of retention needed a wider filter. The old stream may have left out rows
 * that the term must see, so the change that it has just brought does not count, and will come
 * again.
 */
static bool
follow_retention(StreamReader *reader)
{
	uint64 streams = reader->streams_opened;
	TableFilter filter = {0};

	retention_watch_load(&reader->retention);
	add_filter_of(reader, reader->router, &filter);
	widen(reader, &filter);
	return reader->streams_opened == streams;
}

static Provenance
provenance_of(const StreamEvents *events)
{
	return (Provenance){events->commit_time, events->xid, events->commit_lsn, events->row_lsn,
						.is_snapshot = false};
}

static void
route_row(StreamReader *reader, Outlet *outlet, Row *row, Routed *routed)
{
	Provenance provenance = provenance_of(&reader->events);

	router_route(reader->router, outlet, row, &provenance, reader->events.suppressed, routed);
	if (routed->captured)
		snapshots_note_change(reader->snapshots, routed->captured, &routed->change,
							  reader->events.commit_lsn);
	else if (routed->count > 0)
		snapshots_note_outbox_event(reader->snapshots);
}

static void
add_routed(StreamReader *reader, Routed *routed, int number)
{
	StreamEvents *events = &reader->events;
	Record *record = &routed->records[number];
	Provenance provenance;

	if (!routed->lacks_values || number < routed->count - 1)
	{
		stream_events_add(events, record);
		return;
	}
	provenance = provenance_of(events);
	*record = unread_event_pack(reader->router, routed->captured, &routed->last_event, &provenance);
	rereads_add(events->rereads, stream_events_enter(events, record));
}

/*
 * Gives the outlet its event ids for this row, and adds the records whose ids are new. The row is
 * routed only if some id is new, and that is what this returns.
 */
static bool
take_outlet(StreamReader *reader, Outlet *outlet, Change *change)
{
	int ids = router_count_ids(outlet, change->row.action);
	bool is_routed = false;
	Routed routed;

	for (int i = 0; i < ids; i++)
	{
		if (!stream_events_advance(&reader->events, change->lsn))
			continue;
		if (!is_routed)
			route_row(reader, outlet, &change->row, &routed);
		is_routed = true;
		if (i < routed.count)
			add_routed(reader, &routed, i);
		else if (i == routed.count && routed.has_skipped)
			stream_marks_note_skipping(&reader->marks, &reader->events,
									   routed.captured->table->table.oid);
	}
	return is_routed;
}

static void
take_row(StreamReader *reader, Change *change)
{
	RowShape *shape = change->row.shape;
	int outlets = router_count_outlets(reader->router, shape);
	bool is_new = false;
	SourceChange source;

	if (change->row.action == ROW_INSERT || router_is_captured(shape))
		stream_events_learn_commit(&reader->events);

	/*
	 * A change to a table takes one id. It is learnt even if that id is not new, since a relay that
	 * restarts in mid-transaction loads the history from before the transaction. Learning may
	 * replace the stream, and free this row with it.
	 */
	if (router_read_source_change(&change->row, &source))
	{
		stream_events_advance(&reader->events, change->lsn);
		take_source_change(reader, &source);
		return;
	}
	for (int number = 0; number < outlets; number++)
	{
		MemoryContext caller = MemoryContextSwitchTo(reader->outlet_context);

		is_new |= take_outlet(reader, router_outlet(shape, number), change);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(reader->outlet_context);
	}
	if (unlikely(reader->events.suppressed || change->row.action == ROW_TRUNCATE) &&
		OidIsValid(router_captured_table(shape)))
		stream_marks_note(&reader->marks, &reader->events, router_captured_table(shape),
						  change->row.action == ROW_TRUNCATE ? STALE_TRUNCATED : STALE_SUPPRESSED);
	if (reader->retention.terms && is_new && change->row.action == ROW_INSERT &&
		!reader->events.suppressed && !router_has_relayed_outlet(reader->router, shape))
		retention_watch_note_unsent(&reader->retention, shape, &reader->events);
}

static void
take_message(StreamReader *reader, const Change *change)
{
	Bytes message = change->message;
	bool is_new;
	Record record;

	stream_events_learn_commit(&reader->events);
	if (message.length > 0 && message.data[0] == SEAL_SUPPRESSION)
	{
		reader->events.suppressed |=
			bytes_equal(message, seal_suppression(&reader->sealer, reader->events.xid));
		return;
	}
	if (message.length > 0 && message.data[0] == SEAL_CHUNK)
	{
		if (bytes_equal(message, seal_chunk(&reader->sealer, reader->events.xid)))
			chunk_mark_take(reader->snapshots, &reader->events, reader->router,
							reader->outlet_context, change->lsn);
		return;
	}
	is_new = wal_message_has_seal(message, seal_for(&reader->sealer, reader->events.xid));
	if (is_new && message.data[0] != reader->sealer.version &&
		message.data[0] != WAL_MESSAGE_BUNDLE)
		PROBLEM_RAISE(EVENT_FORMAT_UNKNOWN);
	if (!is_new &&
		!(honours_old_seal(reader, change->lsn) &&
		  wal_message_has_seal(message, seal_for(&reader->old_sealer, reader->events.xid))))
		return;
	for (size_t at = 0; wal_message_next(message, &at, &record);)
		if (stream_events_advance(&reader->events, change->lsn))
		{
			stream_events_add(&reader->events, &record);
			snapshots_note_outbox_event(reader->snapshots);
		}
}

static void
take(StreamReader *reader, Change *change)
{
	switch (change->kind)
	{
		case CHANGE_BEGIN:
			UPSTREAM_DO(reader->start->upstream, note_begin, change);
			stream_events_begin(&reader->events, change->lsn, change->xid, change->commit_time,
								upstream_history_of(reader->start->upstream, change->lsn));
			stream_marks_begin(&reader->marks);
			table_history_begin(reader->history, (HistoryPosition){change->lsn, change->xid});
			return;
		case CHANGE_ROW:
			take_row(reader, change);
			return;
		case CHANGE_MESSAGE:
			if (reader->start->upstream->brings_host_commits)
				take_message(reader, change);
			return;
		case CHANGE_COMMIT:
			stream_marks_commit(&reader->marks, &reader->events, change->lsn);
			reader->events.commit_lsn = InvalidXLogRecPtr;
			reader->last_commit_end = change->lsn;
			break;
		case CHANGE_KEEPALIVE:
			tally_heartbeat();
			if (reader->events.commit_lsn)
				return;
			break;
	}
	reader->received = Max(reader->received, change->lsn);
	ledger_add_resume_point(&reader->events.buffer->ledger, change->lsn);
}

bool
stream_reader_is_behind(const StreamReader *reader)
{
	XLogRecPtr reached = reader->events.commit_lsn ? reader->events.id.row_lsn : reader->received;

	return reached + BEHIND_BYTES < UPSTREAM_ASK(reader->start->upstream, wal_end);
}

int
stream_reader_read(StreamReader *reader, bool *more)
{
	size_t enough = reader->events.buffer->bytes + BYTES_PER_TURN;
	Change change;
	int count = 0;

	*more = false;
	while (buffer_has_room(reader->events.buffer) && rereads_have_room(reader->events.rereads) &&
		   !stream_reader_is_stopped(reader))
	{
		if (unlikely(reader->reviews != table_history_count_reviews(reader->history)))
			follow_review(reader);
		if (!stream_next(reader->stream, &change))
			break;
		if (!reader->events.commit_lsn && retention_watch_is_outdated(&reader->retention) &&
			!follow_retention(reader))
			continue;
		take(reader, &change);
		if (stream_release_change(reader->stream))
			reader->huge_row_at = clock_now();
		if ((*more = ++count == CHANGES_PER_TURN || reader->events.buffer->bytes > enough ||
					 MemoryContextMemAllocated(CurrentMemoryContext, false) > BYTES_PER_TURN ||
					 view_runner_has_had_its_turn()))
			break;
	}
	view_runner_rest();
	return count;
}
