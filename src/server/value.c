/*
 * These parse the text that PostgreSQL prints under value_settings. They use neither the catalog
 * nor a transaction, since the relay calls them for each row.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "common/json_scan.h"
#include "server/value.h"

const char *const value_settings[][2] = {
	{"DateStyle", "ISO, YMD"},
	{"TimeZone", "UTC"},
	{"IntervalStyle", "postgres"},
	{"extra_float_digits", "1"},
	{"bytea_output", "hex"},
	{"lc_monetary", "C"},
	{"search_path", "pg_catalog"},
	{"quote_all_identifiers", "off"},
	{NULL, NULL},
};

Bytes
value_from_hex(Bytes hex)
{
	unsigned char *bytes = (unsigned char *) unconstify(char *, hex.data);

	for (size_t i = 0; i < hex.length / 2; i++)
	{
		unsigned high = bytes[2 * i];
		unsigned low = bytes[2 * i + 1];

		/* Letters, of either case, are the digits that have bit 6 set. */
		bytes[i] =
			(unsigned char) (((high & 15) + (high >> 6) * 9) << 4 | ((low & 15) + (low >> 6) * 9));
	}
	return (Bytes){hex.data, hex.length / 2};
}

Bytes
value_from_output(Bytes text, Oid type)
{
	if (type == BYTEAOID && text.length >= 2)
		return value_from_hex((Bytes){text.data + 2, text.length - 2});
	if (type == BOOLOID && text.length > 0)
		return bytes_of(text.data[0] == 't' ? "true" : "false");
	return text;
}

/* Consumes `before`, unless it is 0, and up to `most` digits. Returns how many there were. */
static int
take_field(Bytes *text, char before, int most, int *value)
{
	size_t first = before != '\0';
	size_t i = first;

	*value = 0;
	if (before && (text->length == 0 || text->data[0] != before))
		return 0;
	for (; i < text->length && i < first + most && text->data[i] >= '0' && text->data[i] <= '9';
		 i++)
		*value = *value * 10 + (text->data[i] - '0');
	text->data += i;
	text->length -= i;
	return (int) (i - first);
}

/*
 * Years are counted from March, which puts the leap day last. 13 cycles of 400 years are added, so
 * that no year in use is negative and the divisions round down.
 */
int64
value_days(int64 year, int month, int day)
{
	const int64 cycles = 13, days_in_cycle = 146097;

	year += cycles * 400 - (month <= 2);
	return year * 365 + year / 4 - year / 100 + year / 400 + (153 * ((month + 9) % 12) + 2) / 5 +
		   day - 730426 - cycles * days_in_cycle;
}

bool
value_to_timestamp(Bytes text, TimestampTz *timestamp)
{
	int year, month, day, hour, minute, second, fraction, zone, digits;

	if (!take_field(&text, '\0', 5, &year) || !take_field(&text, '-', 2, &month) ||
		!take_field(&text, '-', 2, &day))
		return false;
	take_field(&text, ' ', 2, &hour);
	take_field(&text, ':', 2, &minute);
	take_field(&text, ':', 2, &second);
	for (digits = take_field(&text, '.', 6, &fraction); digits < 6; digits++)
		fraction *= 10;
	take_field(&text, '+', 2, &zone);
	*timestamp = value_days(year, month, day) * USECS_PER_DAY + hour * USECS_PER_HOUR +
				 minute * USECS_PER_MINUTE + second * USECS_PER_SEC + fraction;
	return text.length == 0 && zone == 0;
}

bool
value_to_integer(Bytes text, int64 *number)
{
	bool negative = text.length > 0 && text.data[0] == '-';

	if (text.length == (size_t) negative || text.length > 18)
		return false;
	*number = 0;
	for (size_t i = negative; i < text.length; i++)
	{
		if (text.data[i] < '0' || text.data[i] > '9')
			return false;
		*number = *number * 10 + (text.data[i] - '0');
	}
	if (negative)
		*number = -*number;
	return true;
}

XLogRecPtr
value_to_lsn(Bytes text)
{
	const char *slash = text.data ? memchr(text.data, '/', text.length) : NULL;

	if (!slash)
		return InvalidXLogRecPtr;
	return json_digits(text, 16) << 32 |
		   json_digits((Bytes){slash + 1, text.length - (size_t) (slash + 1 - text.data)}, 16);
}
