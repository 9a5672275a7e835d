/*
 * Most values are printed and measured afterwards: by their output function, or for the commonest
 * types by quicker code that gives the same text. One whose text could be
 * far larger than its stored form is measured first where that is possible, and printed under a
 * budget.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/uuid.h"

#include "server/budget.h"
#include "server/jsonb_text.h"
#include "server/printer.h"
#include "server/sql.h"

/* An output function holds the text twice, and the value once or taken apart. */
#define BYTES_FOR_ANY_VALUE (64 * 1024 * 1024)
#define BYTES_PER_CHARACTER 2
#define BYTES_PER_STORED_BYTE 20

/*
 * No stored byte of a type without fields gives more characters than this. Among built-in types
 * only numeric is far longer as text: 1e131071 has 8 bytes and prints as 131,072. So a jsonb or an
 * array of 8,000 such numbers, which compresses to 2 kB, prints as more than the 1 GB that
 * PostgreSQL can hold.
 */
#define MOST_GROWTH 32768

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

static bool
holds_numerics(Oid type)
{
	return type == JSONBOID || type == JSONBARRAYOID || type == NUMERICARRAYOID;
}

/*
 * How many digits the numerics in a detoasted value print as, which its text is at least as long
 * as.
 */
static size_t
digits_of_numerics(Oid type, Datum value)
{
	return type == JSONBOID ? digits_of_jsonb(value) : digits_of_array(DatumGetArrayTypeP(value));
}

/*
 * The stored size of such a value says nothing of its text. Its fields may be compressed, and each
 * level doubles the quotes of the level below.
 */
static bool
is_nested(Oid type)
{
	Oid element = get_element_type(type);
	char kind = get_typtype(OidIsValid(element) ? getBaseType(element) : type);

	return kind == TYPTYPE_COMPOSITE ||
		   (type >= FirstGenbkiObjectId && (kind == TYPTYPE_RANGE || kind == TYPTYPE_MULTIRANGE));
}

/* The types whose output functions only compute, from the value and the session's settings. */
static bool
prints_without_catalog(Oid type)
{
	static const Oid types[] = {BOOLOID,   INT2OID,	  INT4OID,		INT8OID,		OIDOID,
								FLOAT4OID, FLOAT8OID, NUMERICOID,	UUIDOID,		DATEOID,
								TIMEOID,   TIMETZOID, TIMESTAMPOID, TIMESTAMPTZOID, INTERVALOID,
								JSONBOID,  INETOID,	  CIDROID};

	for (size_t i = 0; i < lengthof(types); i++)
		if (types[i] == type)
			return true;
	return false;
}

void
printer_init(Printer *printer, Oid type)
{
	Oid output;

	type = getBaseType(type);
	printer->type = type;
	printer->stored = type == TEXTOID || type == VARCHAROID || type == BPCHAROID ||
					  type == JSONOID || type == BYTEAOID;
	printer->is_nested = is_nested(type);
	printer->needs_catalog = !printer->stored && !prints_without_catalog(type);
	getTypeOutputInfo(type, &output, &printer->varlena);
	fmgr_info(output, &printer->output);
}

/*
 * The server's replay puts a TOASTed value together in memory, and leaves an indirect pointer to it
 * in the row. Detoasting that pointer would copy the value once more.
 */
static inline struct varlena *
direct_value(Datum datum)
{
	struct varlena *value = (struct varlena *) DatumGetPointer(datum);
	struct varatt_indirect indirect;

	if (likely(!VARATT_IS_EXTERNAL_INDIRECT(value)))
		return value;
	VARATT_EXTERNAL_GET_POINTER(indirect, value);
	return indirect.pointer;
}

static inline bool
is_readable_in_place(const struct varlena *value)
{
	return !VARATT_IS_EXTERNAL(value) && !VARATT_IS_COMPRESSED(value);
}

static Bytes
print_integer(int64 number)
{
	char *text = palloc(MAXINT8LEN + 1);

	return (Bytes){text, (size_t) pg_lltoa(number, text)};
}

static Bytes
print_uuid(const pg_uuid_t *uuid)
{
	char *text = palloc(2 * UUID_LEN + 4 + 1);
	char *at = text;

	for (int i = 0; i < UUID_LEN; i++)
	{
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*at++ = '-';
		*at++ = "0123456789abcdef"[uuid->data[i] >> 4];
		*at++ = "0123456789abcdef"[uuid->data[i] & 15];
	}
	*at = '\0';
	return (Bytes){text, (size_t) (at - text)};
}

Bytes
printer_print(Printer *printer, Datum datum)
{
	if (printer->stored)
	{
		struct varlena *value = PG_DETOAST_DATUM_PACKED(datum);

		return (Bytes){VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
	}
	switch (printer->type)
	{
		case BOOLOID:
			return bytes_of(DatumGetBool(datum) ? "true" : "false");
		case INT4OID:
			return print_integer(DatumGetInt32(datum));
		case INT8OID:
			return print_integer(DatumGetInt64(datum));
		case UUIDOID:
			return print_uuid(DatumGetUUIDP(datum));
		case JSONBOID:
			return jsonb_text(datum);
		default:
			return bytes_of(OutputFunctionCall(&printer->output, datum));
	}
}

/* The server refuses to grow a string with the first code, and an allocation with the second. */
static bool
means_too_long(int code)
{
	return code == ERRCODE_PROGRAM_LIMIT_EXCEEDED || code == ERRCODE_INTERNAL_ERROR;
}

/* NULL_BYTES if the text is too long for the budget or for PostgreSQL. */
static Bytes
print_on_budget(Printer *printer, Datum datum, size_t bytes)
{
	Subtransaction sub = sql_sub_begin();
	const char *volatile text = NULL;

	PG_TRY();
	{
		budget_begin((Budget){.bytes = bytes});
		text = printer_print(printer, datum).data;
		budget_end();
		sql_sub_end(sub, true);
	}
	PG_CATCH();
	{
		if (budget_end() == OVERRUN_NONE && !means_too_long(geterrcode()))
			PG_RE_THROW();
		FlushErrorState();
		sql_sub_end(sub, false);
	}
	PG_END_TRY();

	return bytes_of(text);
}

/* Going over the budget is an error, and only a transaction can clean up after one. */
static Bytes
print_in_transaction(Printer *printer, Datum datum, size_t bytes)
{
	MemoryContext caller = CurrentMemoryContext;
	Bytes text;

	if (IsTransactionState())
		return print_on_budget(printer, datum, bytes);
	Assert(!printer->needs_catalog);
	StartTransactionCommand();
	MemoryContextSwitchTo(caller);
	text = print_on_budget(printer, datum, bytes);
	AbortCurrentTransaction();
	MemoryContextSwitchTo(caller);
	return text;
}

/* Whatever a text that is too long has left behind is freed before the row's next value prints. */
static Bytes
print_doubtful(Printer *printer, Datum datum, size_t stored_size, size_t room)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context = AllocSetContextCreate(caller, "printing", ALLOCSET_DEFAULT_SIZES);
	Bytes text = NULL_BYTES;

	MemoryContextSwitchTo(context);
	datum = PointerGetDatum(PG_DETOAST_DATUM(datum));
	if (!holds_numerics(printer->type) || digits_of_numerics(printer->type, datum) <= room)
		text = print_in_transaction(printer, datum,
									BYTES_FOR_ANY_VALUE + BYTES_PER_CHARACTER * room +
										BYTES_PER_STORED_BYTE * stored_size);
	MemoryContextSwitchTo(caller);
	if (text.data && text.length <= room)
		return text;
	MemoryContextDelete(context);
	return NULL_BYTES;
}

Bytes
printer_print_within(Printer *printer, Datum datum, TextRoom *room)
{
	bool is_in_place = false;
	size_t size = 0;
	Bytes text;

	if (printer->varlena)
	{
		struct varlena *value = direct_value(datum);

		datum = PointerGetDatum(value);
		is_in_place = is_readable_in_place(value);
		size = is_in_place ? VARSIZE_ANY_EXHDR(value) : toast_raw_datum_size(datum) - VARHDRSZ;
	}
	if (printer->stored && is_in_place)
		text = (Bytes){VARDATA_ANY(DatumGetPointer(datum)), size};
	else if (printer->stored)
		text = size <= room->left ? printer_print(printer, datum) : NULL_BYTES;
	else if (printer->is_nested || size > room->left / MOST_GROWTH)
		text = print_doubtful(printer, datum, size, room->left);
	else
		text = printer_print(printer, datum);
	if (!text.data || text.length > room->left)
	{
		room->is_exceeded = true;
		return NULL_BYTES;
	}
	room->left -= text.length;
	return text;
}

bool
printer_may_explode(const Printer *printer)
{
	return printer->is_nested || holds_numerics(printer->type);
}
