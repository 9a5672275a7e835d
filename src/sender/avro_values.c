#include "sender/avro_values.h"

#define OUT_OF_RANGE "is out of its type's range"
#define MOST_EXPONENT 100000000

typedef struct Text
{
	const char *at;
	const char *end;
	bool failed;
} Text;

/* A number times a power of ten, as a whole number without leading zeros. */
typedef struct Digits
{
	bool is_negative;
	int count;
	char digits[AVRO_MOST_DIGITS];
} Digits;

static bool
take(Text *text, const char *choices)
{
	bool found = text->at < text->end && *text->at && strchr(choices, *text->at);

	text->at += found;
	return found;
}

static Bytes
take_digits(Text *text)
{
	const char *start = text->at;

	while (text->at < text->end && *text->at >= '0' && *text->at <= '9')
		text->at++;
	text->failed |= text->at == start;
	return (Bytes){start, (size_t) (text->at - start)};
}

static int64_t
take_exponent(Text *text)
{
	bool is_negative = take(text, "-");
	int64_t exponent = 0;
	Bytes digits;

	if (!is_negative)
		take(text, "+");
	digits = take_digits(text);
	for (size_t i = 0; i < digits.length; i++)
		exponent = MIN(exponent * 10 + digits.data[i] - '0', MOST_EXPONENT);
	return is_negative ? -exponent : exponent;
}

static const char *
read_digits(Bytes number, int scale, const char *inexact, Digits *out)
{
	Text text = {number.data, number.data + number.length, false};
	bool is_negative = take(&text, "-");
	Bytes whole = take_digits(&text), fraction = take(&text, ".") ? take_digits(&text) : NULL_BYTES;
	int64_t given = (int64_t) (whole.length + fraction.length);
	int64_t kept = (int64_t) whole.length + scale + (take(&text, "eE") ? take_exponent(&text) : 0);

	if (text.failed || text.at < text.end)
		return "is not a number";
	out->is_negative = is_negative;
	out->count = 0;
	for (int64_t i = 0; i < given || (i < kept && out->count > 0); i++)
	{
		char digit = i >= given					 ? '0'
					 : (size_t) i < whole.length ? whole.data[i]
												 : fraction.data[(size_t) i - whole.length];

		if (i >= kept && digit != '0')
			return inexact;
		if (i >= kept || (digit == '0' && out->count == 0))
			continue;
		if (out->count == AVRO_MOST_DIGITS)
			return OUT_OF_RANGE;
		out->digits[out->count++] = (char) (digit - '0');
	}
	return NULL;
}

const char *
avro_value_of_integer(Bytes text, int64_t *value)
{
	Digits number;
	const char *problem = read_digits(text, 0, "is not a whole number", &number);

	*value = 0;
	for (int i = 0; !problem && i < number.count; i++)
		if (__builtin_mul_overflow(*value, 10, value) ||
			__builtin_add_overflow(
				*value, number.is_negative ? -number.digits[i] : number.digits[i], value))
			problem = OUT_OF_RANGE;
	return problem;
}

const char *
avro_value_of_decimal(const AvroType *type, Bytes text, char room[AVRO_DECIMAL_SIZE], Bytes *value)
{
	unsigned char *end = (unsigned char *) room + AVRO_DECIMAL_SIZE, *start = end - 1;
	Digits number;
	const char *problem =
		read_digits(text, type->scale, "has more decimals than its scale", &number);
	unsigned carry;

	if (problem || number.count > type->precision)
		return problem ? problem : "has more digits than its precision";

	/* The first byte is kept zero, for the sign. */
	*start = 0;
	for (int i = 0; i < number.count; i++)
	{
		carry = (unsigned) number.digits[i];
		for (unsigned char *at = end; at-- > start; carry >>= 8)
			*at = (unsigned char) (carry += *at * 10U);
		if (*start)
			*--start = 0;
	}
	carry = 1;
	for (unsigned char *at = end; number.is_negative && at-- > start; carry >>= 8)
		*at = (unsigned char) (carry += (unsigned char) ~*at);
	while (end - start > 1 && *start == (start[1] & 0x80 ? 0xFF : 0))
		start++;
	*value = (Bytes){(char *) start, (size_t) (end - start)};
	return type->kind == AVRO_FIXED && value->length > (size_t) type->size ? OUT_OF_RANGE : NULL;
}

static int
take_field(Text *text, const char *separator, int width, int least, int most)
{
	int value = 0;

	text->failed |= separator && !take(text, separator);
	for (int i = 0; i < width && !text->failed; i++)
		if (!(text->failed = !take(text, "0123456789")))
			value = value * 10 + text->at[-1] - '0';
	text->failed |= value < least || value > most;
	return value;
}

/* Days since 1970. Years are counted from March, so that a leap day is the last. */
static int64_t
take_date(Text *text)
{
	int year = take_field(text, NULL, 4, 1, 9999), month = take_field(text, "-", 2, 1, 12);
	bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
	int day = take_field(text, "-", 2, 1, month == 2 ? 28 + is_leap : 30 + (month + month / 8) % 2);

	year -= month < 3;
	return year * 365 + year / 4 - year / 100 + year / 400 + (153 * ((month + 9) % 12) + 2) / 5 +
		   day - 719469;
}

static int64_t
take_clock(Text *text, int scale, int64_t *fraction)
{
	int hours = take_field(text, NULL, 2, 0, 23), minutes = take_field(text, ":", 2, 0, 59);
	int seconds = take_field(text, ":", 2, 0, 59);
	Bytes digits = take(text, ".") ? take_digits(text) : NULL_BYTES;

	for (size_t i = 0; i < (size_t) scale; i++)
		*fraction = *fraction * 10 + (i < digits.length ? digits.data[i] - '0' : 0);
	return hours * 3600 + minutes * 60 + seconds;
}

static int
take_offset(Text *text)
{
	int sign = take(text, "-") ? -1 : 1, seconds;

	if (sign > 0 && take(text, "Zz"))
		return 0;
	seconds = take_field(text, sign > 0 ? "+" : NULL, 2, 0, 23) * 3600;
	for (int unit = 60; unit > 0 && text->at < text->end && !text->failed; unit /= 60)
	{
		take(text, ":");
		seconds += take_field(text, NULL, 2, 0, 59) * unit;
	}
	return sign * seconds;
}

const char *
avro_value_of_time(const AvroType *type, Bytes given, int64_t *value)
{
	static const char *const problems[] = {
		[LOGICAL_DATE] = "is not a date like 2026-01-31",
		[LOGICAL_TIME] = "is not a time like 12:00:00",
		[LOGICAL_TIMESTAMP] =
			"is not a timestamp with an offset, like 2026-01-31T12:00:00Z or a timestamptz's",
		[LOGICAL_LOCAL_TIMESTAMP] =
			"is not a timestamp without an offset, like 2026-01-31T12:00:00"};
	Text text = {given.data, given.data + given.length, false};
	int64_t fraction = 0, unit = 1;

	*value = type->logical == LOGICAL_TIME ? 0 : take_date(&text);
	text.failed |= type->logical > LOGICAL_TIME && !take(&text, "Tt ");
	if (type->logical != LOGICAL_DATE)
		*value = *value * 86400 + take_clock(&text, type->scale, &fraction);
	if (type->logical == LOGICAL_TIMESTAMP)
		*value -= take_offset(&text);
	if (text.failed || text.at < text.end)
		return problems[type->logical];
	for (int i = 0; i < type->scale; i++)
		unit *= 10;
	return __builtin_mul_overflow(*value, unit, value) ||
				   __builtin_add_overflow(*value, fraction, value)
			   ? OUT_OF_RANGE
			   : NULL;
}

bool
avro_value_is_uuid(Bytes given)
{
	Text text = {given.data, given.data + given.length, false};

	for (const char *place = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"; *place; place++)
		text.failed |= !take(&text, *place == '-' ? "-" : "0123456789abcdefABCDEF");
	return !text.failed && text.at == text.end;
}
