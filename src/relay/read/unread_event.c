/*
 * The stand-in's value is a Head and then three images: the old row, the new one, and the row with
 * the other key. Only this process reads it, so it may hold a pointer.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "relay/read/unread_event.h"
#include "route/headers.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "store/sources.h"
#include "table/capture_rules.h"

typedef struct Head
{
	UnreadTable *table;
	Provenance provenance;
	CapturedKind kind;
} Head;

void
unread_table_release(UnreadTable *table)
{
	if (--table->references == 0)
		MemoryContextDelete(table->context);
}

static void
release_with_captured(void *table)
{
	unread_table_release(table);
}

static LookupColumn *
describe_columns(const Capture *capture, const Description *member)
{
	LookupColumn *columns = palloc(sizeof(LookupColumn) * list_length(capture->fields));

	foreach_ptr(const CaptureField, field, capture->fields)
	{
		int at = columns_find(member->columns, member->column_count, field->name);

		columns[foreach_current_index(field)] =
			(LookupColumn){.number = (AttrNumber) (at + 1),
						   .type = at >= 0 ? member->columns[at].type : InvalidOid,
						   .typmod = field->typmod,
						   .is_identity = names_find(member->identity, field->name) >= 0,
						   .is_wanted = field->is_sent};
	}
	return columns;
}

/* `captured` holds the first reference, for as long as it lives. */
static UnreadTable *
create_table(const Router *router, Captured *captured)
{
	const char *json = description_print(captured->table);
	MemoryContextCallback *callback = MemoryContextAlloc(captured->context, sizeof(*callback));
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "unread events", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Description *copy = description_parse(captured->table->table.oid, json);
	UnreadTable *table = palloc(sizeof(UnreadTable));

	/* The events have passed the filter already. */
	copy->filter = NULL;
	*table = (UnreadTable){.context = context,
						   .references = 1,
						   .captured = captured_create(copy, NULL, NULL, NULL, NULL),
						   .member = captured->member->table.oid,
						   .topic = router_captured_topic(router, copy),
						   .columns = describe_columns(copy->capture, captured->member),
						   .table_version = -1};
	MemoryContextSwitchTo(caller);
	*callback = (MemoryContextCallback){.func = release_with_captured, .arg = table};
	MemoryContextRegisterResetCallback(captured->context, callback);
	return table;
}

/* The present description of the table whose capture takes the member's rows, or NULL. */
static const Description *
find_present_capture(Oid member)
{
	const Description *link = sources_recorded(member);

	while (link && !link->capture)
		link = sources_recorded(link->parent);
	return link;
}

bool
unread_table_follow_capture(const Router *router, UnreadTable *table)
{
	const Description *old = table->captured->table, *current;
	int64 version = sources_version(old->table.oid);
	int64 member_version = table->member == old->table.oid ? 0 : sources_version(table->member);
	bool goes_on, has_changed = false;

	if (version == table->table_version && member_version == table->member_version)
		return false;
	table->table_version = version;
	table->member_version = member_version;
	current = find_present_capture(table->member);
	goes_on = current && current->table.oid == old->table.oid &&
			  strcmp(router_captured_topic(router, current), table->topic) == 0;
	foreach_ptr(const CaptureField, field, old->capture->fields)
	{
		LookupColumn *column = &table->columns[foreach_current_index(field)];
		bool is_left_out =
			field->is_sent && !(goes_on && capture_rules_still_send(old, current, field));

		has_changed |= column->wants_no_later != is_left_out;
		column->wants_no_later = is_left_out;
	}
	return has_changed;
}

static void
pack_image(StringInfo out, const Bytes *image, int count)
{
	appendStringInfoCharMacro(out, image != NULL);
	for (int i = 0; image && i < count; i++)
	{
		appendStringInfoCharMacro(out, value_is_absent(image[i]));
		pack_bytes(out, image[i]);
	}
}

static Bytes *
unpack_image(Unpacker *in, int count)
{
	Bytes *image = unpack_uint8(in) ? palloc(sizeof(Bytes) * count) : NULL;

	for (int i = 0; image && i < count; i++)
	{
		bool is_absent = unpack_uint8(in);
		Bytes value = unpack_bytes(in);

		image[i] = is_absent ? ABSENT_VALUE : value;
	}
	return image;
}

Record
unread_event_pack(const Router *router, Captured *captured, const CapturedEvent *event,
				  const Provenance *provenance)
{
	int count = list_length(captured->capture->fields);
	Record record = RECORD_INIT;
	StringInfoData out;
	Head head;

	Assert(event->keyed == event->after && !event->fault);
	if (!captured->unread_table)
		captured->unread_table = create_table(router, captured);
	head = (Head){captured->unread_table, *provenance, event->kind};
	head.table->references++;
	initStringInfo(&out);
	pack_raw(&out, (Bytes){(const char *) &head, sizeof(head)});
	pack_image(&out, event->before, count);
	pack_image(&out, event->after, count);
	pack_image(&out, event->other_key, count);
	record.topic = bytes_of(head.table->topic);
	record.value = packed_bytes(&out);
	return record;
}

static Head
head_of(Bytes packed)
{
	Head head;

	memcpy(&head, packed.data, sizeof(head));
	return head;
}

UnreadTable *
unread_event_table(Bytes packed)
{
	return head_of(packed).table;
}

UnreadEvent
unread_event_unpack(Bytes packed)
{
	Head head = head_of(packed);
	int count = list_length(head.table->captured->capture->fields);
	Unpacker in = unpacker_of((Bytes){packed.data + sizeof(head), packed.length - sizeof(head)});
	UnreadEvent unread = {head.table, head.provenance, .event = {.kind = head.kind}};

	unread.event.before = unpack_image(&in, count);
	unread.event.after = unpack_image(&in, count);
	unread.event.other_key = unpack_image(&in, count);
	unread.values =
		memcpy(palloc(sizeof(Bytes) * count), unread.event.after, sizeof(Bytes) * count);
	Assert(!in.failed && in.left == 0);
	return unread;
}

/* Names the columns that the WAL lacked, and that were read since, or else were not. */
static void
add_header(Record *record, const char *header, const UnreadEvent *unread, bool were_read)
{
	const char *names = NULL;

	foreach_ptr(const CaptureField, field, unread->table->captured->capture->fields)
	{
		int at = foreach_current_index(field);
		const char *name;

		if (!field->is_sent || !value_is_absent(unread->event.after[at]) ||
			value_is_absent(unread->values[at]) == were_read)
			continue;
		name = strpbrk(field->name, ",\"") ? quote_identifier(field->name) : field->name;
		names = names ? psprintf("%s,%s", names, name) : name;
	}
	if (names)
		record->headers = headers_with(record->headers, header, encoding_utf8_copy(names));
}

Record
unread_event_finish(const Router *router, const UnreadEvent *unread, const char *fault)
{
	CapturedEvent event = unread->event;
	Record record;

	event.after = event.keyed = unread->values;
	event.fault = fault;
	router_format_captured(router, unread->table->captured, &event, &unread->provenance, &record);
	add_header(&record, HEADER_REREAD, unread, true);
	add_header(&record, HEADER_UNAVAILABLE, unread, false);
	return record;
}
