/*
 * Speaks the streaming replication protocol over a Connection. After START_REPLICATION the
 * walsender sends 'w' with a message of the plugin, or 'k', a keepalive that says how far it has
 * read. We send 'r', which confirms a position and asks for a keepalive in return.
 */
#include "postgres.h"

#include <sys/ioctl.h>

#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "server/encoding.h"
#include "server/packing.h"
#include "server/problem.h"
#include "server/sql.h"
#include "source/connection_setup.h"
#include "source/special_numbers.h"
#include "source/walsender_channel.h"

#define HUGE_MESSAGE_BYTES (16 * 1024 * 1024)

typedef struct WalsenderChannel
{
	Channel channel;
	Connection *connection;
	char *message; /* libpq's copy of the last one */
	int message_length;
	bool ran_dry;
	XLogRecPtr confirmed;
	bool has_temporary_slot; /* which the walsender drops at any error */
	List *special_numbers;	 /* those that wal2json has told of for its next message */
} WalsenderChannel;

static void
make_slot(Channel *channel, const char *name, bool temporary, ChannelIdle idle)
{
	WalsenderChannel *own = (WalsenderChannel *) channel;

	connection_be_patient(own->connection, idle);
	connection_query(own->connection,
					 psprintf("SELECT pg_create_logical_replication_slot('%s', '%s', %s)", name,
							  channel->plugin, BOOL_TEXT(temporary)));
	connection_be_patient(own->connection, NULL);
	own->has_temporary_slot |= temporary;
}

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

/*
 * wal2json tells neither its version nor its options, so this asks it to decode nothing with the
 * option. Trying that in START_REPLICATION would put the command's secret into the server's log.
 * An old plugin's refusal is logged too, unless the role may turn the log off, so it is asked once.
 */
static bool
prints_special_numbers(Connection *connection, const char *slot)
{
	static enum
	{
		UNKNOWN,
		PRINTS,
		REFUSES
	} answer = UNKNOWN;

	if (answer == UNKNOWN)
		answer = connection_try(connection,
								psprintf("SET LOCAL statement_timeout = '2s'; "
										 "SELECT set_config('log_min_messages', 'panic', true) "
										 "WHERE current_setting('is_superuser')::bool; "
										 "SELECT /* pglsn_kafka also works if this fails */ "
										 "FROM pg_logical_slot_peek_binary_changes(%s, '0/1', 1, "
										 "'" SPECIAL_NUMBERS_OPTION "', '1')",
										 quote_literal_cstr(slot)))
					 ? PRINTS
					 : REFUSES;
	return answer == PRINTS;
}

static void
note_special_number(void *argument, const PGresult *notice)
{
	WalsenderChannel *own = argument;
	const char *value =
		special_numbers_read_notice(PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION),
									PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (value)
		own->special_numbers = lappend(own->special_numbers, unconstify(char *, value));
	MemoryContextSwitchTo(caller);
}

/* Returns what to add to the plugin's options. */
static const char *
ask_for_special_numbers(WalsenderChannel *own, const char *slot)
{
	if (strcmp(own->channel.plugin, "wal2json") != 0)
		return "";
	if (!own->has_temporary_slot && prints_special_numbers(own->connection, slot))
		return "\"" SPECIAL_NUMBERS_OPTION "\" '1', ";
	own->connection->listener = note_special_number;
	own->connection->listener_argument = own;
	connection_query(own->connection, "SET client_min_messages = debug1");
	return "";
}

static void
start(Channel *channel, const char *slot, XLogRecPtr lsn, const List *options)
{
	StringInfoData command;

	initStringInfo(&command);
	appendStringInfo(&command, "START_REPLICATION SLOT \"%s\" LOGICAL %X/%X (%s", slot,
					 LSN_FORMAT_ARGS(lsn),
					 ask_for_special_numbers((WalsenderChannel *) channel, slot));
	for (int i = 0; i < list_length(options); i += 2)
	{
		bool is_last = i + 2 == list_length(options);

		/* The secret goes past the end of what pg_stat_activity shows. */
		if (is_last && !channel->is_remote)
			appendStringInfoSpaces(&command,
								   Max(pgstat_track_activity_query_size - command.len, 0));
		appendStringInfo(&command, "\"%s\" ", (char *) list_nth(options, i));
		append_literal(&command, list_nth(options, i + 1));
		appendStringInfoString(&command, is_last ? ")" : ", ");
	}
	connection_query(((WalsenderChannel *) channel)->connection, command.data);
}

static NORETURN void
raise_unreadable(const WalsenderChannel *own, const char *reason)
{
	XLogRecPtr commit_lsn = own->channel.commit_lsn;

	problem_raise_hint(
		PROBLEM(ROW_TOO_LARGE, own->channel.plugin, LSN_FORMAT_ARGS(commit_lsn), reason),
		"To give up that transaction's undelivered events, and no others, set "
		"pglsn_kafka.start_lsn = '%X/%X'.",
		LSN_FORMAT_ARGS(commit_lsn + 1));
}

static NORETURN void
fail(WalsenderChannel *own, PGresult *result)
{
	const char *state = result ? PQresultErrorField(result, PG_DIAG_SQLSTATE) : NULL;
	const char *context = result ? PQresultErrorField(result, PG_DIAG_CONTEXT) : NULL;
	XLogRecPtr commit_lsn = own->channel.commit_lsn;

	if (own->channel.is_remote && commit_lsn && state && context &&
		(strcmp(state, "XX000") == 0 || strcmp(state, "54000") == 0))
		raise_unreadable(own,
						 encoding_from_remote(own->channel.encoding,
											  PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY)));
	if (strcmp(own->channel.plugin, "wal2json") == 0 && commit_lsn && state && context &&
		strstr(context, "wal2json") && (strcmp(state, "XX000") == 0 || strcmp(state, "54000") == 0))
		problem_raise_hint(
			PROBLEM(ROW_UNPRINTABLE, LSN_FORMAT_ARGS(commit_lsn),
					PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY)),
			"The native decoder makes such a row a dead letter: run SELECT "
			"pglsn_kafka.switch_decoder('native'). To give up that transaction's "
			"undelivered events instead, and no others, set pglsn_kafka.start_lsn = '%X/%X'.",
			LSN_FORMAT_ARGS(commit_lsn + 1));
	connection_fail(own->connection, result);
}

static void
confirm(Channel *channel, XLogRecPtr lsn)
{
	WalsenderChannel *own = (WalsenderChannel *) channel;
	PGconn *libpq = own->connection->libpq;
	StringInfoData update;

	own->confirmed = Max(own->confirmed, lsn);
	initStringInfo(&update);
	appendStringInfoChar(&update, 'r');
	for (int i = 0; i < 3; i++) /* written, flushed, applied */
		pack_uint64(&update, own->confirmed);
	pack_uint64(&update, (uint64) GetCurrentTimestamp());
	appendStringInfoChar(&update, 1);

	/* If the connection has broken, reading from it will tell why. */
	if (PQputCopyData(libpq, update.data, update.len) > 0)
		PQflush(libpq);
	pfree(update.data);
}

/* The length of the next message, now in own->message, or 0. */
static int
take_message(WalsenderChannel *own)
{
	PGconn *libpq = own->connection->libpq;
	int length;

	PQfreemem(own->message);
	own->message = NULL;
	if ((length = PQgetCopyData(libpq, &own->message, true)) == 0)
	{
		int waiting = 0;

		if (own->channel.is_remote && own->ran_dry)
			ioctl(own->channel.socket, FIONREAD, &waiting);
		own->channel.news += waiting > 0;
		if (!PQconsumeInput(libpq))
			fail(own, NULL);
		length = PQgetCopyData(libpq, &own->message, true);
	}
	connection_heed_warnings(own->connection);
	own->ran_dry = length == 0;
	own->channel.news += length > 0;
	if (length < 0)
		fail(own, length == -1 && !PQisBusy(libpq) ? PQgetResult(libpq) : NULL);
	return own->message_length = length;
}

static Received
receive(Channel *channel, Bytes *data, XLogRecPtr *lsn)
{
	WalsenderChannel *own = (WalsenderChannel *) channel;
	int length = take_message(own);
	Unpacker message = unpacker_of((Bytes){own->message, (size_t) length});
	char type = (char) unpack_uint8(&message);

	if (length == 0)
		return RECEIVED_NOTHING;
	*lsn = unpack_uint64(&message);
	if (type == 'k')
	{
		unpack_uint64(&message);
		if (unpack_uint8(&message))
			confirm(channel, own->confirmed);
		return RECEIVED_KEEPALIVE;
	}
	unpack_raw(&message, 2 * sizeof(uint64));
	if (type != 'w' || message.failed)
		PROBLEM_RAISE(WALSENDER_MESSAGE_UNKNOWN);
	*data = (Bytes){message.at, message.left};
	if (unlikely(own->special_numbers != NIL))
	{
		*data = special_numbers_restore(*data, own->special_numbers);
		list_free(own->special_numbers);
		own->special_numbers = NIL;
	}
	return RECEIVED_DATA;
}

static bool
release(Channel *channel)
{
	WalsenderChannel *own = (WalsenderChannel *) channel;

	if (own->message_length < HUGE_MESSAGE_BYTES)
		return false;
	PQfreemem(own->message);
	own->message = NULL;
	own->message_length = 0;
	return true;
}

static void
close_channel(Channel *channel)
{
	WalsenderChannel *own = (WalsenderChannel *) channel;

	PQfreemem(own->message);
	connection_close(own->connection);
	list_free(own->special_numbers);
	pfree(own);
}

Channel *
walsender_channel_of(Connection *connection)
{
	static const ChannelMethods methods = {make_slot, start,   receive,
										   release,	  confirm, close_channel};
	WalsenderChannel *own = MemoryContextAlloc(TopMemoryContext, sizeof(WalsenderChannel));

	*own = (WalsenderChannel){.channel = {.methods = &methods,
										  .is_walsender = true,
										  .is_remote = connection->is_remote,
										  .encoding = connection->encoding,
										  .pid = connection->pid,
										  .socket = PQsocket(connection->libpq)},
							  .connection = connection};
	strlcpy(own->channel.plugin, connection->plugin, NAMEDATALEN);
	return &own->channel;
}

Channel *
walsender_channel_open(const char *plugin, const char *conninfo, ChannelIdle idle)
{
	return walsender_channel_of(connection_open(conninfo, plugin, idle));
}
