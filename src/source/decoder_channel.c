#include "postgres.h"

#include "lib/ilist.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "common/clock.h"
#include "decoder/exchange.h"
#include "server/compat.h"
#include "server/packing.h"
#include "server/slot.h"
#include "server/wakeup.h"
#include "server/workers.h"
#include "source/decoder_channel.h"

/* A stopping server signals its workers one after another, the decoder before its relay. */
#define SHUTDOWN_PATIENCE_MS 200
#define EXIT_PATIENCE_MS 500

typedef struct DecoderChannel
{
	Channel channel;
	dlist_node node;
	MemoryContext context;
	ChannelIdle idle;
	dsm_segment *segment;
	Exchange *exchange;
	BackgroundWorkerHandle *worker;
	shm_mq_handle *requests;
	shm_mq_handle *answers;
	bool busy; /* with a request that has yet to be answered */
	char slot[NAMEDATALEN];
	XLogRecPtr confirmed;
} DecoderChannel;

static dlist_head channels = DLIST_STATIC_INIT(channels);

/* Returns only if this process is stopping as well. */
static void
raise_decoder_error(const DecoderChannel *own)
{
	const Exchange *exchange = own->exchange;
	int code = exchange->error_code;
	Instant deadline = clock_after(clock_now(), SHUTDOWN_PATIENCE_MS);
	const char *hint =
		code == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ? SLOT_SHORTAGE_HINT : exchange->hint;

	if (code == 0 || code == ERRCODE_ADMIN_SHUTDOWN)
		while (!ShutdownRequestPending && clock_now() < deadline)
			workers_nap(clock_ms_until(deadline));
	if (ShutdownRequestPending)
		return;
	if (code == 0)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg("the decoder has ended"),
				errhint("The server's log says why."));
	ereport(ERROR, errcode(code), errmsg("the decoder reports: %s", exchange->message),
			exchange->detail[0] ? errdetail_internal("%s", exchange->detail) : 0,
			hint[0] ? errhint("%s", hint) : 0);
}

/* False if there is none yet. */
static bool
take_answer(DecoderChannel *own, Unpacker *answer)
{
	Size length;
	void *data;
	shm_mq_result result = shm_mq_receive(own->answers, &length, &data, true);

	if (result == SHM_MQ_DETACHED)
		raise_decoder_error(own);
	else if (result == SHM_MQ_SUCCESS)
		*answer = unpacker_of((Bytes){data, length});
	return result == SHM_MQ_SUCCESS;
}

static void
ask(DecoderChannel *own, const StringInfoData *request, ChannelIdle idle)
{
	bool sent = false;
	Unpacker answer;

	for (own->busy = true;; workers_nap(100), idle())
	{
		sent =
			sent || compat_queue_send(own->requests, packed_bytes(request)) != SHM_MQ_WOULD_BLOCK;
		if (take_answer(own, &answer))
			break;
	}
	Assert(answer.left == 1 && answer.at[0] == EXCHANGE_DONE);
	own->busy = false;
}

static void
make_slot(Channel *channel, const char *name, bool temporary, ChannelIdle idle)
{
	StringInfoData request;

	initStringInfo(&request);
	appendStringInfoChar(&request, EXCHANGE_MAKE_SLOT);
	pack_bytes(&request, bytes_of(name));
	appendStringInfoChar(&request, (char) temporary);
	ask((DecoderChannel *) channel, &request, idle);
}

static void
start(Channel *channel, const char *slot, XLogRecPtr lsn, const List *options)
{
	DecoderChannel *own = (DecoderChannel *) channel;
	StringInfoData request;
	ListCell *cell;

	initStringInfo(&request);
	appendStringInfoChar(&request, EXCHANGE_START);
	pack_bytes(&request, bytes_of(slot));
	pack_uint64(&request, lsn);
	foreach(cell, options)
		pack_bytes(&request, bytes_of(lfirst(cell)));
	ask(own, &request, own->idle);
	strlcpy(own->slot, slot, NAMEDATALEN);
}

static Received
receive(Channel *channel, Bytes *data, XLogRecPtr *lsn)
{
	Unpacker answer;

	if (!take_answer((DecoderChannel *) channel, &answer))
		return RECEIVED_NOTHING;
	if (unpack_uint8(&answer) == EXCHANGE_KEEPALIVE)
	{
		*lsn = unpack_uint64(&answer);
		return RECEIVED_KEEPALIVE;
	}
	*data = (Bytes){answer.at, answer.left};
	*lsn = InvalidXLogRecPtr;
	return RECEIVED_DATA;
}

static bool
release(Channel *channel)
{
	return false;
}

static void
confirm(Channel *channel, XLogRecPtr lsn)
{
	DecoderChannel *own = (DecoderChannel *) channel;

	own->confirmed = Max(own->confirmed, lsn);
	pg_atomic_write_u64(&own->exchange->confirmed, own->confirmed);
	wakeup_ping(MyDatabaseId);
}

/* A decoder ends when it finds the queues left, but not while it waits to make a slot. */
static void
let_go(DecoderChannel *own)
{
	dlist_delete(&own->node);
	if (own->busy)
		TerminateBackgroundWorker(own->worker);
	dsm_detach(own->segment);
}

static void
let_all_go(int code, Datum argument)
{
	while (!dlist_is_empty(&channels))
		let_go(dlist_head_element(DecoderChannel, node, &channels));
}

static bool
await_end(DecoderChannel *own)
{
	Instant deadline = clock_after(clock_now(), EXIT_PATIENCE_MS);
	pid_t pid;

	while (GetBackgroundWorkerPid(own->worker, &pid) != BGWH_STOPPED)
	{
		if (clock_now() >= deadline)
			return false;
		workers_nap(clock_ms_until(deadline));
	}
	return true;
}

/* At a shutdown the decoder is gone before the last confirmation, so that is made from here. */
static void
close_channel(Channel *channel)
{
	DecoderChannel *own = (DecoderChannel *) channel;

	let_go(own);
	if (!await_end(own))
		TerminateBackgroundWorker(own->worker);
	else if (own->slot[0])
		slot_confirm(own->slot, own->confirmed);
	MemoryContextDelete(own->context);
}

static bool
start_worker(DecoderChannel *own, int patience_ms)
{
	BackgroundWorker worker = workers_describe("decoder");
	Instant deadline = clock_after(clock_now(), patience_ms);

	worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(own->segment));
	worker.bgw_notify_pid = MyProcPid;
	while (!RegisterDynamicBackgroundWorker(&worker, &own->worker))
	{
		if (clock_now() >= deadline)
			return false;
		workers_nap(10);
		own->idle();
	}
	return true;
}

static shm_mq_handle *
attach_queue(DecoderChannel *own, void *place, Size size, void (*take_role)(shm_mq *, PGPROC *))
{
	shm_mq *queue = shm_mq_create(place, size);

	take_role(queue, MyProc);
	return shm_mq_attach(queue, own->segment, NULL);
}

static void
make_exchange(DecoderChannel *own)
{
	own->segment = dsm_create(EXCHANGE_SIZE, 0);
	dsm_pin_mapping(own->segment);
	own->exchange = dsm_segment_address(own->segment);
	*own->exchange = (Exchange){.database = MyDatabaseId};
	pg_atomic_init_u64(&own->exchange->confirmed, InvalidXLogRecPtr);
	own->requests = attach_queue(own, exchange_requests(own->exchange), EXCHANGE_REQUESTS_SIZE,
								 shm_mq_set_sender);
	own->answers = attach_queue(own, exchange_answers(own->exchange), EXCHANGE_ANSWERS_SIZE,
								shm_mq_set_receiver);
}

Channel *
decoder_channel_open(ChannelIdle idle, int patience_ms)
{
	static const ChannelMethods methods = {make_slot, start,   receive,
										   release,	  confirm, close_channel};
	static bool closes_at_exit;
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "decoder channel", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	DecoderChannel *own = palloc(sizeof(DecoderChannel));
	bool started;

	*own = (DecoderChannel){
		.channel = {.methods = &methods, .plugin = EXTENSION_NAME, .socket = PGINVALID_SOCKET},
		.context = context,
		.idle = idle};
	if (!closes_at_exit)
		before_shmem_exit(let_all_go, 0);
	closes_at_exit = true;
	make_exchange(own);
	started = start_worker(own, patience_ms);
	MemoryContextSwitchTo(caller);
	if (!started)
	{
		dsm_detach(own->segment);
		MemoryContextDelete(context);
		return NULL;
	}
	shm_mq_set_handle(own->requests, own->worker);
	shm_mq_set_handle(own->answers, own->worker);
	dlist_push_head(&channels, &own->node);
	return &own->channel;
}
