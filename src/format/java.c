/*
 * Two habits of Java that show in records: a real is spelled 100.0 or 1.0E10, and an hstore's or a
 * sparse vector's entries come in the order of a HashMap's buckets.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "common/shortest_dec.h"
#include "mb/pg_wchar.h"

#include "format/java.h"

/* The fewest digits that tell a positive number from its neighbours, and the first one's power. */
static int
shortest_digits(double real, bool is_float, char *digits, int *exponent)
{
	char text[DOUBLE_SHORTEST_DECIMAL_LEN];
	const char *at = text;
	int count = 0;

	/* Java takes the nearest with at least two digits, which differs only for the tiniest. */
	if (real < (is_float ? 10 * (double) FLT_TRUE_MIN : 21 * DBL_TRUE_MIN))
		snprintf(text, sizeof(text), "%.1e", real);
	else if (is_float)
		float_to_shortest_decimal_buf((float) real, text);
	else
		double_to_shortest_decimal_buf(real, text);

	*exponent = (int) strcspn(text, ".e") - 1;
	for (; *at && *at != 'e'; at++)
		if (*at == '0' && count == 0)
			(*exponent)--;
		else if (*at != '.')
			digits[count++] = *at;
	if (*at)
		*exponent += atoi(at + 1);
	while (count > 1 && digits[count - 1] == '0')
		count--;
	return count;
}

int
java_print_real(double real, bool is_float, char *text)
{
	char digits[DOUBLE_SHORTEST_DECIMAL_LEN];
	int length = 0, exponent, count, whole;
	bool plain;

	if (signbit(real) && !isnan(real))
		text[length++] = '-';
	if (!isfinite(real) || real == 0)
		return length + sprintf(text + length, "%s",
								isnan(real) ? "NaN"
								: real == 0 ? "0.0"
											: "Infinity");

	count = shortest_digits(fabs(real), is_float, digits, &exponent);
	plain = exponent >= -3 && exponent < 7;
	whole = plain ? exponent + 1 : 1;
	for (int i = Min(whole - 1, 0); i < Max(count, whole + 1); i++)
	{
		if (i == whole)
			text[length++] = '.';
		text[length++] = i >= 0 && i < count ? digits[i] : '0';
	}
	return plain ? length : length + sprintf(text + length, "E%d", exponent);
}

/* String.hashCode() counts UTF-16. */
static uint32
hash_code(const ConnectValue *key)
{
	uint32 hash = 0;

	if (key->type != CONNECT_STRING)
		return (uint32) key->integer;
	for (size_t at = 0, size; at < key->bytes.length; at += size)
	{
		const unsigned char *next = (const unsigned char *) key->bytes.data + at;
		pg_wchar code = *next;

		if ((size = (size_t) pg_utf_mblen(next)) <= key->bytes.length - at)
			code = utf8_to_unicode(next);
		if (code >= 0x10000)
		{
			hash = 31 * hash + 0xD800 + ((code - 0x10000) >> 10);
			code = 0xDC00 + (code & 0x3FF);
		}
		hash = 31 * hash + code;
	}
	return hash;
}

static int
compare_places(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

void
java_order_map(ConnectValue *items, int pairs, int capacity)
{
	size_t size = sizeof(ConnectValue) * 2 * pairs;
	ConnectValue *given = memcpy(palloc(size), items, size);
	uint64 *places = palloc(sizeof(uint64) * pairs);
	uint64 buckets = 1;

	while (buckets < (uint64) capacity || (uint64) pairs > buckets * 3 / 4)
		buckets *= 2;
	for (int i = 0; i < pairs; i++)
	{
		uint32 hash = hash_code(&given[2 * i]);

		places[i] = ((hash ^ (hash >> 16)) & (buckets - 1)) << 32 | (uint32) i;
	}
	qsort(places, pairs, sizeof(uint64), compare_places);
	for (int i = 0; i < pairs; i++)
		memcpy(&items[2 * i], &given[2 * (uint32) places[i]], 2 * sizeof(ConnectValue));
	pfree(places);
	pfree(given);
}
