/*
 * The functions that an application calls in its own transactions. send() writes an event that has
 * no table. suppress() writes a mark in the WAL, after which the transaction's rows are not events.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/emit.h"
#include "route/seal.h"
#include "server/compat.h"
#include "route/format_headers.h"
#include "route/headers.h"
#include "route/record_rules.h"
#include "server/packing.h"
#include "server/problem.h"
#include "settings/settings.h"
#include "store/installation.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_send);
PG_FUNCTION_INFO_V1(pglsn_kafka_send_jsonb);
PG_FUNCTION_INFO_V1(pglsn_kafka_send_bytea);
PG_FUNCTION_INFO_V1(pglsn_kafka_suppress);
EMITTING_FUNCTION(pglsn_kafka_send);
EMITTING_FUNCTION(pglsn_kafka_send_jsonb);
EMITTING_FUNCTION(pglsn_kafka_send_bytea);

static Bytes
bytea_argument(FunctionCallInfo fcinfo, int number)
{
	struct varlena *value;

	if (PG_ARGISNULL(number))
		return NULL_BYTES;
	value = PG_GETARG_VARLENA_PP(number);
	return (Bytes){VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
}

static Bytes
text_argument(FunctionCallInfo fcinfo, int number)
{
	return emit_utf8(bytea_argument(fcinfo, number));
}

static Bytes
jsonb_argument(FunctionCallInfo fcinfo, int number)
{
	if (PG_ARGISNULL(number))
		return NULL_BYTES;
	return emit_utf8(
		bytes_of(DatumGetCString(DirectFunctionCall1(jsonb_out, PG_GETARG_DATUM(number)))));
}

static void
take_format(Record *record, bool is_binary)
{
	format_headers_take(record);
	if (record->fault.data || headers_find(record->headers, HEADER_SUBJECT).data)
		PROBLEM_RAISE(FORMAT_HEADER_INVALID, HEADER_FORMAT, HEADER_SUBJECT);
	if (is_binary && (record->serialization == SERIALIZE_AVRO ||
					  record->serialization == SERIALIZE_AVRO_IGNORE_UNKNOWN))
		record->serialization = SERIALIZE_AVRO_BINARY;
}

static Datum
send_event(FunctionCallInfo fcinfo, Bytes (*payload_argument)(FunctionCallInfo, int))
{
	Record record = RECORD_INIT;
	StringInfoData headers;

	if (!topic_is_legal(bytea_argument(fcinfo, 0)))
		problem_raise(PG_ARGISNULL(0)
						  ? PROBLEM(TOPIC_NULL)
						  : PROBLEM(TOPIC_INVALID, text_to_cstring(PG_GETARG_TEXT_PP(0))));
	emit_prepare("send()");
	record.source = bytes_of("send()");
	record.topic = bytea_argument(fcinfo, 0);
	record.value = payload_argument(fcinfo, 1);
	record.key = text_argument(fcinfo, 2);
	initStringInfo(&headers);
	if (!PG_ARGISNULL(3) && !headers_add_json(&headers, jsonb_argument(fcinfo, 3)))
		PROBLEM_RAISE(HEADERS_INVALID, HEADERS_FAULT);
	record.headers = packed_bytes(&headers);
	take_format(&record, payload_argument == bytea_argument);
	record_finish(&record);
	emit_record(&record);
	PG_RETURN_VOID();
}

Datum
pglsn_kafka_send(PG_FUNCTION_ARGS)
{
	return send_event(fcinfo, text_argument);
}

Datum
pglsn_kafka_send_jsonb(PG_FUNCTION_ARGS)
{
	return send_event(fcinfo, jsonb_argument);
}

Datum
pglsn_kafka_send_bytea(PG_FUNCTION_ARGS)
{
	return send_event(fcinfo, bytea_argument);
}

/* The mark is a transactional message, so it goes if its savepoint is rolled back. */
Datum
pglsn_kafka_suppress(PG_FUNCTION_ARGS)
{
	Installation installation;
	Sealer sealer = {0};
	Bytes mark;

	PreventCommandIfReadOnly("suppress()");
	settings_refuse_with_remote("suppress()", ONLY_INSIDE_HINT);
	if (!installation_read(&installation))
		PROBLEM_RAISE(NOT_INSTALLED);

	/* A function that calls it has left its context on the stack, and may go on to write. */
	if (!IsTransactionBlock() && !error_context_stack)
		PROBLEM_WARN(SUPPRESS_ENDS);
	seal_init(&sealer, installation.id);
	mark = seal_suppression(&sealer, GetTopTransactionId());
	emit_message(sealer.prefix, mark);
	PG_RETURN_VOID();
}
