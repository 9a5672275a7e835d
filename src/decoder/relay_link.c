/*
 * A keepalive lets the relay confirm WAL that has no events. It always follows the frames that were
 * gathered before it, so the relay never confirms a commit whose events it has not received.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/proc.h"

#include "decoder/frame.h"
#include "decoder/relay_link.h"
#include "server/compat.h"
#include "server/packing.h"
#include "server/slot.h"
#include "server/problem.h"

#define TEND_US 2000

/* A keepalive wakes the relay, so it is sent this rarely unless the relay needs one. */
#define REPORT_US MILLISECONDS(100)
#define REPORT_BYTES (128 * 1024)

/* The type of a message, and the version of its frame. */
#define GATHERED_HEADER_SIZE 2

static Exchange *attached;
static emit_log_hook_type previous_log_hook;

static void
copy_text(char *place, const char *text)
{
	if (text)
		strlcpy(place, text, pg_mbcliplen(text, (int) strlen(text), EXCHANGE_TEXT_SIZE - 1) + 1);
}

/*
 * A hook for the log. An error reaches it only if nothing has caught it, and then ends this worker.
 */
static void
save_error_for_relay(ErrorData *error)
{
	if (attached && error->elevel >= ERROR && attached->error_code == 0)
	{
		copy_text(attached->message, error->message);
		copy_text(attached->detail, error->detail);
		copy_text(attached->hint, error->hint);
		attached->problem = problem_code_of(error);
		attached->error_code = error->sqlerrcode;
	}
	if (previous_log_hook)
		previous_log_hook(error);
}

static void
forget_exchange(dsm_segment *segment, Datum argument)
{
	attached = NULL;
}

void
relay_link_attach(RelayLink *link, Datum argument)
{
	*link = (RelayLink){.relay = worker_link_attach(argument)};
	link->exchange = attached = link->relay.shared;
	initStringInfo(&link->gathered);
	on_dsm_detach(link->relay.segment, forget_exchange, 0);
	previous_log_hook = emit_log_hook;
	emit_log_hook = save_error_for_relay;
}

Unpacker
relay_link_await_request(RelayLink *link)
{
	return unpacker_of(worker_link_await(&link->relay));
}

void
relay_link_listen(RelayLink *link)
{
	Bytes unused;
	bool is_gone = worker_link_receive(&link->relay, &unused) == SHM_MQ_DETACHED;
	XLogRecPtr confirmed = pg_atomic_exchange_u64(&link->exchange->confirmed, InvalidXLogRecPtr);

	if (confirmed && MyReplicationSlot)
		slot_confirm_own(confirmed);
	if (is_gone)
		proc_exit(0);
	CHECK_FOR_INTERRUPTS();
}

static void
send_message(RelayLink *link, Bytes message)
{
	shm_mq_result result;

	while ((result = worker_link_send(&link->relay, message)) == SHM_MQ_WOULD_BLOCK)
	{
		relay_link_listen(link);
		WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1, WAIT_EVENT_QUEUE_SEND);
		ResetLatch(MyLatch);
	}
	if (result == SHM_MQ_DETACHED)
		proc_exit(0);
}

void
relay_link_answer_done(RelayLink *link)
{
	const char type = EXCHANGE_DONE;

	send_message(link, (Bytes){&type, 1});
}

static void
send_gathered(RelayLink *link)
{
	if (link->gathered.len > 0)
		send_message(link, packed_bytes(&link->gathered));
	resetStringInfo(&link->gathered);
}

void
relay_link_write(RelayLink *link, Bytes frame)
{
	StringInfo gathered = &link->gathered;
	int length = (int) frame.length - 1;

	Assert(length > 0 && length <= FRAME_SIZE && frame.data[0] == FRAME_VERSION);
	if (gathered->len + length > GATHERED_HEADER_SIZE + FRAME_SIZE)
		send_gathered(link);
	if (gathered->len == 0)
	{
		appendStringInfoChar(gathered, EXCHANGE_FRAME);
		appendStringInfoChar(gathered, FRAME_VERSION);
	}
	appendBinaryStringInfoNT(gathered, frame.data + 1, length);
}

static void
send_keepalive(RelayLink *link, Instant now)
{
	Assert(link->gathered.len == 0);
	appendStringInfoChar(&link->gathered, EXCHANGE_KEEPALIVE);
	pack_uint64(&link->gathered, link->decoded);
	send_gathered(link);
	link->reported = link->decoded;
	link->reported_at = now;
}

void
relay_link_keep_up(RelayLink *link)
{
	Instant now = clock_now();

	if (now - link->tended_at < TEND_US)
		return;
	link->tended_at = now;

	/* Otherwise pg_stat_activity would date each replayed transaction to the worker's start. */
	SetCurrentStatementStartTimestamp();
	relay_link_listen(link);
	send_gathered(link);
	if (now - link->reported_at >= REPORT_US)
		send_keepalive(link, now);
}

void
relay_link_caught_up(RelayLink *link, uint32 pings, bool quiet)
{
	Instant now = clock_now();

	send_gathered(link);
	if (pings != link->pings_answered || link->decoded >= link->reported + REPORT_BYTES ||
		(link->decoded > link->reported && (quiet || now - link->reported_at >= REPORT_US)))
		send_keepalive(link, now);
	link->pings_answered = pings;
}
