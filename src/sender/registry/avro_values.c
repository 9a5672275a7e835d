/*
 * Integers and decimals are converted digit by digit and never pass through a double, so an amount
 * of money is exact or is refused. Dates are computed here too, since Avro's range is wider than
 * the C library's.
 */
#include "sender/registry/avro_values.h"

#define OUT_OF_RANGE "is out of its type's range"
#define SECONDS_PER_DAY 86400
#define MOST_TIME_LENGTH 200
#define DIGITS "0123456789"
#define ZONE_CHARACTERS DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz+-"

/* More than any text has digits, so a greater exponent gives the same result. */
#define MOST_EXPONENT INT64_C(1000000000000)

/* So many digits times a byte, plus a carry, fit in 64 bits. */
#define DIGITS_AT_ONCE 16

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

static inline bool
take(Text *text, const char *choices)
{
	for (; text->at < text->end && *choices; choices++)
		if (*text->at == *choices)
		{
			text->at++;
			return true;
		}
	return false;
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

/*
 * Reads a number and multiplies it by ten to the power of `scale`. Returns `inexact` if a fraction
 * is left, and `too_long` beyond `most` digits, so that 1e999999 is never written out.
 */
static const char *
read_digits(Bytes number, int scale, int most, const char *inexact, const char *too_long,
			Digits *out)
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
		if (out->count == most)
			return too_long;
		out->digits[out->count++] = (char) (digit - '0');
	}
	return NULL;
}

const char *
avro_value_of_integer(Bytes text, int64_t *value)
{
	Digits number;
	const char *problem = read_digits(text, 0, 19, "is not a whole number", OUT_OF_RANGE, &number);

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
	const char *problem = read_digits(
		text, type->scale, MIN(type->precision, AVRO_MOST_DIGITS),
		"has more decimals than its scale",
		type->precision > AVRO_MOST_DIGITS ? OUT_OF_RANGE : "has more digits than its precision",
		&number);
	uint64_t carry;

	if (problem)
		return problem;
	*start = 0;
	for (int i = 0; i < number.count;)
	{
		uint64_t factor = 1;

		carry = 0;
		for (int last = MIN(i + DIGITS_AT_ONCE, number.count); i < last; i++, factor *= 10)
			carry = carry * 10 + (uint64_t) number.digits[i];
		for (unsigned char *at = end; at-- > start; carry >>= 8)
			*at = (unsigned char) (carry += *at * factor);
		for (; carry > 0; carry >>= 8)
			*--start = (unsigned char) carry;
	}
	*--start = 0; /* for the sign */
	carry = 1;
	for (unsigned char *at = end; number.is_negative && at-- > start; carry >>= 8)
		*at = (unsigned char) (carry += (unsigned char) ~*at);
	while (end - start > 1 && *start == (start[1] & 0x80 ? 0xFF : 0))
		start++;
	*value = (Bytes){(char *) start, (size_t) (end - start)};
	return type->kind == AVRO_FIXED && value->length > (size_t) type->size ? OUT_OF_RANGE : NULL;
}

bool
avro_value_is_unscaled(const AvroType *type, Bytes text)
{
	double value = 0;
	int digits = 0;

	if (type->kind == AVRO_FIXED && text.length != (size_t) type->size)
		return false;

	/* `value` is the number that the bytes spell, divided by ten to the power of `digits`. */
	for (double unit = 1; text.length > 0 && digits <= type->precision; text.data++, text.length--)
		for (value = value * 256 + *text.data * unit; value >= 1; digits++)
		{
			value /= 10;
			unit /= 10;
		}
	return digits <= type->precision;
}

static size_t
digits_ahead(const Text *text)
{
	Text ahead = *text;

	return take_digits(&ahead).length;
}

static int64_t
take_field(Text *text, size_t width, int64_t least, int64_t most)
{
	int64_t value = 0;

	for (size_t i = 0; i < width && !text->failed; i++)
		if (!(text->failed = text->at == text->end || *text->at < '0' || *text->at > '9'))
			value = value * 10 + *text->at++ - '0';
	text->failed |= value < least || value > most;
	return value;
}

static void
take_all(Text *text, const char *choices)
{
	text->failed |= !take(text, choices);
	while (take(text, choices))
		;
}

/*
 * The days from 1970 to the first of a month, where month 13 is the next year's first. Years are
 * counted from March, so that a leap day is the last, and from so long ago that none is negative.
 */
static int64_t
days_until(int64_t year, int64_t month)
{
	const int64_t cycles = 25000000; /* of 400 years, or 146097 days */

	year += cycles * 400 - (month < 3);
	return year * 365 + year / 4 - year / 100 + year / 400 + (153 * ((month + 9) % 12) + 2) / 5 -
		   719468 - cycles * 146097;
}

/* A year's first week is the one with January 4 in it, and 1970 began on a Thursday. */
static int64_t
first_monday(int64_t year)
{
	int64_t fourth = days_until(year, 1) + 3;

	return fourth - ((fourth + 3) % 7 + 7) % 7;
}

/*
 * A year of more than four digits needs a hyphen after it. Java gives such a year a sign, and
 * to_json() does not.
 */
static int64_t
take_year(Text *text, bool is_bc)
{
	bool is_negative = take(text, "-"), is_signed = is_negative || take(text, "+");
	size_t width = digits_ahead(text);
	bool is_long =
		width > 4 && width <= 10 && text->at + width < text->end && text->at[width] == '-';
	int64_t year = take_field(text, is_long ? width : 4, is_bc, INT64_MAX);

	text->failed |= is_signed && (is_bc || !(text->at < text->end && *text->at == '-'));
	return is_bc ? 1 - year : is_negative ? -year : year;
}

/* Days since 1970, from 2026-01-31, 2026-031 or 2026-W05-6, each also without its hyphens. */
static int64_t
take_date(Text *text, bool is_bc)
{
	int64_t year = take_year(text, is_bc), month, first;
	bool has_hyphens = take(text, "-");

	if (take(text, "W"))
	{
		first = first_monday(year);
		first += 7 * (take_field(text, 2, 1, (first_monday(year + 1) - first) / 7) - 1);
		text->failed |= take(text, "-") != has_hyphens;
		return first + take_field(text, 1, 1, 7) - 1;
	}
	if (digits_ahead(text) == 3)
	{
		first = days_until(year, 1);
		return first + take_field(text, 3, 1, days_until(year, 13) - first) - 1;
	}
	month = take_field(text, 2, 1, 12);
	text->failed |= take(text, "-") != has_hyphens;
	first = days_until(year, month);
	return first + take_field(text, 2, 1, days_until(year, month + 1) - first) - 1;
}

/* Seconds, from 12, 12:30 or 12:30:59, each also without its colons. */
static int64_t
take_clock(Text *text, int most_hours, bool *has_seconds)
{
	int64_t seconds = take_field(text, 2, 0, most_hours) * 3600;

	*has_seconds = false;
	for (int unit = 60; unit > 0 && (take(text, ":") || digits_ahead(text) > 0); unit /= 60)
	{
		seconds += take_field(text, 2, 0, 59) * unit;
		*has_seconds = unit == 1;
	}
	return seconds;
}

/* Only seconds may have a fraction, since 12:30.5 can also mean twelve minutes and 30.5 seconds. */
static int64_t
take_time_of_day(Text *text, int scale, int64_t *fraction)
{
	bool has_seconds;
	int64_t seconds = take_clock(text, 24, &has_seconds);
	Bytes digits = has_seconds && take(text, ".,") ? take_digits(text) : NULL_BYTES;

	for (size_t i = 0; i < (size_t) scale; i++)
		*fraction = *fraction * 10 + (i < digits.length ? digits.data[i] - '0' : 0);
	text->failed |= seconds > SECONDS_PER_DAY;
	for (size_t i = 0; seconds == SECONDS_PER_DAY && i < digits.length; i++)
		text->failed |= digits.data[i] != '0';
	return seconds;
}

/*
 * The offset alone fixes the instant, so what follows it is passed over: Java's "[Europe/Paris]",
 * and the zone and the monotonic clock in Go's " +0100 CET m=+0.007".
 */
static int64_t
take_offset(Text *text)
{
	bool has_space = take(text, " "), is_negative = take(text, "-"), has_seconds;
	int64_t seconds = 0;

	if (is_negative || take(text, "+"))
		seconds = take_clock(text, 23, &has_seconds);
	else
		text->failed |= !take(text, "Zz");
	while (take(text, "["))
	{
		take_all(text, ZONE_CHARACTERS "/:=!._~");
		text->failed |= !take(text, "]");
	}
	if (has_space && take(text, " "))
		take_all(text, ZONE_CHARACTERS);
	if (has_space && take(text, " "))
	{
		text->failed |= !take(text, "m") || !take(text, "=");
		take_all(text, DIGITS "+-.");
	}
	return is_negative ? -seconds : seconds;
}

static int64_t
units_per_second(const AvroType *type)
{
	int64_t units = 1;

	for (int i = 0; i < type->scale; i++)
		units *= 10;
	return units;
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
	bool is_bc = type->logical != LOGICAL_TIME && given.length > 3 &&
				 memcmp(given.data + given.length - 3, " BC", 3) == 0;
	Text text = {given.data, given.data + given.length - (is_bc ? 3 : 0), false};
	int64_t fraction = 0, unit = units_per_second(type);

	if (given.length > MOST_TIME_LENGTH)
		return problems[type->logical];
	*value = type->logical == LOGICAL_TIME ? 0 : take_date(&text, is_bc);

	/* A time needs its T or a colon, since "120000" could be a count of milliseconds. */
	if (type->logical == LOGICAL_TIME)
		text.failed |= !take(&text, "Tt") && !memchr(given.data, ':', given.length);
	else if (type->logical != LOGICAL_DATE)
		text.failed |= !take(&text, "Tt ");
	if (type->logical != LOGICAL_DATE)
		*value = *value * SECONDS_PER_DAY + take_time_of_day(&text, type->scale, &fraction);
	if (type->logical == LOGICAL_TIMESTAMP)
		*value -= take_offset(&text);
	if (text.failed || text.at < text.end)
		return problems[type->logical];

	/* The earliest timestamp is in range, but the start of its second is not. */
	if (*value < 0)
	{
		*value += 1;
		fraction -= unit;
	}
	return __builtin_mul_overflow(*value, unit, value) ||
				   __builtin_add_overflow(*value, fraction, value)
			   ? OUT_OF_RANGE
			   : NULL;
}

const char *
avro_value_check_range(const AvroType *type, int64_t value)
{
	if (type->logical == LOGICAL_TIME &&
		(value < 0 || value >= SECONDS_PER_DAY * units_per_second(type)))
		return "is not a time of day, from 00:00 to before 24:00";
	return type->kind == AVRO_INT && value != (int32_t) value ? "is out of an int's range" : NULL;
}

bool
avro_value_of_uuid(Bytes text, char bytes[AVRO_UUID_SIZE])
{
	const char *at = text.data;

	if (text.length != 2 * AVRO_UUID_SIZE + 4)
		return false;
	for (int i = 0; i < AVRO_UUID_SIZE; i++, at += 2)
		if (((i == 4 || i == 6 || i == 8 || i == 10) && *at++ != '-') ||
			!avro_value_of_hex((Bytes){at, 2}, bytes + i))
			return false;
	return true;
}

bool
avro_value_of_hex(Bytes text, char *bytes)
{
	for (size_t i = 0; i + 1 < text.length; i += 2)
	{
		int high = bytes_digit_value(text.data[i]), low = bytes_digit_value(text.data[i + 1]);

		if (high == 16 || low == 16)
			return false;
		*bytes++ = (char) (high << 4 | low);
	}
	return text.length % 2 == 0;
}
