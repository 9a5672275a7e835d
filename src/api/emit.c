#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "miscadmin.h"

#include "api/emit.h"
#include "catalog/installation.h"
#include "compat.h"
#include "text/encoding.h"

/* The transaction that these were read for. The lock taken then keeps them true. */
static FullTransactionId prepared_for;
static Sealer sealer;
static char prefix[NAMEDATALEN];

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

void
emit_prepare(const char *function, int level)
{
	Installation installation;

	PreventCommandIfReadOnly(function);
	if (level < ERROR && FullTransactionIdEquals(prepared_for, GetTopFullTransactionId()))
		return;
	if (!installation_read(&installation))
		elog(ERROR, "extension pglsn_kafka is not installed");
	if (!installation_has_slot(&installation))
		ereport(level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the relay has no slot, so events from %s cannot be delivered", function),
				errhint("pglsn_kafka.check() says what is missing."));
	encoding_init();
	if (!prefix[0] || memcmp(sealer.secret, installation.secret, sizeof(sealer.secret)) != 0)
	{
		prefix[0] = '\0';
		sealer.xid = InvalidTransactionId;
		memcpy(sealer.secret, installation.secret, sizeof(sealer.secret));
		strlcpy(prefix, envelope_prefix(&sealer), sizeof(prefix));
	}
	prepared_for = GetTopFullTransactionId();
}

void
emit_record(const Record *record)
{
	Bytes message = envelope_wrap(&sealer, GetTopTransactionId(), record);

	compat_log_message(prefix, message.data, message.length, true);
	if (!last_message_end)
		RegisterSubXactCallback(separate_from_next_row, NULL);
	last_message_end = XactLastRecEnd;
}

Bytes
emit_utf8(Bytes text)
{
	if (!encoding_to_utf8(&text))
		ereport(ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
				errmsg("the event has a character with no equivalent in UTF-8"),
				errhint("Send the payload as bytea."));
	return text;
}
