/* JSON objects as headers and positions have them, and the values that are read from text. */
#include "postgres.h"

#include "format/jackson.h"
#include "route/headers.h"
#include "support.h"
#include "common/json_scan.h"
#include "server/packing.h"
#include "server/value.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	Bytes text = {(const char *) data, size};
	JsonScan scan = json_scan(support_copy(data, size), size);
	Unpacker packed = unpacker_of(text);
	TimestampTz timestamp;
	Bytes name, value;
	int64 number;
	StringInfoData headers;
	EventId id;

	json_open(&scan, '{');
	while (json_next_member(&scan, &name))
		if ((value = json_value(&scan)).data)
			support_copy(value.data, value.length);
	initStringInfo(&headers);
	if (headers_add_json(&headers, text))
		headers_to_json(packed_bytes(&headers));
	while (unpack_header(&packed, &name, &value))
		support_copy(name.data, name.length);
	if (value_to_timestamp(text, &timestamp))
		timestamp_to_unix_ms(timestamp);
	value_to_integer(text, &number);
	value_to_lsn(text);
	value_from_hex((Bytes){support_copy(data, size), size});
	event_id_parse(pnstrdup(text.data, size), &id);
	jackson_respell(&headers, text);
	support_reset();
	return 0;
}
