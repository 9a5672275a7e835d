/*
 * The first half keeps bytes in a segment, and the second packs each list into bytes. A relay makes
 * a segment only when it has something to show, so an idle one without captures has none.
 */
#include "postgres.h"

#include "server/packing.h"
#include "server/problem.h"
#include "server/shared_lists.h"

#define LEAST_SEGMENT_BYTES 4096
#define AFTER_FAILURE_US SECONDS(60)

typedef struct Contents
{
	Size length;
	char bytes[FLEXIBLE_ARRAY_MEMBER];
} Contents;

/* The segments that this relay has made. */
static dsm_segment *own_segments[SHARED_LIST_COUNT];
static Instant failed_at;

static Size
room_of(dsm_segment *segment)
{
	return segment ? dsm_segment_map_length(segment) - offsetof(Contents, bytes) : 0;
}

/* NULL on a failure. */
static dsm_segment *
make_segment(Size room)
{
	MemoryContext caller = CurrentMemoryContext;
	dsm_segment *volatile segment = NULL;

	if (failed_at && clock_now() - failed_at < AFTER_FAILURE_US)
		return NULL;
	PG_TRY();
	{
		segment = dsm_create(Max(offsetof(Contents, bytes) + room, LEAST_SEGMENT_BYTES), 0);
	}
	PG_CATCH();
	{
		const ErrorData *error;

		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		failed_at = clock_now();
		PROBLEM_WARN(LIST_NOT_SHARED, error->message);
	}
	PG_END_TRY();
	if (!segment)
		return NULL;
	dsm_pin_mapping(segment);
	dsm_pin_segment(segment);
	return segment;
}

/* Has the entry name this segment, or with NULL none, and gives up the one that it named. */
static void
name_segment(SharedRelay *entry, SharedList list, dsm_segment *segment)
{
	dsm_handle former = entry->lists[list];

	shared_lock(LW_EXCLUSIVE);
	entry->lists[list] = segment ? dsm_segment_handle(segment) : DSM_HANDLE_INVALID;
	shared_unlock();
	if (own_segments[list])
		dsm_detach(own_segments[list]);
	if (former != DSM_HANDLE_INVALID)
		dsm_unpin_segment(former);
	own_segments[list] = segment;
}

static void
set_bytes(SharedRelay *entry, SharedList list, Bytes bytes)
{
	dsm_segment *segment = own_segments[list];
	Contents *contents;

	if (bytes.length > room_of(segment) && !(segment = make_segment(2 * bytes.length)))
		return;
	if (segment)
	{
		contents = dsm_segment_address(segment);
		shared_lock(LW_EXCLUSIVE);
		memcpy(contents->bytes, bytes.data, contents->length = bytes.length);
		shared_unlock();
	}
	if (!segment || segment != own_segments[list])
		name_segment(entry, list, segment);
}

static dsm_handle
find_handle(Oid database, SharedList list)
{
	const SharedRelay *entry;
	dsm_handle handle;

	shared_lock(LW_SHARED);
	entry = shared_find(database);
	handle = entry ? entry->lists[list] : DSM_HANDLE_INVALID;
	shared_unlock();
	return handle;
}

static Unpacker
copy_bytes(Oid database, SharedList list)
{
	dsm_handle tried = DSM_HANDLE_INVALID, handle;
	dsm_segment *segment = NULL;
	const Contents *contents;
	Size length;
	char *copy;

	while (!segment && (handle = find_handle(database, list)) != DSM_HANDLE_INVALID &&
		   handle != tried)
		segment = dsm_attach(tried = handle);
	if (!segment)
		return unpacker_of(NULL_BYTES);

	/* The HTTP worker has no resource owner, so no error may leave the segment attached. */
	contents = dsm_segment_address(segment);
	copy = palloc_extended(room_of(segment), MCXT_ALLOC_NO_OOM);
	shared_lock(LW_SHARED);
	length = contents->length;
	if (copy)
		memcpy(copy, contents->bytes, length);
	shared_unlock();
	dsm_detach(segment);
	if (!copy)
		PROBLEM_RAISE(OUT_OF_MEMORY);
	return unpacker_of((Bytes){copy, length});
}

void
shared_lists_drop(SharedRelay *entry)
{
	for (SharedList list = 0; list < SHARED_LIST_COUNT; list++)
		name_segment(entry, list, NULL);
}

/* With its terminator, so that a reader can use it where it lies. */
static void
pack_text(StringInfo out, const char *text)
{
	pack_bytes(out, (Bytes){text, text ? strlen(text) + 1 : 0});
}

void
shared_lists_set_waiting(SharedRelay *entry, const List *topics)
{
	StringInfoData out;

	initStringInfo(&out);
	foreach_ptr(const WaitingTopic, topic, topics)
	{
		pack_text(&out, topic->topic);
		pack_uint64(&out, topic->events);
		pack_uint64(&out, (uint64) topic->oldest_commit_at);
		pack_text(&out, topic->problem);
		pack_uint32(&out, topic->is_held_up);
	}
	set_bytes(entry, SHARED_WAITING, packed_bytes(&out));
}

List *
shared_lists_waiting(Oid database)
{
	List *topics = NIL;

	for (Unpacker in = copy_bytes(database, SHARED_WAITING); in.left > 0;)
	{
		WaitingTopic *topic = palloc(sizeof(WaitingTopic));

		topic->topic = unpack_bytes(&in).data;
		topic->events = unpack_uint64(&in);
		topic->oldest_commit_at = (TimestampTz) unpack_uint64(&in);
		topic->problem = unpack_bytes(&in).data;
		topic->is_held_up = unpack_uint32(&in);
		topics = lappend(topics, topic);
	}
	return topics;
}

void
shared_lists_set_captures(SharedRelay *entry, const List *captures)
{
	StringInfoData out;

	initStringInfo(&out);
	foreach_ptr(const CaptureStatus, capture, captures)
	{
		pack_text(&out, capture->table);
		pack_text(&out, capture->topic);
		pack_uint32(&out, capture->phase);
		pack_uint64(&out, (uint64) capture->stale_since);
		pack_uint64(&out, (uint64) capture->verified_at);
	}
	set_bytes(entry, SHARED_CAPTURES, packed_bytes(&out));
}

List *
shared_lists_captures(Oid database)
{
	List *captures = NIL;

	for (Unpacker in = copy_bytes(database, SHARED_CAPTURES); in.left > 0;)
	{
		CaptureStatus *capture = palloc(sizeof(CaptureStatus));

		capture->table = unpack_bytes(&in).data;
		capture->topic = unpack_bytes(&in).data;
		capture->phase = unpack_uint32(&in);
		capture->stale_since = (TimestampTz) unpack_uint64(&in);
		capture->verified_at = (TimestampTz) unpack_uint64(&in);
		captures = lappend(captures, capture);
	}
	return captures;
}
