#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/jsonb.h"

#include "server/compat.h"
#include "server/text_size.h"

/*
 * The server does not export a numeric's layout, but pg_upgrade depends on it staying as it is. The
 * long form starts with two bits of sign and 14 of scale, and then has the weight in base 10,000.
 * The short form and the special values set the top bit, and print as 320 characters at most.
 */
#define NUMERIC_IS_NOT_LONG 0x8000
#define NUMERIC_SCALE_BITS 0x3FFF
#define DIGITS_PER_WEIGHT 4

static size_t
digits_of_numeric(const void *numeric)
{
	uint16 header;
	int16 weight;

	memcpy(&header, VARDATA_ANY(numeric), sizeof(header));
	if (header & NUMERIC_IS_NOT_LONG)
		return 1;
	memcpy(&weight, VARDATA_ANY(numeric) + sizeof(header), sizeof(weight));
	return (size_t) (Max(weight, 0) * DIGITS_PER_WEIGHT + (header & NUMERIC_SCALE_BITS));
}

static size_t
digits_of_jsonb(Datum jsonb)
{
	JsonbIterator *iterator = JsonbIteratorInit(&DatumGetJsonbP(jsonb)->root);
	JsonbIteratorToken token;
	JsonbValue value;
	size_t digits = 0;

	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
		if ((token == WJB_ELEM || token == WJB_VALUE) && value.type == jbvNumeric)
			digits += digits_of_numeric(value.val.numeric);
	return digits;
}

static size_t
digits_of_array(ArrayType *array)
{
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	size_t digits = 0;
	Datum element;
	bool is_null;

	while (array_iterate(iterator, &element, &is_null))
		if (!is_null)
			digits += ARR_ELEMTYPE(array) == JSONBOID ? digits_of_jsonb(element)
													  : digits_of_numeric(DatumGetPointer(element));
	return digits;
}

bool
text_size_holds_numerics(Oid type)
{
	return type == JSONBOID || type == JSONBARRAYOID || type == NUMERICARRAYOID;
}

size_t
text_size_of_numerics(Oid type, Datum value)
{
	return type == JSONBOID ? digits_of_jsonb(value) : digits_of_array(DatumGetArrayTypeP(value));
}
