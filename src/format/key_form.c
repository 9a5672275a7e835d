/*
 * The way back from JSON only guesses at each value's text. A guess counts if the field's own
 * converter turns it into the very JSON that it came from. So a mistake here, or a type that has no
 * guess, can refuse a key, but cannot give another one.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "format/connect_json.h"
#include "format/cursor.h"
#include "format/field.h"
#include "format/jackson.h"
#include "format/key_form.h"
#include "server/base64.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "server/value.h"

/* An index takes no key that is nearly as long. */
#define MOST_KEY_BYTES (1000 * 1000)
#define MOST_NUMBER_BYTES 4096
#define MOST_SCALE 16383
#define MOST_DIMENSIONS 6
#define MOST_YEARS 10000000

#define MONEY_DECIMALS_IN_C 2

typedef struct KeyPart
{
	int at; /* among the capture's fields */
	const CaptureField *column;
	Field field;
} KeyPart;

struct KeyForm
{
	int field_count;
	int count;
	KeyPart parts[FLEXIBLE_ARRAY_MEMBER];
};

KeyForm *
key_form_create(const Capture *capture)
{
	KeyForm *form = palloc0(sizeof(KeyForm) + sizeof(KeyPart) * list_length(capture->key));

	form->field_count = list_length(capture->fields);
	foreach_ptr(const char, name, capture->key)
	{
		KeyPart *part = &form->parts[form->count];

		if ((part->at = capture_find_field(capture, name)) < 0)
			continue;
		part->column = list_nth(capture->fields, part->at);
		field_init(&part->field, part->column, &capture->options);
		form->count++;
	}
	return form;
}

Bytes *
key_form_image(const KeyForm *form, const List *texts)
{
	Bytes *image = palloc0(sizeof(Bytes) * form->field_count);

	for (int i = 0; i < Min(form->count, list_length(texts)); i++)
	{
		const char *text = list_nth(texts, i);

		image[form->parts[i].at] = text && form->parts[i].field.type.is_raw && strlen(text) >= 2
									   ? value_from_hex(bytes_of(pstrdup(text + 2)))
									   : bytes_of(text);
	}
	return image;
}

static char *
hex_of(Bytes raw)
{
	char *text = palloc0(2 * raw.length + sizeof("\\x"));

	hex_encode(raw.data, raw.length, stpcpy(text, "\\x"));
	return text;
}

List *
key_form_texts(const KeyForm *form, const Bytes *image)
{
	List *texts = NIL;

	for (int i = 0; i < form->count; i++)
	{
		Bytes value = image[form->parts[i].at];

		texts =
			lappend(texts, !value.data						  ? NULL
						   : form->parts[i].field.type.is_raw ? hex_of(value)
															  : pnstrdup(value.data, value.length));
	}
	return texts;
}

static void
print_part(StringInfo json, const Field *field, Bytes text)
{
	ConnectValue value = connect_null();

	if (!text.data || !field_convert(field, text, &value))
	{
		connect_json_value(json, field->type.schema, &value);
		return;
	}
	encoding_to_utf8(&text);
	PACK_LITERAL(json, "{\"text\":");
	jackson_append_string(json, text);
	PACK_LITERAL(json, "}");
}

Bytes
key_form_print(const KeyForm *form, const Bytes *image)
{
	StringInfoData json;

	initStringInfo(&json);
	for (int i = 0; i < form->count; i++)
	{
		appendStringInfoChar(&json, i ? ',' : '{');
		jackson_append_string(&json, bytes_of(form->parts[i].field.name));
		PACK_LITERAL(&json, ":");
		print_part(&json, &form->parts[i].field, image[form->parts[i].at]);
	}
	PACK_LITERAL(&json, "}");
	return packed_bytes(&json);
}

/* The next value's own JSON. The scan is over a copy, which it may overwrite, of `original`. */
static Bytes
next_json(JsonScan *scan, const char *copy, const char *original)
{
	const char *start = (json_peek(scan), scan->at);

	json_value(scan);
	return (Bytes){original + (start - copy), (size_t) (scan->at - start)};
}

static char *
copy_of(Bytes bytes)
{
	return memcpy(palloc0(bytes.length + 1), bytes.data, bytes.length);
}

/* The JSON of each item of an array, or of each member of an object. Null ends the result. */
static Bytes *
split(Bytes json, char bracket)
{
	char *copy = copy_of(json);
	JsonScan scan = json_scan(copy, json.length);
	Bytes *items = palloc0(sizeof(Bytes) * (json.length / 2 + 2)), *next = items;
	Bytes name;

	json_open(&scan, bracket);
	while (bracket == '{' ? json_next_member(&scan, &name) : json_next_element(&scan))
		*next++ = next_json(&scan, copy, json.data);
	return json_finished(&scan) ? items : NULL;
}

/* A string's text, and any other JSON as it is. */
static char *
decode(Bytes json)
{
	JsonScan scan = json_scan(copy_of(json), json.length);
	Bytes text = json_value(&scan);

	return text.data ? copy_of(text) : pstrdup("");
}

/* From the bytes of a Java BigInteger, in base64. */
static char *
guess_decimal(const char *base64, int64 scale)
{
	Bytes number = base64_decode(bytes_of(base64));
	uint8 *bytes = (uint8 *) unconstify(char *, number.data);
	size_t room = 3 * number.length + (size_t) Max(scale, -scale) + sizeof("-0.");
	bool is_negative;
	char *at;

	if (number.length == 0 || number.length > MOST_NUMBER_BYTES)
		return NULL;
	is_negative = bytes[0] >= 0x80;
	for (size_t i = number.length, carry = 1; is_negative && i-- > 0; carry >>= 8)
		bytes[i] = (uint8) (carry += (uint8) ~bytes[i]);
	at = (char *) palloc0(room + 1) + room;
	for (; scale < 0; scale++)
		*--at = '0';

	/* Each division by ten gives the next digit from the right. */
	for (bool has_more = true; has_more || scale >= 0;)
	{
		unsigned rest = 0;

		CHECK_FOR_INTERRUPTS();
		has_more = false;
		for (size_t i = 0; i < number.length; i++, rest %= 10)
			has_more |= (bytes[i] = (uint8) ((rest = rest << 8 | bytes[i]) / 10)) != 0;
		*--at = (char) ('0' + rest);
		if (--scale == 0)
			*--at = '.';
	}
	if (is_negative)
		*--at = '-';
	return at;
}

static char *
guess_number(const FieldType *type, int scale, Bytes json)
{
	const Bytes *parts;

	if (type->schema->type == CONNECT_BYTES)
		return guess_decimal(decode(json), scale);
	if (type->schema->type != CONNECT_STRUCT)
		return decode(json);
	if (!(parts = split(json, '{')) || !parts[0].data || !parts[1].data ||
		json_digits(parts[0], 10) > MOST_SCALE)
		return NULL;
	return guess_decimal(decode(parts[1]), (int64) json_digits(parts[0], 10));
}

/* Year 0 is 1 BC. `rest` is empty, or a time with a space before it. */
static char *
spell_date(int64 year, int month, int day, const char *rest)
{
	return psprintf("%04d-%02d-%02d%s%s", (int) (year > 0 ? year : 1 - year), month, day, rest,
					year > 0 ? "" : " BC");
}

static char *
spell_days(int64 days, const char *rest)
{
	int64 wanted = days + UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE, year;
	int month = MONTHS_PER_YEAR;

	if (days < -UNIX_EPOCH_JDATE || days > PG_INT32_MAX)
		return NULL;

	/* 400 years have 146097 days, so the first guess is at most a few years late. */
	for (year = 2002 + wanted * 400 / 146097; value_days(year, 1, 1) > wanted;)
		year--;
	while (value_days(year, month, 1) > wanted)
		month--;
	return spell_date(year, month, (int) (wanted - value_days(year, month, 1)) + 1, rest);
}

static char *
spell_clock(uint64 micros)
{
	return psprintf("%02lld:%02d:%02d.%06d", (long long) (micros / USECS_PER_HOUR),
					(int) (micros / USECS_PER_MINUTE % MINS_PER_HOUR),
					(int) (micros / USECS_PER_SEC % SECS_PER_MINUTE),
					(int) (micros % USECS_PER_SEC));
}

/* The schema's name says the unit. */
static char *
guess_from_count(const FieldType *type, bool has_date, bool has_time, const char *text)
{
	Cursor in = cursor_of(bytes_of(text));
	int64 count = cursor_integer(&in, PG_INT64_MAX);
	int64 per_second = strstr(type->schema->name, "Nano")	 ? 1000000000
					   : strstr(type->schema->name, "Micro") ? 1000000
															 : 1000;
	int64 per_day = per_second * SECS_PER_DAY;
	int64 time = has_date ? (count % per_day + per_day) % per_day : count;

	if (!has_time)
		return spell_days(count, "");
	if (time < 0 || time > per_day)
		return NULL;
	time = per_second > USECS_PER_SEC ? time / 1000 : time * (USECS_PER_SEC / per_second);
	if (!has_date)
		return spell_clock((uint64) time);
	return spell_days(count / per_day - (count % per_day < 0),
					  psprintf(" %s", spell_clock((uint64) time)));
}

/* Such as -0001-02-03T04:05:06.7Z, or either half of that. */
static char *
guess_from_iso(bool has_date, bool has_zone, char *text)
{
	Cursor in = cursor_of(bytes_of(text));
	int64 year, month, day;

	text[strcspn(text, "Z")] = '\0';
	if (!has_date)
		return text;
	year = cursor_integer(&in, MOST_YEARS);
	month = (cursor_expect(&in, "-"), cursor_integer(&in, MONTHS_PER_YEAR));
	day = (cursor_expect(&in, "-"), cursor_integer(&in, 31));
	return spell_date(year, (int) month, (int) day,
					  cursor_take(&in, "T") ? psprintf(" %s%s", in.at, has_zone ? "+00" : "") : "");
}

/* From P1Y2M3DT4H5M6.7S, in which each number can have a minus. */
static char *
guess_interval(const char *text)
{
	static const char *const letters[] = {"P", "Y", "M", "DT", "H", "M"};
	Cursor in = cursor_of(bytes_of(text));
	long long parts[lengthof(letters)];
	bool is_negative = false;

	for (size_t i = 0; i < lengthof(letters); i++)
	{
		cursor_expect(&in, letters[i]);
		is_negative |= i >= 3 && cursor_take(&in, "-");
		parts[i] = cursor_integer(&in, PG_INT64_MAX);
	}
	return psprintf("%+lld years %+lld mons %+lld days %c%lld:%02lld:%02lld%.*s", parts[0],
					parts[1], parts[2], is_negative ? '-' : '+', parts[3], parts[4], parts[5],
					(int) strcspn(in.at, "S"), in.at);
}

static char *
guess_bytea(const FieldType *type, char *text)
{
	Bytes raw;

	if (type->variant == BINARY_HEX)
		return psprintf("\\x%s", text);
	for (char *at = text; *at; at++)
		*at = *at == '-' ? '+' : *at == '_' ? '/' : *at;
	return (raw = base64_decode(bytes_of(text))).data ? hex_of(raw) : NULL;
}

static char *
guess_bits(int length, const char *text)
{
	Bytes raw;
	char *bits;

	if (length == 1)
		return text[0] == 't' ? "1" : "0";
	if (length < 1 || !(raw = base64_decode(bytes_of(text))).data)
		return NULL;
	bits = palloc0(length + 1);
	for (size_t bit = 0; bit < (size_t) length; bit++)
		bits[length - 1 - bit] =
			bit / 8 < raw.length && (raw.data[bit / 8] >> bit % 8 & 1) ? '1' : '0';
	return bits;
}

static bool
is_type(const CaptureField *column, const char *name)
{
	return strcmp(column->type, name) == 0;
}

/* The few values that are sent as something else, such as the largest number. */
static char *
find_special(const FieldType *type, Bytes json)
{
	static char *const specials[] = {"infinity", "-infinity", "NaN", "Infinity", "-Infinity"};
	StringInfoData printed;
	ConnectValue value;

	initStringInfo(&printed);
	for (size_t i = 0; i < lengthof(specials); i++)
	{
		if (type->convert(type, bytes_of(specials[i]), &value))
			continue;
		resetStringInfo(&printed);
		connect_json_value(&printed, type->schema, &value);
		if (bytes_equal(packed_bytes(&printed), json))
			return specials[i];
	}
	return NULL;
}

/* SQL's text for one value that is not null, in UTF-8; or NULL. */
static char *
guess_scalar(const CaptureField *column, const FieldType *type, Bytes json)
{
	bool has_zone = is_type(column, "timestamptz");
	bool is_timestamp = has_zone || is_type(column, "timestamp");
	bool has_date = is_timestamp || is_type(column, "date");
	bool has_time = is_timestamp || is_type(column, "time");
	char *special;

	if ((has_date || is_type(column, "numeric") || is_type(column, "interval")) &&
		(special = find_special(type, json)))
		return special;
	if (has_date || has_time)
		return type->schema->type == CONNECT_STRING
				   ? guess_from_iso(has_date, has_zone, decode(json))
				   : guess_from_count(type, has_date, has_time, decode(json));
	if (is_type(column, "numeric"))
		return guess_number(type, type->variant, json);

	/* Money with other decimals is read in a locale whose decimal point may be a comma. */
	if (is_type(column, "money"))
		return type->variant == MONEY_DECIMALS_IN_C ? guess_number(type, type->variant, json)
													: NULL;
	if (is_type(column, "interval"))
		return guess_interval(decode(json));
	if (is_type(column, "bytea"))
		return guess_bytea(type, decode(json));
	return is_type(column, "bit") ? guess_bits(column->typmod, decode(json)) : decode(json);
}

static bool
guess_array(StringInfo text, const CaptureField *column, const FieldType *element, Bytes json,
			int depth)
{
	const Bytes *items = depth <= MOST_DIMENSIONS ? split(json, '[') : NULL;

	appendStringInfoChar(text, '{');
	for (int i = 0; items && items[i].data; i++)
	{
		const char *item;

		if (i > 0)
			appendStringInfoChar(text, element->delimiter ? element->delimiter : ',');
		if (JSON_IS(items[i], "null"))
			appendStringInfoString(text, "NULL");
		else if (items[i].data[0] == '[' && element->schema->type != CONNECT_ARRAY)
		{
			if (!guess_array(text, column, element, items[i], depth + 1))
				return false;
		}
		else if (!(item = guess_scalar(column, element, items[i])))
			return false;
		else
		{
			appendStringInfoChar(text, '"');
			for (; *item; appendStringInfoChar(text, *item++))
				if (*item == '"' || *item == '\\')
					appendStringInfoChar(text, '\\');
			appendStringInfoChar(text, '"');
		}
	}
	appendStringInfoChar(text, '}');
	return items != NULL;
}

static char *
guess(const KeyPart *part, Bytes json)
{
	const FieldType *type = &part->field.type;
	StringInfoData text;

	/* An array of some types is sent as its text. */
	if (!type->element)
		return part->column->is_array ? decode(json) : guess_scalar(part->column, type, json);
	initStringInfo(&text);
	return guess_array(&text, part->column, type->element, json, 1) ? text.data : NULL;
}

Bytes *
key_form_restore(const KeyForm *form, Bytes json)
{
	const Bytes *values = json.length <= MOST_KEY_BYTES ? split(json, '{') : NULL;
	StringInfoData printed;
	List *texts = NIL;
	Bytes *image;

	for (int i = 0; i < form->count; i++)
	{
		const char *text = NULL;

		if (!values || !values[i].data ||
			(JSON_IS(values[i], "null") ? form->parts[i].column->not_null
										: !(text = guess(&form->parts[i], values[i]))))
			return NULL;
		texts = lappend(texts, text ? encoding_from_utf8(bytes_of(text)) : NULL);
	}
	image = key_form_image(form, texts);
	initStringInfo(&printed);
	for (int i = 0; i < form->count; i++, resetStringInfo(&printed))
	{
		print_part(&printed, &form->parts[i].field, image[form->parts[i].at]);
		if (!bytes_equal(packed_bytes(&printed), values[i]))
			return NULL;
	}
	return values && !values[form->count].data ? image : NULL;
}
