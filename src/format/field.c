/*
 * Chooses a column's FieldType, and works out once the three values that Debezium sends without
 * having read them: the schema's default, the stand-in for a NOT NULL column in a delete, and the
 * placeholder for a long value that an update left alone.
 */
#include "postgres.h"

#include <math.h>

#include "format/effort.h"
#include "format/field.h"
#include "server/encoding.h"

/* The name-based UUID of UNAVAILABLE_VALUE. */
#define UNAVAILABLE_UUID "b68a35a7-17ad-35b3-af2a-ae46edb4545a"

static char *
utf8_of(const char *text)
{
	return text ? unconstify(char *, encoding_utf8_copy(text).data) : NULL;
}

static FieldType
find_type(const CaptureField *column, const CaptureOptions *options)
{
	FieldType *found = palloc0(sizeof(FieldType));

	if (!number_types_find(found, column, options) && !time_types_find(found, column, options) &&
		!geometry_types_find(found, column, options) &&
		!collection_types_find(found, column, options) &&
		!string_types_find(found, column, options))
		return string_types_plain();
	if (!column->is_array)
		return *found;
	return found->has_no_array ? string_types_plain() : collection_types_array(found);
}

/* Null unless the text is of the type. */
static ConnectValue
value_of(const FieldType *type, const char *text)
{
	ConnectValue value = {CONNECT_NULL};

	effort_begin(NULL);
	return !text || type->convert(type, bytes_of(text), &value) ? connect_null() : value;
}

/* Debezium reads the defaults of some types, and not through a domain. */
static ConnectValue
default_of(const FieldType *type, const CaptureField *column, CaptureFormat format)
{
	ConnectValue value;

	if (column->is_domain || column->is_array || type->schema->type == CONNECT_STRUCT ||
		(!type->computed_default && !column->labels))
		return connect_null();
	value =
		value_of(type, column->computes_default ? type->computed_default : column->default_text);

	/* An Avro schema is JSON, whose numbers have no NaN or infinity. */
	if (format == FORMAT_AVRO && (value.type == CONNECT_FLOAT || value.type == CONNECT_DOUBLE) &&
		!isfinite(value.real))
		return connect_null();
	return value;
}

/* Debezium's placeholder for a long value that the WAL lacks, or null if the type has none. */
static ConnectValue
placeholder_of(const FieldType *type)
{
	const ConnectSchema *schema = type->schema;
	const char *word = UNAVAILABLE_VALUE;
	ConnectValue value = {CONNECT_NULL}, item;

	if (type->unavailable)
		return value_of(type, type->unavailable);
	if (schema->type == CONNECT_STRING)
		return connect_text(schema->name && strcmp(schema->name, DEBEZIUM "data.Uuid") == 0
								? UNAVAILABLE_UUID
								: word);
	if (!type->element)
		return value;

	schema = type->element->schema;
	if (schema->type == CONNECT_INT32 || schema->type == CONNECT_INT64)
	{
		ConnectValue *items = connect_contain(&value, CONNECT_ARRAY, (int) strlen(word));

		for (int i = 0; word[i]; i++)
			items[i] = connect_integer(word[i]);
	}
	else if ((item = placeholder_of(type->element)).type != CONNECT_NULL)
		*connect_contain(&value, CONNECT_ARRAY, 1) = item;
	return value;
}

void
field_init(Field *field, const CaptureField *given, const CaptureOptions *options)
{
	CaptureField column = *given;
	FieldType *type = &field->type;

	column.labels = utf8_of(column.labels);
	column.default_text = utf8_of(column.default_text);
	*field = (Field){.name = utf8_of(column.name), .type = find_type(&column, options)};
	type->has_schema = options->format != FORMAT_JSON;
	if (type->element)
		type->element->has_schema = type->has_schema;
	type->schema->optional |= !column.not_null;
	type->schema->default_value = default_of(type, &column, options->format);
	field->unavailable = placeholder_of(type);
	if (column.not_null)
		field->unknown = type->schema->default_value.type != CONNECT_NULL
							 ? type->schema->default_value
						 : type->fixed_zero.type != CONNECT_NULL ? type->fixed_zero
																 : value_of(type, type->zero);
}

const char *
field_convert(const Field *field, Bytes text, ConnectValue *value)
{
	const char *problem;

	if (!field->type.is_raw && !encoding_to_utf8(&text))
		return "has a character with no equivalent in UTF-8";
	effort_begin_value();
	effort_spend(text.length);
	problem = field->type.convert(&field->type, text, value);
	return problem && JSON_IS(text, DOUBTFUL_NUMBER) ? DOUBTFUL_NUMBER_FAULT : problem;
}
