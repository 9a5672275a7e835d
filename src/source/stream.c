#include "postgres.h"

#include "pgstat.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "decoder/frame.h"
#include "server/slot.h"
#include "source/stream.h"
#include "server/packing.h"

#define HUGE_MESSAGE_BYTES (16 * 1024 * 1024)

struct Stream
{
	MemoryContext context;
	Connection *connection;
	const char *slot;
	const Decoder *decoder;
	void *state;
	List *table_filter; /* what the plugin was asked for, sorted */
	List *schemas;		/* those that wal2json takes whole, in its spelling, */
	List *left_out;		/* but for these tables */
	char *message;		/* libpq's copy of the one being decoded */
	int message_length;
	XLogRecPtr commit_lsn; /* of the transaction being read */
	XLogRecPtr confirmed;
};

/* The replication grammar knows no backslash escapes, so quote_literal's E'' will not do. */
static void
append_literal(StringInfo out, const char *text)
{
	appendStringInfoChar(out, '\'');
	for (; *text; text++)
	{
		if (*text == '\'')
			appendStringInfoChar(out, '\'');
		appendStringInfoChar(out, *text);
	}
	appendStringInfoChar(out, '\'');
}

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
has_text(const List *texts, const char *text)
{
	ListCell *cell;

	foreach(cell, texts)
		if (strcmp(lfirst(cell), text) == 0)
			return true;
	return false;
}

static bool
is_wanted(const Interest *interest, const TableName *table)
{
	ListCell *cell;

	foreach(cell, interest->names)
	{
		const TableName *name = lfirst(cell);

		if ((!name->schema || strcmp(name->schema, table->schema) == 0) &&
			(!name->name || strcmp(name->name, table->name) == 0))
			return true;
	}
	return false;
}

static void
take_schemas(Stream *stream, const Interest *interest)
{
	ListCell *cell;

	foreach(cell, interest->schemas)
		stream->schemas = lappend(stream->schemas, wal2json_name(lfirst(cell), NULL));
	stream->left_out = list_make1(wal2json_name(EXTENSION_NAME, "dead_letters"));
	foreach(cell, interest->bystanders)
	{
		const TableName *table = lfirst(cell);

		if (!is_wanted(interest, table))
			stream->left_out = lappend(stream->left_out, wal2json_name(table->schema, table->name));
	}
}

static int
compare_entries(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* The part of an interest that can grow while a stream runs, in the plugin's own terms. */
static List *
table_filter_for(const Stream *stream, const Interest *interest)
{
	List *table_filter = NIL;
	ListCell *cell;

	if (stream->decoder == &native_decoder)
		foreach(cell, interest->columns)
		{
			TableColumn *column = lfirst(cell);

			table_filter = lappend(table_filter, psprintf("%u:%s", column->table, column->name));
		}
	else
		foreach(cell, interest->names)
		{
			TableName *table = lfirst(cell);
			char *name = wal2json_name(table->schema, table->name);

			if (!has_text(stream->schemas, wal2json_name(table->schema, NULL)) ||
				has_text(stream->left_out, name))
				table_filter = lappend(table_filter, name);
		}
	list_sort(table_filter, compare_entries);
	return table_filter;
}

bool
stream_covers(const Stream *stream, const Interest *interest)
{
	List *table_filter = table_filter_for(stream, interest);
	ListCell *granted = list_head(stream->table_filter);
	ListCell *entry;

	foreach(entry, table_filter)
	{
		while (granted && compare_entries(granted, entry) < 0)
			granted = lnext(stream->table_filter, granted);
		if (!granted || compare_entries(granted, entry) != 0)
			return false;
	}
	return true;
}

static char *
joined(const List *texts)
{
	StringInfoData all;
	ListCell *cell;

	initStringInfo(&all);
	foreach(cell, texts)
		appendStringInfo(&all, "%s%s", all.len ? "," : "", (char *) lfirst(cell));
	return all.data;
}

static void
append_options(StringInfo command, const Stream *stream, const Interest *interest)
{
	ListCell *cell;

	if (stream->decoder == &native_decoder)
	{
		appendStringInfo(command, "\"version\" '%d', \"tables\" ", FRAME_VERSION);
		append_literal(command, interest->table_list);
		foreach(cell, stream->table_filter)
		{
			appendStringInfoString(command, ", \"column\" ");
			append_literal(command, lfirst(cell));
		}
		return;
	}

	/* Type names are off because wal2json prints some of them as invalid JSON. */
	appendStringInfoString(command,
						   "\"format-version\" '2', \"actions\" 'insert', \"include-lsn\" '1', "
						   "\"include-types\" '0', \"include-type-oids\" '1', "
						   "\"filter-tables\" ");
	append_literal(command, joined(stream->left_out));
	appendStringInfoString(command, ", \"add-tables\" ");
	append_literal(command, joined(list_concat_copy(stream->schemas, stream->table_filter)));
}

Stream *
stream_open(Connection *connection, const char *slot, XLogRecPtr start, const Interest *interest)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "stream", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stream *stream = palloc0(sizeof(Stream));
	SlotInfo info;
	bool native = slot_inspect(slot, &info) && strcmp(info.plugin, EXTENSION_NAME) == 0;
	StringInfoData command;

	stream->context = context;
	stream->connection = connection;
	stream->slot = pstrdup(slot);
	stream->decoder = native ? &native_decoder : &wal2json_decoder;
	stream->state = stream->decoder->create();
	take_schemas(stream, interest);
	stream->table_filter = table_filter_for(stream, interest);
	MemoryContextSwitchTo(caller);

	initStringInfo(&command);
	appendStringInfo(&command, "START_REPLICATION SLOT \"%s\" LOGICAL %X/%X (", slot,
					 LSN_FORMAT_ARGS(start));
	append_options(&command, stream, interest);

	/*
	 * Whoever knows the prefix can write a message too long for wal2json to print, so push it past
	 * the end of what pg_stat_activity shows.
	 */
	appendStringInfoChar(&command, ',');
	appendStringInfoSpaces(&command, Max(pgstat_track_activity_query_size - command.len, 1));
	appendStringInfoString(&command, native ? "\"prefix\" " : "\"add-msg-prefixes\" ");
	append_literal(&command, joined(interest->message_prefixes));
	appendStringInfoChar(&command, ')');
	connection_run(connection, command.data);
	return stream;
}

void
stream_close(Stream *stream)
{
	PQfreemem(stream->message);
	connection_close(stream->connection);
	MemoryContextDelete(stream->context);
}

pgsocket
stream_socket(const Stream *stream)
{
	return PQsocket(connection_libpq(stream->connection));
}

static NORETURN void
fail(Stream *stream, PGresult *result)
{
	const char *state = result ? PQresultErrorField(result, PG_DIAG_SQLSTATE) : NULL;
	const char *context = result ? PQresultErrorField(result, PG_DIAG_CONTEXT) : NULL;

	if (stream->decoder == &wal2json_decoder && stream->commit_lsn && state && context &&
		strstr(context, "wal2json") && (strcmp(state, "XX000") == 0 || strcmp(state, "54000") == 0))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("wal2json cannot print a row of the transaction that commits at %X/%X: %s",
					   LSN_FORMAT_ARGS(stream->commit_lsn),
					   PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY)),
				errhint("The native decoder makes such a row a dead letter: run SELECT "
						"pg_copy_logical_replication_slot('%s', 'new_slot', false, 'pglsn_kafka') "
						"and set pglsn_kafka.slot = 'new_slot'. To give up the rest of that "
						"transaction instead, set pglsn_kafka.start_lsn = '%X/%X'.",
						stream->slot, LSN_FORMAT_ARGS(stream->commit_lsn + 1)));
	connection_fail(stream->connection, result);
}

/* The length of the next message, now in stream->message, or 0. */
static int
receive(Stream *stream)
{
	PGconn *libpq = connection_libpq(stream->connection);
	int length;

	PQfreemem(stream->message);
	stream->message = NULL;
	if ((length = PQgetCopyData(libpq, &stream->message, true)) == 0)
	{
		if (!PQconsumeInput(libpq))
			fail(stream, NULL);
		length = PQgetCopyData(libpq, &stream->message, true);
	}
	if (length < 0)
		fail(stream, length == -1 && !PQisBusy(libpq) ? PQgetResult(libpq) : NULL);
	return stream->message_length = length;
}

bool
stream_next(Stream *stream, Change *change)
{
	Decoded decoded;

	while ((decoded = stream->decoder->next(stream->state, change)) == DECODED_ALL)
	{
		int length = receive(stream);
		Unpacker message = unpacker_of((Bytes){stream->message, (size_t) length});
		char type = (char) unpack_uint8(&message);
		XLogRecPtr lsn = unpack_uint64(&message);

		if (length == 0)
			return false;
		if (type == 'k')
		{
			unpack_uint64(&message);
			if (unpack_uint8(&message))
				stream_confirm(stream, stream->confirmed);
			change->kind = CHANGE_KEEPALIVE;
			change->lsn = lsn;
			return true;
		}
		unpack_raw(&message, 2 * sizeof(uint64));
		if (type != 'w' || message.failed)
			break;
		stream->decoder->feed(stream->state, unconstify(char *, message.at), message.left, lsn);
	}
	if (decoded != DECODED_CHANGE)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("slot \"%s\" sent a message that cannot be decoded", stream->slot),
				errhint("The relay needs wal2json 2.3 or later, or pglsn_kafka.decoder = native."));
	if (change->kind == CHANGE_BEGIN)
		stream->commit_lsn = change->lsn;
	else if (change->kind == CHANGE_COMMIT)
		stream->commit_lsn = InvalidXLogRecPtr;
	return true;
}

void
stream_confirm(Stream *stream, XLogRecPtr lsn)
{
	PGconn *libpq = connection_libpq(stream->connection);
	StringInfoData update;

	stream->confirmed = Max(stream->confirmed, lsn);
	initStringInfo(&update);
	appendStringInfoChar(&update, 'r');
	for (int i = 0; i < 3; i++) /* written, flushed, applied */
		pack_uint64(&update, stream->confirmed);
	pack_uint64(&update, (uint64) GetCurrentTimestamp());
	appendStringInfoChar(&update, 1);

	/* If the connection has broken, reading from it will tell why. */
	if (PQputCopyData(libpq, update.data, update.len) > 0)
		PQflush(libpq);
	pfree(update.data);
}

bool
stream_release_change(Stream *stream)
{
	if (stream->decoder->release)
		stream->decoder->release(stream->state);
	if (stream->decoder->release || stream->message_length < HUGE_MESSAGE_BYTES)
		return false;
	PQfreemem(stream->message);
	stream->message = NULL;
	stream->message_length = 0;
	return true;
}
