/*
 * The next records are asked for before the last ones are given out, so that the sender gathers
 * them meanwhile. It takes one request at a time, so a question about a schema first waits for
 * those records.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"

#include "relay/deliver/sender_link.h"
#include "server/packing.h"
#include "settings/settings.h"
#include "verify/topic_read.h"

struct TopicRead
{
	SenderLink link;
	const char *topic;
	StringInfoData given; /* the records that topic_read_next() gave last */
	StringInfoData ahead;
	FetchKind kind; /* of the last request for records */
	bool awaits_records;
	bool has_ahead;
	bool is_at_end; /* for that kind, after those in `ahead` */
};

void
topic_read_run(const char *topic, void (*work)(TopicRead *, void *), void *argument)
{
	TopicRead *read = palloc0(sizeof(TopicRead));
	Message hello;

	read->topic = topic;
	initStringInfo(&read->given);
	initStringInfo(&read->ahead);
	sender_link_init(&read->link, settings_for_database(), MODE_FETCH);
	PG_ENSURE_ERROR_CLEANUP(sender_link_close_callback, PointerGetDatum(&read->link));
	sender_link_open(&read->link, -1);
	sender_link_await(&read->link, MESSAGE_HELLO, &hello, sender_link_allow_cancel);
	work(read, argument);
	PG_END_ENSURE_ERROR_CLEANUP(sender_link_close_callback, PointerGetDatum(&read->link));
	sender_link_close(&read->link, 0);
}

static void
send_request(TopicRead *read, FetchRequest request)
{
	sender_link_send(&read->link, &(Message){MESSAGE_FETCH, .fetch = request});
	sender_link_flush(&read->link);
}

/* Returns whether the answer is complete. */
static bool
take_piece(StringInfo answer, const Fetched *fetched)
{
	if (fetched->piece.length > 0)
		pack_raw(answer, fetched->piece);
	return !fetched->has_more;
}

static void
take_records(TopicRead *read, const Fetched *fetched)
{
	if (!take_piece(&read->ahead, fetched))
		return;
	read->is_at_end = fetched->is_at_end;
	read->awaits_records = false;
	read->has_ahead = true;
}

static void
await_records(TopicRead *read)
{
	for (Message message; read->awaits_records; take_records(read, &message.fetched))
		sender_link_await(&read->link, MESSAGE_FETCHED, &message, sender_link_allow_cancel);
}

static void
ask_for_records(TopicRead *read, FetchKind kind)
{
	if (read->awaits_records || read->has_ahead || (read->is_at_end && read->kind == kind))
		return;
	send_request(read, (FetchRequest){read->kind = kind, .name = bytes_of(read->topic)});
	resetStringInfo(&read->ahead);
	read->awaits_records = true;
}

static Bytes
ask(TopicRead *read, FetchRequest request)
{
	StringInfoData answer;
	Message message;

	await_records(read);
	initStringInfo(&answer);
	send_request(read, request);
	do
		sender_link_await(&read->link, MESSAGE_FETCHED, &message, sender_link_allow_cancel);
	while (!take_piece(&answer, &message.fetched));
	return answer.len > 0 ? packed_bytes(&answer) : NULL_BYTES;
}

void
topic_read_note_ends(TopicRead *read)
{
	ask(read, (FetchRequest){FETCH_ENDS, .name = bytes_of(read->topic)});
}

static bool
give_records(TopicRead *read, FetchKind next_kind, Unpacker *records)
{
	StringInfoData spare = read->given;

	if (!read->has_ahead)
		return false;
	read->given = read->ahead;
	read->ahead = spare;
	read->has_ahead = false;
	ask_for_records(read, next_kind);
	*records = unpacker_of(packed_bytes(&read->given));
	return true;
}

bool
topic_read_next(TopicRead *read, Unpacker *records)
{
	ask_for_records(read, FETCH_RECORDS);
	await_records(read);
	return give_records(read, FETCH_RECORDS, records);
}

/* A sender that is lost is noticed by the next wait. */
bool
topic_read_poll(TopicRead *read, Unpacker *records)
{
	Message message;

	ask_for_records(read, FETCH_OLD_RECORDS);
	if (read->awaits_records)
		sender_link_listen(&read->link, clock_now());
	while (read->awaits_records && sender_link_next(&read->link, &message))
		if (message.type == MESSAGE_FETCHED)
			take_records(read, &message.fetched);
		else if (message.type == MESSAGE_FAILED)
			sender_link_raise(&read->link, &message.failed);
	return give_records(read, FETCH_OLD_RECORDS, records);
}

static Bytes
subject_of(const TopicRead *read, bool is_key)
{
	return bytes_of(psprintf("%s-%s", read->topic, is_key ? "key" : "value"));
}

Bytes
topic_read_schema(TopicRead *read, uint32 id, bool is_key)
{
	return ask(read, (FetchRequest){FETCH_SCHEMA, subject_of(read, is_key), .id = id});
}

bool
topic_read_key_schema_id(TopicRead *read, const char *schema, uint32 *id)
{
	Unpacker in = unpacker_of(ask(
		read, (FetchRequest){FETCH_SCHEMA_ID, subject_of(read, true), .schema = bytes_of(schema)}));

	*id = unpack_uint32(&in);
	return !in.failed;
}
