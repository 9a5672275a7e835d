/*
 * Walks the schema and the bytes together, as a consumer would, and keeps no value.
 */
#include "sender/registry/avro_check.h"

typedef struct Reader
{
	AvroWork *work;
	const unsigned char *at;
	const unsigned char *end;
} Reader;

static bool check(Reader *reader, const AvroType *type, const AvroPath *path);

static bool
read_long(Reader *reader, int64_t *value)
{
	uint64_t bits = 0;

	for (int shift = 0; shift < 64 && reader->at < reader->end; shift += 7)
	{
		bits |= (uint64_t) (*reader->at & 0x7F) << shift;
		if (!(*reader->at++ & 0x80))
		{
			*value = (int64_t) (bits >> 1) ^ -(int64_t) (bits & 1);
			return true;
		}
	}
	return false;
}

static bool
read_between(Reader *reader, int64_t least, int64_t most, int64_t *value)
{
	return read_long(reader, value) && *value >= least && *value <= most;
}

static bool
skip(Reader *reader, int64_t length)
{
	if (length < 0 || length > reader->end - reader->at)
		return false;
	reader->at += length;
	return true;
}

static bool
skip_scalar(Reader *reader, const AvroType *type)
{
	int64_t value;

	switch (type->kind)
	{
		case AVRO_BOOLEAN:
			return skip(reader, 1) && reader->at[-1] <= 1;
		case AVRO_INT:
			return read_between(reader, INT32_MIN, INT32_MAX, &value);
		case AVRO_LONG:
			return read_long(reader, &value);
		case AVRO_FLOAT:
		case AVRO_DOUBLE:
			return skip(reader, type->kind == AVRO_FLOAT ? 4 : 8);
		case AVRO_BYTES:
		case AVRO_STRING:
			return read_long(reader, &value) && skip(reader, value);
		case AVRO_ENUM:
			return read_between(reader, 0, (int64_t) type->count - 1, &value);
		case AVRO_FIXED:
			return skip(reader, type->size);
		default:
			return true;
	}
}

static bool
malformed(const Reader *reader, const AvroType *type, const AvroPath *path)
{
	return avro_work_misfit(reader->work, path, "is not a whole %s", avro_kind_names[type->kind]);
}

/* A block whose count is negative has its size next. */
static bool
check_blocks(Reader *reader, const AvroType *type, const AvroPath *path)
{
	AvroPath item = avro_path(path, NULL_BYTES, 0);
	int64_t count, size;

	while (read_between(reader, -INT32_MAX, INT32_MAX, &count) &&
		   (count >= 0 || read_long(reader, &size)))
	{
		if (count == 0)
			return true;
		for (count = llabs(count); count > 0; count--, item.item++)
			if (type->kind == AVRO_MAP && !(read_long(reader, &size) && skip(reader, size)))
				return malformed(reader, type, path);
			else if (!check(reader, type->members[0].type, &item))
				return false;
	}
	return malformed(reader, type, path);
}

static bool
check(Reader *reader, const AvroType *type, const AvroPath *path)
{
	int64_t branch;

	if (!avro_work_step(reader->work, path))
		return false;
	if (type->kind == AVRO_ARRAY || type->kind == AVRO_MAP)
		return check_blocks(reader, type, path);
	if (type->kind == AVRO_UNION)
		return read_between(reader, 0, (int64_t) type->count - 1, &branch)
				   ? check(reader, type->members[branch].type, path)
				   : malformed(reader, type, path);
	for (size_t i = 0; type->kind == AVRO_RECORD && i < type->count; i++)
	{
		AvroPath field = avro_path(path, type->members[i].name, 0);

		if (!check(reader, type->members[i].type, &field))
			return false;
	}
	return skip_scalar(reader, type) || malformed(reader, type, path);
}

const char *
avro_check(AvroWork *work, const AvroSchema *schema, Bytes avro)
{
	Reader reader = {work, (const unsigned char *) avro.data,
					 (const unsigned char *) avro.data + avro.length};

	avro_work_begin(work, avro.length);
	if (avro_schema_is_bare_bytes(schema))
		return NULL;
	if (!check(&reader, schema->root, NULL))
		return work->misfit;
	return reader.at < reader.end
			   ? "it goes on after its last field; a bytea payload must be Avro, and have no frame"
			   : NULL;
}
