/*
 * A registry's schema, a zero byte, and a payload, which is taken as JSON and as Avro. What is
 * encoded must pass the check of binary values, and must come out the same if unknown members are
 * ignored. With no schema, it is one that has every kind.
 * The first part is also read as one of AWS's files.
 */
#include <stdio.h>

#include "sender/registry/avro_check.h"
#include "sender/registry/avro_encode.h"
#include "sender/login/aws_profile.h"

#define LOGICAL(type, name) "{'type':'" type "','logicalType':'" name "','precision':9,'scale':2}"

static const char every_kind[] =
	"['null','boolean'," LOGICAL("int", "date") "," LOGICAL("long", "timestamp-nanos") "," LOGICAL(
		"bytes",
		"decimal") ",'float',"
				   "{'type':'fixed','name':'F','size':2},{'type':'enum','name':'E','symbols':['a']},"
				   "{'type':'record','name':'R','fields':[{'name':'a','type':['null','R','double','string']},"
				   "{'name':'b','type':'F','default':'\\u00ffa'}]},"
				   "{'type':'record','name':'S','fields':[{'name':'a','type':['null','S','R']}]},"
				   "{'type':'fixed','name':'U','size':16,'logicalType':'uuid'},"
				   "{'type':'array','items':['R'," LOGICAL(
					   "long", "time-micros") "]},{'type':'map','values':'F'}]";

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void
encode_both_ways(AvroWork *work, AvroWork *other, const AvroSchema *schema, Bytes payload)
{
	AvroIgnored ignored = {.is_schema_fresh = payload.length % 2};
	Bytes strict, lenient;
	bool fits_leniently = !avro_encode(work, schema, payload, &ignored, &lenient);

	if (fits_leniently && avro_check(other, schema, lenient) && other->steps_left > 0)
		abort();
	if (!avro_encode(other, schema, payload, NULL, &strict) &&
		(fits_leniently ? !bytes_equal(strict, lenient) : work->steps_left > 0))
		abort();
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *input = memory_string((Bytes){(const char *) data, size}), problem[100];
	size_t start = MIN(strlen(input) + 1, size);
	char *text = memory_string(bytes_of(input[0] ? input : every_kind));
	Bytes payload = {(const char *) data + start, size - start};
	AvroSchema *schema = avro_schema_create();
	AvroWork work = {0}, other = {0};

	for (char *at = text; (at = strchr(at, '\''));)
		*at = '"';
	if (avro_schema_add(schema, text, problem, sizeof(problem)))
	{
		avro_check(&other, schema, payload);
		encode_both_ways(&work, &other, schema, payload);
	}
	else if (!input[0])
		abort();
	aws_profile_find(input, size % 2, "a", "b");
	avro_schema_free(schema);
	avro_work_free(&work);
	avro_work_free(&other);
	free(text);
	free(input);
	return 0;
}
