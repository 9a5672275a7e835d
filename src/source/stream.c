/*
 * A stream joins a channel, which brings a plugin's messages, to the reader that parses them. This
 * file also spells a TableFilter as each plugin's options.
 *
 * Those options are fixed when the stream starts, and a row that they leave out leaves no trace. So
 * before the relay reads past a change that makes it want more rows, it asks stream_covers(), and
 * opens a new stream if the answer is no. For example, a transaction creates the outbox `orders`
 * and inserts into it. wal2json was not asked for `orders`, so at the table's creation the relay
 * closes the stream, and reads that transaction again from its start with `orders` among the
 * options.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "decoder/frame.h"
#include "server/encoding.h"
#include "source/stream.h"
#include "server/problem.h"

struct Stream
{
	MemoryContext context;
	Channel *channel;
	const char *slot;
	const PluginReader *reader;
	void *state;
	List *entries;		/* what the plugin was asked for, sorted */
	bool takes_changes; /* wal2json gives updates and deletes of all of its tables, or of none */
	List *schemas;		/* those that wal2json takes whole, in its spelling, */
	List *left_out;		/* but for these tables */
};

static void
append_wal2json_name(StringInfo out, const char *name)
{
	if (!name)
		appendStringInfoChar(out, '*');
	for (; name && *name; name++)
	{
		if (strchr(".,*\\ \t\n\r\f\v", *name))
			appendStringInfoChar(out, '\\');
		appendStringInfoChar(out, *name);
	}
}

static char *
wal2json_name(const char *schema, const char *table)
{
	StringInfoData text;
	char *name;

	initStringInfo(&text);
	append_wal2json_name(&text, schema);
	appendStringInfoChar(&text, '.');
	append_wal2json_name(&text, table);
	name = pstrdup(text.data);
	pfree(text.data);
	return name;
}

static bool
is_wanted(const TableFilter *filter, const TableName *table)
{
	foreach_ptr(const TableName, name, filter->names)
		if ((!name->schema || strcmp(name->schema, table->schema) == 0) &&
			(!name->name || strcmp(name->name, table->name) == 0))
			return true;
	return false;
}

static void
take_schemas(Stream *stream, const TableFilter *filter)
{
	foreach_ptr(const char, schema, filter->schemas)
		stream->schemas = lappend(stream->schemas, wal2json_name(schema, NULL));
	stream->left_out = list_make1(wal2json_name(EXTENSION_NAME, "dead_letters"));
	foreach_ptr(const TableName, table, filter->bystanders)
		if (!is_wanted(filter, table))
			stream->left_out = lappend(stream->left_out, wal2json_name(table->schema, table->name));
}

static int
compare_entries(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* Each is an option's name, a space and its value. */
static List *
native_entries(const TableFilter *filter)
{
	List *options = NIL;
	ListCell *cell;

	foreach_ptr(const TableColumn, column, filter->columns)
		options =
			lappend(options, column->name ? psprintf("column %u:%s", column->table, column->name)
										  : psprintf("all_columns %u", column->table));
	foreach(cell, filter->captured)
		options = lappend(options, psprintf("changes %u", *(Oid *) lfirst(cell)));
	return options;
}

/* The part of a filter that can grow while a stream runs, in the plugin's own terms. */
static List *
entries_for(const Stream *stream, const TableFilter *filter)
{
	List *entries = NIL;

	if (stream->reader == &native_reader)
		entries = native_entries(filter);
	else
		foreach_ptr(TableName, table, filter->names)
		{
			char *name = wal2json_name(table->schema, table->name);

			if ((names_find(stream->schemas, wal2json_name(table->schema, NULL)) < 0 &&
				 names_find(stream->schemas, "*.*") < 0) ||
				names_find(stream->left_out, name) >= 0)
				entries = lappend(entries, name);
		}
	list_sort(entries, compare_entries);
	return entries;
}

bool
stream_covers(const Stream *stream, const TableFilter *filter)
{
	List *entries = entries_for(stream, filter);
	ListCell *granted = list_head(stream->entries);
	ListCell *entry;

	if (filter->captured && !stream->takes_changes)
		return false;
	foreach(entry, entries)
	{
		while (granted && compare_entries(granted, entry) < 0)
			granted = lnext(stream->entries, granted);
		if (!granted || compare_entries(granted, entry) != 0)
			return false;
	}
	return true;
}

static char *
joined(const List *texts)
{
	StringInfoData all;

	initStringInfo(&all);
	foreach_ptr(const char, text, texts)
		appendStringInfo(&all, "%s%s", all.len ? "," : "", text);
	return all.data;
}

static List *
with_option(List *options, const char *name, const char *value)
{
	return lappend(lappend(options, unconstify(char *, name)), unconstify(char *, value));
}

/* The prefixes go last, as a secret: with one, anybody could write too long a message. */
static List *
options_for(const Stream *stream, const TableFilter *filter)
{
	List *options = NIL;

	if (stream->reader == &native_reader)
	{
		options = with_option(options, "version", CppAsString2(FRAME_VERSION));
		options = with_option(options, "tables", filter->table_list);
		foreach_ptr(const char, entry, stream->entries)
		{
			const char *space = strchr(entry, ' ');

			options = with_option(options, pnstrdup(entry, space - entry), space + 1);
		}
		return with_option(options, "prefix", joined(filter->message_prefixes));
	}
	if (stream->reader == &pgoutput_reader)
		return with_option(with_option(options, "proto_version", "1"), "publication_names",
						   quote_identifier(filter->publication));
	options = with_option(options, "format-version", "2");
	options = with_option(options, "actions",
						  stream->takes_changes ? "insert,update,delete,truncate" : "insert");
	options = with_option(options, "include-lsn", "1");
	if (stream->channel->is_remote)
		options = with_option(with_option(options, "include-xids", "1"), "include-timestamp", "1");

	/* Type names are off because wal2json prints some of them as invalid JSON. */
	options = with_option(options, "include-types", "0");
	options = with_option(options, "include-type-oids", "1");
	options = with_option(options, "filter-tables", joined(stream->left_out));
	options = with_option(options, "add-tables",
						  joined(list_concat_copy(stream->schemas, stream->entries)));
	return with_option(options, "add-msg-prefixes", joined(filter->message_prefixes));
}

Stream *
stream_open(Channel *channel, const char *slot, XLogRecPtr start, const TableFilter *filter)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "stream", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stream *stream = palloc0(sizeof(Stream));

	stream->context = context;
	stream->channel = channel;
	stream->slot = pstrdup(slot);
	stream->reader = strcmp(channel->plugin, EXTENSION_NAME) == 0 ? &native_reader
					 : strcmp(channel->plugin, "pgoutput") == 0	  ? &pgoutput_reader
																  : &wal2json_reader;
	stream->state = stream->reader->create();
	stream->takes_changes = filter->captured != NIL;
	take_schemas(stream, filter);
	stream->entries = entries_for(stream, filter);
	MemoryContextSwitchTo(caller);
	channel->methods->start(channel, slot, start, options_for(stream, filter));
	return stream;
}

void
stream_close(Stream *stream)
{
	stream->channel->methods->close(stream->channel);
	MemoryContextDelete(stream->context);
}

const Channel *
stream_channel(const Stream *stream)
{
	return stream->channel;
}

/* The values stay as they are, so that only a column that is sent can fail its row. */
static RowShape *
with_converted_names(RowShape *shape, const RemoteEncoding *encoding)
{
	RowShape *twin = shape->converted;
	MemoryContext caller;

	if (twin)
		return twin;
	twin = shape_create(shape->context, shape->depth, shape->column_count);
	caller = MemoryContextSwitchTo(twin->context);
	for (int i = 0; i < shape->depth; i++)
		twin->lineage[i] = (TableName){shape->lineage[i].oid,
									   encoding_from_remote(encoding, shape->lineage[i].schema),
									   encoding_from_remote(encoding, shape->lineage[i].name)};
	for (int i = 0; i < shape->column_count; i++)
	{
		twin->columns[i] = shape->columns[i];
		twin->columns[i].name = encoding_from_remote(encoding, shape->columns[i].name);
	}
	twin->encoding = encoding;
	MemoryContextSwitchTo(caller);
	return shape->converted = twin;
}

bool
stream_next(Stream *stream, Change *change)
{
	Channel *channel = stream->channel;
	Parsed parsed;

	while ((parsed = stream->reader->next(stream->state, change)) == PARSED_ALL)
	{
		Bytes data;
		Received received = channel->methods->receive(channel, &data, &change->lsn);

		if (received != RECEIVED_DATA)
		{
			change->kind = CHANGE_KEEPALIVE;
			return received == RECEIVED_KEEPALIVE;
		}
		stream->reader->feed(stream->state, unconstify(char *, data.data), data.length,
							 change->lsn);
	}
	if (parsed != PARSED_CHANGE)
	{
		Problem *problem = PROBLEM(MESSAGE_UNDECODABLE, stream->slot);

		if (stream->reader == &wal2json_reader)
			problem->hint = "The relay needs wal2json 2.3 or later, or another decoder.";
		problem_raise(problem);
	}
	if (change->kind == CHANGE_BEGIN)
		channel->commit_lsn = change->lsn;
	else if (change->kind == CHANGE_COMMIT)
		channel->commit_lsn = InvalidXLogRecPtr;
	else if (unlikely(channel->encoding != NULL) && change->kind == CHANGE_ROW)
		change->row.shape = with_converted_names(change->row.shape, channel->encoding);
	return true;
}

void
stream_confirm(Stream *stream, XLogRecPtr lsn)
{
	stream->channel->methods->confirm(stream->channel, lsn);
}

bool
stream_release_change(Stream *stream)
{
	if (!stream->reader->release)
		return stream->channel->methods->release(stream->channel);
	stream->reader->release(stream->state);
	return false;
}
