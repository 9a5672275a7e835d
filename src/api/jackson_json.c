/*
 * jackson_json(): the one function of ours that a relayed view may call.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/emit.h"
#include "format/jackson.h"
#include "server/compat.h"
#include "server/encoding.h"
#include "server/packing.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_jackson_json);

Datum
pglsn_kafka_jackson_json(PG_FUNCTION_ARGS)
{
	const text *json = PG_GETARG_TEXT_PP(0);
	StringInfoData out;

	encoding_init();
	initStringInfo(&out);
	jackson_respell(&out, emit_utf8((Bytes){VARDATA_ANY(json), VARSIZE_ANY_EXHDR(json)}));
	PG_RETURN_TEXT_P(cstring_to_text(encoding_from_utf8(packed_bytes(&out))));
}
