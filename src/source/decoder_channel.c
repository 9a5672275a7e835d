/*
 * Starts a decoder and talks to it as a Channel does to a walsender. The decoder holds the slot, so
 * the relay's confirmations reach the slot through shared memory, and the error that ends the
 * decoder comes back the same way.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"

#include "common/clock.h"
#include "decoder/exchange.h"
#include "server/packing.h"
#include "server/slot.h"
#include "server/wakeup.h"
#include "server/worker_link.h"
#include "server/workers.h"
#include "source/decoder_channel.h"
#include "server/problem.h"

/* A stopping server signals its workers one after another, the decoder before its relay. */
#define SHUTDOWN_PATIENCE_MS 200
#define EXIT_PATIENCE_MS 500

typedef struct DecoderChannel
{
	Channel channel;
	ChannelIdle idle;
	WorkerLink *link;
	Exchange *exchange;
	char slot[NAMEDATALEN];
	XLogRecPtr confirmed;
} DecoderChannel;

/* Returns only if this process is stopping as well. */
static void
raise_decoder_error(const DecoderChannel *own)
{
	const Exchange *exchange = own->exchange;
	int code = exchange->error_code;
	Instant deadline = clock_after(clock_now(), SHUTDOWN_PATIENCE_MS);
	const char *hint =
		code == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ? SLOT_SHORTAGE_HINT : exchange->hint;
	Problem *problem;

	if (code == 0 || code == ERRCODE_ADMIN_SHUTDOWN)
		while (!ShutdownRequestPending && clock_now() < deadline)
			workers_nap(clock_ms_until(deadline));
	if (ShutdownRequestPending)
		return;
	if (code == 0)
		PROBLEM_RAISE(DECODER_ENDED);
	if (exchange->problem == PROBLEM_SERVER_ERROR ||
		problem_effect(exchange->problem) == EFFECT_REFUSAL)
		problem = PROBLEM(DECODER_ERROR, exchange->message);
	else
		problem = problem_new(exchange->problem, exchange->message);
	problem_raise(problem_passing_on(problem, code, exchange->detail, hint));
}

/* False if there is none yet. */
static bool
take_answer(DecoderChannel *own, Unpacker *answer)
{
	Bytes message;
	shm_mq_result result = worker_link_receive(own->link, &message);

	if (result == SHM_MQ_DETACHED)
		raise_decoder_error(own);
	else if (result == SHM_MQ_SUCCESS)
		*answer = unpacker_of(message);
	return result == SHM_MQ_SUCCESS;
}

static void
ask(DecoderChannel *own, const StringInfoData *request, ChannelIdle idle)
{
	bool sent = false;
	Unpacker answer;

	for (own->link->is_asking = true;; workers_nap(100), idle())
	{
		sent = sent || worker_link_send(own->link, packed_bytes(request)) != SHM_MQ_WOULD_BLOCK;
		if (take_answer(own, &answer))
			break;
	}
	Assert(answer.left == 1 && answer.at[0] == EXCHANGE_DONE);
	own->link->is_asking = false;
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

	initStringInfo(&request);
	appendStringInfoChar(&request, EXCHANGE_START);
	pack_bytes(&request, bytes_of(slot));
	pack_uint64(&request, lsn);
	foreach_ptr(const char, option, options)
		pack_bytes(&request, bytes_of(option));
	ask(own, &request, own->idle);
	strlcpy(own->slot, slot, NAMEDATALEN);
}

static Received
receive(Channel *channel, Bytes *data, XLogRecPtr *lsn)
{
	Unpacker answer;

	if (!take_answer((DecoderChannel *) channel, &answer))
		return RECEIVED_NOTHING;
	*data = (Bytes){answer.at, answer.left};
	if (unpack_uint8(&answer) == EXCHANGE_KEEPALIVE)
	{
		*lsn = unpack_uint64(&answer);
		return RECEIVED_KEEPALIVE;
	}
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

static bool
await_end(DecoderChannel *own)
{
	Instant deadline = clock_after(clock_now(), EXIT_PATIENCE_MS);
	pid_t pid;

	while (GetBackgroundWorkerPid(own->link->worker, &pid) != BGWH_STOPPED)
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

	worker_link_let_go(own->link);
	if (!await_end(own))
		TerminateBackgroundWorker(own->link->worker);
	else if (own->slot[0])
		slot_confirm(own->slot, own->confirmed);
	worker_link_close(own->link);
}

Channel *
decoder_channel_open(ChannelIdle idle, int patience_ms)
{
	static const ChannelMethods methods = {make_slot, start,   receive,
										   release,	  confirm, close_channel};
	Instant deadline = clock_after(clock_now(), patience_ms);
	WorkerLink *link =
		worker_link_create(sizeof(Exchange), EXCHANGE_REQUESTS_SIZE, EXCHANGE_ANSWERS_SIZE);
	DecoderChannel *own = MemoryContextAlloc(link->context, sizeof(DecoderChannel));

	*own = (DecoderChannel){
		.channel = {.methods = &methods, .plugin = EXTENSION_NAME, .socket = PGINVALID_SOCKET},
		.idle = idle,
		.link = link,
		.exchange = link->shared};
	*own->exchange = (Exchange){.error_code = 0};
	pg_atomic_init_u64(&own->exchange->confirmed, InvalidXLogRecPtr);
	while (!worker_link_start(link, "decoder"))
	{
		if (clock_now() >= deadline)
		{
			worker_link_close(link);
			return NULL;
		}
		workers_nap(10);
		idle();
	}
	return &own->channel;
}
