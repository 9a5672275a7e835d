/*
 * Writes Avro's binary encoding straight from the Connect schema. It must agree with
 * connect_avro_schema.c on the branches of an optional value's union: null is the first, unless the
 * field has a default, and then the second.
 */
#include "postgres.h"

#include "common/zigzag.h"
#include "format/connect_avro.h"
#include "server/packing.h"

static inline void
append_long(StringInfo out, int64 value)
{
	out->len += (int) zigzag_put(pack_reserve(out, ZIGZAG_MOST_BYTES), value);
}

static void
append_real(StringInfo out, double real, bool is_single)
{
	union
	{
		float4 single;
		uint32 bits;
	} narrow = {(float4) real};
	union
	{
		float8 wide;
		uint64 bits;
	} whole = {real};
	uint64 bits = is_single ? narrow.bits : whole.bits;
	char *room = pack_reserve(out, sizeof(bits));

	for (size_t i = 0; i < sizeof(bits); i++)
		room[i] = (char) (bits >> 8 * i);
	out->len += is_single ? sizeof(float4) : sizeof(float8);
}

/* A map whose keys are not strings is an array of pairs, which has the same bytes. */
static void
append_items(StringInfo out, const ConnectSchema *schema, const ConnectValue *value)
{
	int width = list_length(schema->members);

	if (value->count > 0)
		append_long(out, value->count / width);
	for (int i = 0; i < value->count; i++)
		connect_avro_value(out, list_nth(schema->members, i % width), &value->items[i]);
	append_long(out, 0);
}

/*
 * A null that the schema does not allow is written as its type's zero. It occurs only in the old
 * row of a delete, which lacks all but its key, and in a record that has a fault.
 */
void
connect_avro_value(StringInfo out, const ConnectSchema *schema, const ConnectValue *value)
{
	static const ConnectValue zero = {CONNECT_NULL, .bytes = {NULL, 0}};
	bool is_null = value->type == CONNECT_NULL;

	if (unlikely(value->type == CONNECT_BLANK))
	{
		*value->blank = (ConnectBlank){schema, .place = out->len};
		return;
	}
	if (schema->optional)
		append_long(out, is_null == connect_has_default(schema));
	if (schema->optional && is_null)
		return;
	if (is_null)
		value = &zero;
	Assert(is_null || value->type == schema->type ||
		   (value->type == CONNECT_INT64 && schema->type < CONNECT_INT64));
	switch (schema->type)
	{
		case CONNECT_BOOLEAN:
			appendStringInfoCharMacro(out, value->integer != 0);
			break;
		case CONNECT_FLOAT:
		case CONNECT_DOUBLE:
			append_real(out, value->real, schema->type == CONNECT_FLOAT);
			break;
		case CONNECT_STRING:
		case CONNECT_BYTES:
			append_long(out, (int64) value->bytes.length);
			if (value->bytes.length > 0)
				memcpy(pack_reserve(out, value->bytes.length), value->bytes.data,
					   value->bytes.length);
			out->len += (int) value->bytes.length;
			break;
		case CONNECT_ARRAY:
		case CONNECT_MAP:
			append_items(out, schema, value);
			break;
		case CONNECT_STRUCT:
			for (int i = 0; i < list_length(schema->members); i++)
				connect_avro_value(out, list_nth(schema->members, i),
								   is_null ? &zero : &value->items[i]);
			break;
		default:
			append_long(out, value->integer);
	}
}
