/*
 * The decoder: a background worker that reads one relay's slot, as a walsender would, but with no
 * socket and with the WAL filter (decoder/filter.h). The relay starts it, and they share a queue of
 * 1 MB.
 *
 * The relay cannot do this itself. One call of the server replays a whole transaction, which can
 * take minutes and write nothing, and the relay must store dead letters and answer Kafka meanwhile.
 *
 * Invariant: the decoder keeps nothing that the slot and the relay do not have, and moves the slot
 * only to a position that the relay has confirmed. So SIGTERM and any error just end it, and so
 * does the relay's letting go of the queue.
 *
 * For example, an application commits a row of an outbox:
 *
 *   1. The commit wakes the decoder (server/wakeup.h), and decoder/wal_reader.h reads the new WAL.
 *   2. The filter keeps the insert. At the commit's record, the server or decoder/short_replay.h
 *      replays the transaction to the plugin, whose frame goes through the queue to the relay.
 *   3. When Kafka has the event, the relay leaves the commit's LSN in the shared segment, and the
 *      decoder confirms it in the slot.
 *
 * At a shutdown the decoder is gone first, so the relay makes the last confirmation in the slot
 * itself.
 */
#include "postgres.h"

#include "access/xlogutils.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "replication/decode.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "decoder/filter.h"
#include "decoder/plugin.h"
#include "decoder/wal_reader.h"
#include "server/fixed_settings.h"
#include "server/problem.h"
#include "server/slot.h"
#include "server/sql.h"
#include "server/wakeup.h"

PGDLLEXPORT void pglsn_kafka_decoder_main(Datum segment);

typedef struct Worker
{
	RelayLink link;
	WalReader wal;
	Filter filter;
} Worker;

/* This is static because the server's callbacks have no argument that could carry it. */
static Worker worker;

static int
read_page(XLogReaderState *state, XLogRecPtr page, int needed, XLogRecPtr record, char *into)
{
	/* The server reports these figures only after a replay of its own. */
	UpdateDecodingStats(state->private_data);
	return wal_reader_read_page(&worker.wal, state, page, needed, into);
}

static void
note_progress(COMPAT_PROGRESS_PARAMETERS)
{
	relay_link_keep_up(&worker.link);
}

static bool
ask_filter(LogicalDecodingContext *context, RepOriginId origin)
{
	return filter_drops(&worker.filter, context);
}

static char *
unpack_text(Unpacker *request)
{
	Bytes text = unpack_bytes(request);

	return pnstrdup(text.data, text.length);
}

static void
make_slot(Unpacker *request)
{
	const char *name = unpack_text(request);
	bool temporary = unpack_uint8(request);

	sql_begin();
	sql("SELECT FROM pg_create_logical_replication_slot($1, $2, $3::boolean)", name, EXTENSION_NAME,
		BOOL_TEXT(temporary));
	sql_commit();
}

static void
acquire_slot(const char *name)
{
	const char *invalidated;

	CheckLogicalDecodingRequirements();
	compat_slot_acquire(name);
	if ((invalidated = compat_slot_invalidation(MyReplicationSlot)))
		PROBLEM_RAISE(SLOT_INVALIDATED, name, invalidated);
	if (strcmp(NameStr(MyReplicationSlot->data.plugin), EXTENSION_NAME) != 0)
		PROBLEM_RAISE(SLOT_REPLACED, name);
}

static LogicalDecodingContext *
start_decoding(Unpacker *request)
{
	const char *slot = unpack_text(request);
	XLogRecPtr start = unpack_uint64(request);
	LogicalDecodingContext *context;
	List *options = NIL;

	while (request->left > 0)
	{
		char *name = unpack_text(request);

		options =
			lappend(options, makeDefElem(name, (Node *) makeString(unpack_text(request)), -1));
	}
	acquire_slot(slot);
	wal_reader_init(&worker.wal, &worker.link);
	context =
		CreateDecodingContext(start, options, false,
							  XL_ROUTINE(.page_read = read_page, .segment_open = wal_segment_open,
										 .segment_close = wal_segment_close),
							  NULL, NULL, note_progress);
	plugin_write_to(context, &worker.link.frames);
	filter_init(&worker.filter, plugin_relations(context));
	context->callbacks.filter_by_origin_cb = ask_filter;
	XLogBeginRead(context->reader, MyReplicationSlot->data.restart_lsn);
	worker.link.decoded = MyReplicationSlot->data.confirmed_flush;
	pgstat_report_activity(STATE_RUNNING, psprintf("decoding slot %s", slot));
	return context;
}

static NORETURN void
decode(LogicalDecodingContext *context)
{
	for (;;)
	{
		char *problem = NULL;

		if (!XLogReadRecord(context->reader, &problem))
			PROBLEM_RAISE(WAL_UNREADABLE, LSN_FORMAT_ARGS(context->reader->EndRecPtr),
						  problem ? problem : "there is no record");
		LogicalDecodingProcessRecord(context, context->reader);
		worker.link.decoded = Max(worker.link.decoded, context->reader->EndRecPtr);
	}
}

static void
pin_settings(void)
{
	static const char *const timeouts[] = {"lock_timeout", "transaction_timeout"};

	fixed_settings_pin();
	for (size_t i = 0; i < lengthof(timeouts); i++)
		if (GetConfigOption(timeouts[i], true, false))
			SetConfigOption(timeouts[i], "0", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	slot_allow_plugin(EXTENSION_NAME);
}

void
pglsn_kafka_decoder_main(Datum segment)
{
	LogicalDecodingContext *context = NULL;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	MemoryContextSwitchTo(TopMemoryContext);
	relay_link_attach(&worker.link, segment);
	BackgroundWorkerInitializeConnectionByOid(worker.link.relay.database, InvalidOid, 0);
	pgstat_report_appname("pglsn_kafka decoder");
	pin_settings();
	plugin_keep_freed_memory();
	wakeup_enlist();
	while (!context)
	{
		Unpacker request = relay_link_await_request(&worker.link);

		if (unpack_uint8(&request) == EXCHANGE_MAKE_SLOT)
			make_slot(&request);
		else
			context = start_decoding(&request);
		relay_link_answer_done(&worker.link);
	}
	decode(context);
}
