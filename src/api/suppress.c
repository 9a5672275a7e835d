/*
 * suppress(): a mark in the WAL, after which the transaction's rows are not events. The mark is a
 * transactional message, so it goes when its savepoint is rolled back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "api/emit.h"
#include "store/installation.h"
#include "route/seal.h"
#include "settings/settings.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_suppress);

Datum
pglsn_kafka_suppress(PG_FUNCTION_ARGS)
{
	Installation installation;
	Sealer sealer = {0};
	Bytes mark;

	PreventCommandIfReadOnly("suppress()");
	settings_refuse_with_remote("suppress()", ONLY_INSIDE_HINT);
	if (!installation_read(&installation))
		elog(ERROR, "extension pglsn_kafka is not installed");

	/* A function that calls it has left its context on the stack, and may go on to write. */
	if (!IsTransactionBlock() && !error_context_stack)
		ereport(WARNING, errcode(ERRCODE_NO_ACTIVE_SQL_TRANSACTION),
				errmsg("suppress() ends with this statement, so later rows are still events"),
				errhint("Call it after BEGIN, in the transaction that writes the rows."));
	seal_init(&sealer, installation.id);
	mark = seal_suppression(&sealer, GetTopTransactionId());
	emit_message(sealer.prefix, mark);
	PG_RETURN_VOID();
}
