/*
 * Dates, times and intervals, from their text under the fixed settings.
 */
#include "postgres.h"

#include "common/int.h"
#include "datatype/timestamp.h"

#include "common/json_scan.h"
#include "format/cursor.h"
#include "format/digits.h"
#include "format/field_type.h"
#include "server/value.h"

/* What Debezium sends for infinity. The days are its JDBC driver's milliseconds, overflowed. */
#define LATEST_MS INT64CONST(9223372036825200000)
#define EARLIEST_MS INT64CONST(-9223372036832400000)
#define LATEST_DAY 2146033979
#define EARLIEST_DAY (-2147472691)

#define MOST_YEARS 10000000
#define FEWEST_DIGITS (-1)
#define MOMENT_SIZE 48 /* the longest text, and the 8 bytes that digits_put() writes to */

/* The variant of a converter that gives a number. */
typedef enum Unit
{
	UNIT_MILLISECONDS,
	UNIT_MICROSECONDS,
	UNIT_NANOSECONDS
} Unit;

typedef struct Moment
{
	int infinity; /* its sign, if it is that */
	int year;	  /* 0 is 1 BC */
	int month;
	int day;
	int64 time; /* in microseconds */
} Moment;

/*
 * Reads hh:mm:ss.ffffff as microseconds. They are unsigned, since the least interval is one more
 * than an int64 holds once its sign is taken off.
 */
static pg_attribute_always_inline uint64
read_clock(Cursor *in)
{
	int64 hours = cursor_integer(in, PG_INT64_MAX / USECS_PER_HOUR);
	int64 minutes = (cursor_expect(in, ":"), cursor_integer(in, MINS_PER_HOUR));
	int64 seconds = (cursor_expect(in, ":"), cursor_integer(in, SECS_PER_MINUTE));
	Bytes digits = cursor_take(in, ".") ? cursor_digits(in) : NULL_BYTES;
	int64 fraction = 0;

	for (size_t i = 0; i < MAX_TIMESTAMP_PRECISION; i++)
		fraction = fraction * 10 + (i < digits.length ? digits.data[i] - '0' : 0);
	in->failed |= hours < 0 || minutes < 0 || seconds < 0;
	return (uint64) (hours * USECS_PER_HOUR) +
		   (uint64) (minutes * USECS_PER_MINUTE + seconds * USECS_PER_SEC + fraction);
}

static pg_attribute_always_inline int64
read_time_of_day(Cursor *in)
{
	uint64 time = read_clock(in);

	return (in->failed |= time > USECS_PER_DAY) ? 0 : (int64) time;
}

/* A date, or a timestamp with no zone or in UTC. */
static bool
read_moment(Bytes text, Moment *moment)
{
	Cursor in = cursor_of(text);

	*moment = (Moment){.infinity = JSON_IS(text, "infinity") - JSON_IS(text, "-infinity")};
	if (moment->infinity)
		return true;
	moment->year = (int) cursor_integer(&in, MOST_YEARS);
	moment->month = (cursor_expect(&in, "-"), (int) cursor_integer(&in, MONTHS_PER_YEAR));
	moment->day = (cursor_expect(&in, "-"), (int) cursor_integer(&in, 31));
	if (cursor_take(&in, " ") && cursor_peek(&in) != 'B')
	{
		moment->time = read_time_of_day(&in);
		cursor_take(&in, "+00");
		cursor_take(&in, " ");
	}
	if (cursor_take(&in, "BC"))
		moment->year = 1 - moment->year;
	return cursor_finished(&in) && moment->year > JULIAN_MINYEAR - 1 && moment->month > 0;
}

static int64
days_since_1970(const Moment *moment)
{
	return value_days(moment->year, moment->month, moment->day) + POSTGRES_EPOCH_JDATE -
		   UNIX_EPOCH_JDATE;
}

static char *
print_date(char *at, const Moment *moment)
{
	if (moment->year >= 0 && moment->year <= 9999)
		at = digits_put(at, moment->year, 4);
	else
		at += sprintf(at, "%+05d", moment->year);
	*at++ = '-';
	at = digits_put(at, moment->month, 2);
	*at++ = '-';
	return digits_put(at, moment->day, 2);
}

/* The fraction has at least that many digits. */
static char *
print_time(char *at, int64 time, int digits)
{
	const char *point;

	at = digits_put(at, time / USECS_PER_HOUR, 2);
	*at++ = ':';
	at = digits_put(at, time / USECS_PER_MINUTE % MINS_PER_HOUR, 2);
	*at++ = ':';
	at = digits_put(at, time / USECS_PER_SEC % SECS_PER_MINUTE, 2);
	point = at;
	*at++ = '.';
	at = digits_put(at, time % USECS_PER_SEC, MAX_TIMESTAMP_PRECISION);
	while (at - point - 1 > digits && at[-1] == '0')
		at--;
	return at - (at - point == 1);
}

static Bytes
in_utc(char *start, char *end)
{
	*end++ = 'Z';
	return (Bytes){start, (size_t) (end - start)};
}

static const char *
to_date(const FieldType *type, Bytes text, ConnectValue *value)
{
	Moment moment;
	char *iso;

	if (!read_moment(text, &moment))
		return MALFORMED_VALUE;
	if (type->schema->type == CONNECT_INT32)
	{
		*value = connect_integer(!moment.infinity	   ? days_since_1970(&moment)
								 : moment.infinity > 0 ? LATEST_DAY
													   : EARLIEST_DAY);
		return value->integer <= PG_INT32_MAX ? NULL : VALUE_OUT_OF_RANGE;
	}
	iso = palloc(MOMENT_SIZE);
	*value = moment.infinity
				 ? connect_text(moment.infinity > 0 ? "+5877611-06-21Z" : "-5877611-06-22Z")
				 : connect_string(in_utc(iso, print_date(iso, &moment)));
	return NULL;
}

static int64
in_unit(int64 time, Unit unit)
{
	return unit == UNIT_MILLISECONDS ? time / 1000 : unit == UNIT_NANOSECONDS ? time * 1000 : time;
}

static const char *
to_time(const FieldType *type, Bytes text, ConnectValue *value)
{
	Cursor in = cursor_of(text);
	int64 time = read_time_of_day(&in);
	char *iso;

	if (type->schema->type != CONNECT_STRING)
		*value = connect_integer(in_unit(time, type->variant));
	else
	{
		iso = palloc(MOMENT_SIZE);
		*value = connect_string(in_utc(iso, print_time(iso, time % USECS_PER_DAY, FEWEST_DIGITS)));
	}
	return cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

static const char *
to_zoned_time(const FieldType *type, Bytes text, ConnectValue *value)
{
	Cursor in = cursor_of(text);
	int64 time = read_time_of_day(&in);
	int sign = cursor_take(&in, "-") ? -1 : 1;
	int64 offset = cursor_integer(&in, HOURS_PER_DAY) * USECS_PER_HOUR;
	char *iso = palloc(MOMENT_SIZE);

	if (cursor_take(&in, ":"))
		offset += cursor_integer(&in, MINS_PER_HOUR) * USECS_PER_MINUTE;
	if (cursor_take(&in, ":"))
		offset += cursor_integer(&in, SECS_PER_MINUTE) * USECS_PER_SEC;
	if (offset != 0)
		time = (time - sign * offset + 2 * USECS_PER_DAY) % USECS_PER_DAY;
	*value = connect_string(in_utc(iso, print_time(iso, time, FEWEST_DIGITS)));
	return cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

static const char *
to_timestamp(const FieldType *type, Bytes text, ConnectValue *value)
{
	Unit unit = type->variant;
	Moment moment;

	if (!read_moment(text, &moment))
		return MALFORMED_VALUE;
	*value = connect_integer(0);
	if (moment.infinity > 0)
		value->integer = unit == UNIT_MILLISECONDS ? LATEST_MS : PG_INT64_MAX;
	else if (moment.infinity < 0)
		value->integer = unit == UNIT_MILLISECONDS ? EARLIEST_MS : PG_INT64_MIN;
	else if (pg_mul_s64_overflow(days_since_1970(&moment), in_unit(USECS_PER_DAY, unit),
								 &value->integer) ||
			 pg_add_s64_overflow(value->integer, in_unit(moment.time, unit), &value->integer) ||
			 value->integer == PG_INT64_MAX) /* which stands for infinity */
		return VALUE_OUT_OF_RANGE;
	return NULL;
}

/* The variant is the number of decimals: the column's for a timestamptz, else FEWEST_DIGITS. */
static const char *
to_iso_timestamp(const FieldType *type, Bytes text, ConnectValue *value)
{
	char *iso = palloc(MOMENT_SIZE), *at;
	Moment moment;

	if (!read_moment(text, &moment))
		return MALFORMED_VALUE;
	if (!moment.infinity)
	{
		at = print_date(iso, &moment);
		*at++ = 'T';
		*value = connect_string(in_utc(iso, print_time(at, moment.time, type->variant)));
	}
	else if (type->variant != FEWEST_DIGITS)
		*value = connect_string(text);
	else
		*value = connect_text(moment.infinity > 0 ? "+292278994-08-16T23:00:00Z"
												  : "-292275055-05-16T23:00:00Z");
	return NULL;
}

typedef struct Span
{
	int64 years;
	int64 months;
	int64 days;
	int64 time;
} Span;

/* Such as "-1 years +2 mons 3 days -04:05:06.7". */
static bool
read_span(Bytes text, Span *span)
{
	const char *const names[] = {" year", " mon", " day"};
	int64 *const parts[] = {&span->years, &span->months, &span->days};
	Cursor in = cursor_of(text);

	*span = (Span){0};
	for (size_t i = 0; i < lengthof(parts); i++)
	{
		Cursor ahead = in;
		int64 number = cursor_integer(&ahead, PG_INT32_MAX);

		if (!cursor_take(&ahead, names[i]))
			continue;
		*parts[i] = number;
		cursor_take(&ahead, "s");
		cursor_take(&ahead, " ");
		in = ahead;
	}
	if (cursor_peek(&in))
	{
		bool negative = cursor_take(&in, "-");
		uint64 time = read_clock(&in);

		in.failed |= time > (uint64) PG_INT64_MAX + negative;
		span->time = (int64) (negative ? -time : time);
	}
	return cursor_finished(&in) && text.length > 0;
}

static ConnectValue
iso_span(const Span *span)
{
	int64 micros = span->time % USECS_PER_MINUTE;
	char *text =
		psprintf("P%dY%dM%dDT" INT64_FORMAT "H%dM%s%d.%06dS", (int) span->years, (int) span->months,
				 (int) span->days, span->time / USECS_PER_HOUR,
				 (int) (span->time / USECS_PER_MINUTE % MINS_PER_HOUR), micros < 0 ? "-" : "",
				 abs((int) micros) / 1000000, abs((int) micros) % 1000000);
	char *end = text + strlen(text) - 1;

	while (end[-1] == '0')
		end--;
	strcpy(end - (end[-1] == '.'), "S");
	return connect_text(text);
}

/*
 * A month is a twelfth of 365.25 days, as in Debezium. But Debezium reckons in doubles and cuts the
 * result, which makes 1.000001 seconds one second. This is exact.
 */
static bool
count_microseconds(const Span *span, int64 *micros)
{
	int64 seconds =
		(span->years * MONTHS_PER_YEAR + span->months) * (SECS_PER_YEAR / MONTHS_PER_YEAR) +
		span->days * SECS_PER_DAY + span->time / USECS_PER_SEC;

	/* The two extremes stand for infinity. */
	return !pg_mul_s64_overflow(seconds, USECS_PER_SEC, micros) &&
		   !pg_add_s64_overflow(*micros, span->time % USECS_PER_SEC, micros) &&
		   *micros != PG_INT64_MAX && *micros != PG_INT64_MIN;
}

static const char *
to_interval(const FieldType *type, Bytes text, ConnectValue *value)
{
	bool as_string = type->schema->type == CONNECT_STRING;
	int64 micros;
	Span span;

	if (JSON_IS(text, "infinity") || JSON_IS(text, "-infinity"))
		*value = as_string ? connect_string(text)
						   : connect_integer(text.data[0] == '-' ? PG_INT64_MIN : PG_INT64_MAX);
	else if (!read_span(text, &span))
		return MALFORMED_VALUE;
	else if (as_string)
		*value = iso_span(&span);
	else if (count_microseconds(&span, &micros))
		*value = connect_integer(micros);
	else
		return VALUE_OUT_OF_RANGE;
	return NULL;
}

static FieldType
date_type(TimeMode mode)
{
	ConnectSchema *schema =
		mode == TIME_ISO_STRING
			? connect_named(CONNECT_STRING, DEBEZIUM "time.IsoDate")
			: connect_named(CONNECT_INT32,
							mode == TIME_CONNECT ? CONNECT_LOGICAL "Date" : DEBEZIUM "time.Date");

	return (FieldType){schema, to_date, .zero = "1970-01-01"};
}

/* Of a time or timestamp without a zone. */
static FieldType
local_type(bool has_date, int precision, TimeMode mode)
{
	static const char *const prefixes[] = {"", "Micro", "Nano"};
	const char *noun = has_date ? "Timestamp" : "Time";
	bool adapts = mode == TIME_ADAPTIVE || (mode == TIME_ADAPTIVE_MICROSECONDS && has_date);
	Unit unit = mode == TIME_NANOSECONDS							 ? UNIT_NANOSECONDS
				: mode == TIME_CONNECT || (adapts && precision <= 3) ? UNIT_MILLISECONDS
																	 : UNIT_MICROSECONDS;
	const char *zero = has_date ? "1970-01-01" : "00:00:00";

	if (mode == TIME_ISO_STRING)
		return (FieldType){connect_named(CONNECT_STRING, psprintf(DEBEZIUM "time.Iso%s", noun)),
						   has_date ? to_iso_timestamp : to_time, FEWEST_DIGITS, .zero = zero};
	return (FieldType){
		connect_named(!has_date && unit == UNIT_MILLISECONDS ? CONNECT_INT32 : CONNECT_INT64,
					  mode == TIME_CONNECT ? psprintf(CONNECT_LOGICAL "%s", noun)
										   : psprintf(DEBEZIUM "time.%s%s", prefixes[unit], noun)),
		has_date ? to_timestamp : to_time, unit, .zero = zero};
}

bool
time_types_find(FieldType *type, const CaptureField *field, const CaptureOptions *options)
{
	int precision = field->typmod < 0 ? MAX_TIMESTAMP_PRECISION : field->typmod;

	if (strcmp(field->type, "date") == 0)
		*type = date_type(options->time);
	else if (strcmp(field->type, "time") == 0 || strcmp(field->type, "timestamp") == 0)
		*type = local_type(strcmp(field->type, "timestamp") == 0, precision, options->time);
	else if (strcmp(field->type, "timestamptz") == 0)
		*type = (FieldType){connect_named(CONNECT_STRING, DEBEZIUM "time.ZonedTimestamp"),
							to_iso_timestamp, precision, .zero = "1970-01-01",
							.fixed_zero = connect_text("1970-01-01T00:00:00Z")};
	else if (strcmp(field->type, "interval") == 0)
		*type = (FieldType){options->interval_as_string
								? connect_named(CONNECT_STRING, DEBEZIUM "time.Interval")
								: connect_named(CONNECT_INT64, DEBEZIUM "time.MicroDuration"),
							to_interval, .zero = "00:00:00", .has_no_array = true};
	type->computed_default = type->zero;
	if (strcmp(field->type, "timetz") == 0)
		*type = (FieldType){connect_named(CONNECT_STRING, DEBEZIUM "time.ZonedTime"), to_zoned_time,
							.zero = "00:00:00+00"};
	return type->schema != NULL;
}
