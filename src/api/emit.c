/*
 * An event that is no row goes to the WAL as a logical message. It carries a seal (route/seal.h),
 * since any role can write a message with our prefix.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "miscadmin.h"

#include "api/emit.h"
#include "server/requests.h"
#include "store/installation.h"
#include "store/queued_events.h"
#include "route/seal.h"
#include "server/compat.h"
#include "server/encoding.h"
#include "server/problem.h"
#include "server/wakeup.h"
#include "settings/settings.h"

struct Emitter
{
	QueueWriter *queue; /* or NULL, if the records go to the WAL */
	WalBundle bundle;
};

/* The subtransaction that the sealer was chosen in. The lock taken then keeps it the right one. */
static FullTransactionId prepared_for;
static SubTransactionId prepared_in;
static Sealer sealer;

static XLogRecPtr last_message_end;

/*
 * Decoding merges subtransactions by LSN, and a message's LSN is its end, which is also the LSN of
 * a row written next. If that row is in another subtransaction, the tie may put it first. An empty
 * WAL record between the two keeps them in order.
 */
static void
separate_from_next_row(SubXactEvent event, SubTransactionId own, SubTransactionId parent, void *arg)
{
	char filler = 0;

	if ((event != SUBXACT_EVENT_START_SUB && event != SUBXACT_EVENT_PRE_COMMIT_SUB) ||
		XactLastRecEnd != last_message_end)
		return;
	XLogBeginInsert();
	XLogRegisterData(&filler, sizeof(filler));
	XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}

/*
 * Chooses the sealer, or returns false if the relay is remote. If no slot would keep the events, it
 * reports that at `level`.
 */
static bool
prepare(const char *function, int level)
{
	Installation installation;
	bool again;

	PreventCommandIfReadOnly(function);
	again = level < ERROR && FullTransactionIdEquals(prepared_for, GetTopFullTransactionId());
	if (again && prepared_in == GetCurrentSubTransactionId())
		return true;
	if (!installation_read(&installation))
		PROBLEM_RAISE(NOT_INSTALLED);
	encoding_init();
	if (settings_name_remote())
	{
		emit_forget();
		return false;
	}
	if (!again && !installation_has_slot(&installation))
		problem_report(PROBLEM(NO_SLOT_FOR_EVENTS, function), level);

	/*
	 * Until the schema is updated, an operator may go back to the library of 0.1.0, which must be
	 * able to read the message.
	 */
	if (installation.has_secret && !installation.updated_lsn)
		seal_init_version_1(&sealer, installation.secret);
	else
		seal_init(&sealer, installation.id);
	prepared_for = GetTopFullTransactionId();
	prepared_in = GetCurrentSubTransactionId();
	return true;
}

void
emit_prepare(const char *function)
{
	if (!prepare(function, WARNING))
		problem_raise_hint(PROBLEM(NOT_WITH_REMOTE, function),
						   "Insert a row into an outbox table there.");
}

void
emit_forget(void)
{
	prepared_in = InvalidSubTransactionId;
}

void
emit_message(const char *prefix, Bytes message)
{
	compat_log_message(prefix, message.data, message.length, true);
	if (!last_message_end)
		RegisterSubXactCallback(separate_from_next_row, NULL);
	last_message_end = XactLastRecEnd;
}

static Bytes
sealed(const Record *record)
{
	return wal_message_wrap(sealer.version, seal_for(&sealer, GetTopTransactionId()), record);
}

static void
emit_events(Bytes message)
{
	emit_message(sealer.prefix, message);
	wakeup_note_event();
}

void
emit_record(const Record *record)
{
	emit_events(sealed(record));
}

Emitter *
emit_begin(const char *function)
{
	Emitter *emitter = palloc0(sizeof(Emitter));

	if (!prepare(function, ERROR))
	{
		emitter->queue = queued_events_writer();
		requests_after_commit(AFTER_COMMIT_NUDGE);
	}
	return emitter;
}

void
emit_add(Emitter *emitter, const Record *record)
{
	Bytes message;

	if (emitter->queue)
	{
		char no_seal[WAL_MESSAGE_SEAL_SIZE];

		message = wal_message_wrap('2', memset(no_seal, '-', sizeof(no_seal)), record);
		queued_events_add(emitter->queue, message);
		return;
	}
	message = sealed(record);
	if (wal_message_bundle(&emitter->bundle, message))
		return;
	emit_flush(emitter);
	if (!wal_message_bundle(&emitter->bundle, message))
		emit_events(message);
}

void
emit_flush(Emitter *emitter)
{
	if (emitter->queue)
		queued_events_write(emitter->queue);
	else if (emitter->bundle.length > 0)
		emit_events((Bytes){emitter->bundle.data, emitter->bundle.length});
	emitter->bundle.length = 0;
}

Bytes
emit_utf8(Bytes text)
{
	if (!encoding_to_utf8(&text))
		PROBLEM_RAISE(EVENT_NOT_UTF8);
	return text;
}
