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

#include "decoder/relay_link.h"
#include "server/compat.h"
#include "server/slot.h"
#include "server/problem.h"

#define TEND_US 2000

/* A keepalive wakes the relay, so it is sent this rarely unless the relay needs one. */
#define REPORT_US MILLISECONDS(100)
#define REPORT_BYTES (128 * 1024)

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

static void send_message(void *link, Bytes message);

void
relay_link_attach(RelayLink *link, Datum argument)
{
	*link = (RelayLink){.relay = worker_link_attach(argument)};
	link->exchange = attached = link->relay.shared;
	frame_writer_init(&link->frames, send_message, link);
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
send_message(void *argument, Bytes message)
{
	RelayLink *link = argument;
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
send_keepalive(RelayLink *link, Instant now)
{
	uint64 lsn = pg_hton64(link->decoded);
	char message[1 + sizeof(lsn)] = {EXCHANGE_KEEPALIVE};

	Assert(link->frames.at == link->frames.frame + 1);
	memcpy(message + 1, &lsn, sizeof(lsn));
	send_message(link, (Bytes){message, sizeof(message)});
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
	frame_writer_flush(&link->frames);
	if (now - link->reported_at >= REPORT_US)
		send_keepalive(link, now);
}

void
relay_link_caught_up(RelayLink *link, uint32 pings, bool quiet)
{
	Instant now = clock_now();

	frame_writer_flush(&link->frames);
	if (pings != link->pings_answered || link->decoded >= link->reported + REPORT_BYTES ||
		(link->decoded > link->reported && (quiet || now - link->reported_at >= REPORT_US)))
		send_keepalive(link, now);
	link->pings_answered = pings;
}
