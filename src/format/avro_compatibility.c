/*
 * Avro compares only what decides the bytes. So a date can be read as an int4, and a decimal with
 * another scale, though either then means something else.
 */
#include "postgres.h"

#include "format/avro_compatibility.h"

static bool
is_number(ConnectType type)
{
	return type >= CONNECT_INT16 && type <= CONNECT_DOUBLE;
}

static bool
is_byte_string(ConnectType type)
{
	return type == CONNECT_STRING || type == CONNECT_BYTES;
}

/* Avro has no short integer. Each number can be read as those that follow it in ConnectType. */
static bool
can_promote(ConnectType reader, ConnectType writer)
{
	if (is_number(reader) && is_number(writer))
		return Max(reader, CONNECT_INT32) >= writer;
	return reader == writer || (is_byte_string(reader) && is_byte_string(writer));
}

static const ConnectSchema *
find_field(const ConnectSchema *schema, const char *name)
{
	foreach_ptr(const ConnectSchema, member, schema->members)
		if (strcmp(member->field, name) == 0)
			return member;
	return NULL;
}

/* Records must have the same name, but their namespaces do not count. */
static bool
has_same_name(const ConnectSchema *a, const ConnectSchema *b)
{
	return strcmp(strrchr(a->name, '.'), strrchr(b->name, '.')) == 0;
}

static bool
can_read_type(const ConnectSchema *reader, const ConnectSchema *writer)
{
	bool is_struct = reader->type == CONNECT_STRUCT;

	if (!can_promote(reader->type, writer->type) || (is_struct && !has_same_name(reader, writer)))
		return false;
	for (int i = 0; i < list_length(reader->members); i++)
	{
		const ConnectSchema *member = list_nth(reader->members, i);

		if (avro_compatibility_of_field(member, is_struct ? find_field(writer, member->field)
														  : list_nth(writer->members, i)))
			return false;
	}
	return true;
}

AvroMismatch
avro_compatibility_of_field(const ConnectSchema *reader, const ConnectSchema *writer)
{
	if (!writer)
		return reader->optional || connect_has_default(reader) ? AVRO_READABLE : AVRO_LACKS_DEFAULT;
	if (!can_read_type(reader, writer))
		return AVRO_OTHER_TYPE;
	return writer->optional && !reader->optional ? AVRO_TAKES_NO_NULL : AVRO_READABLE;
}
