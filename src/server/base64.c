/*
 * The body of a text goes through tables, a word at a time. Its last few bytes are left to the
 * server's functions, and so is all that follows a character outside the alphabet. So padding and
 * errors are theirs.
 */
#include "postgres.h"

#include "common/base64.h"
#include "port/pg_bswap.h"

#include "server/base64.h"

#define NOT_A_DIGIT PG_UINT32_MAX

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/* The two characters for 12 bits. */
static char pairs[4096][2];

/* For each of a group's four characters: its six bits, at their place in the group's 24. */
static uint32 digits[4][256];

static void
fill_tables(void)
{
	if (likely(pairs[0][0]))
		return;
	for (int bits = 0; bits < 4096; bits++)
	{
		pairs[bits][0] = alphabet[bits >> 6];
		pairs[bits][1] = alphabet[bits & 63];
	}
	memset(digits, 0xFF, sizeof(digits));
	for (int place = 0; place < 4; place++)
		for (uint32 bits = 0; bits < 64; bits++)
			digits[place][(uint8) alphabet[bits]] = bits << (18 - 6 * place);
}

void
base64_encode(Bytes bytes, char *text)
{
	int rest PG_USED_FOR_ASSERTS_ONLY;

	fill_tables();

	/* Each step loads eight bytes and uses six. */
	for (; bytes.length >= 8; bytes.data += 6, bytes.length -= 6, text += 8)
	{
		uint64 word;

		memcpy(&word, bytes.data, sizeof(word));
		word = pg_ntoh64(word);
		memcpy(text, pairs[word >> 52], 2);
		memcpy(text + 2, pairs[word >> 40 & 4095], 2);
		memcpy(text + 4, pairs[word >> 28 & 4095], 2);
		memcpy(text + 6, pairs[word >> 16 & 4095], 2);
	}
	rest = pg_b64_encode((const void *) bytes.data, (int) bytes.length, text,
						 (int) base64_length(bytes.length));
	Assert(rest == (int) base64_length(bytes.length));
}

/* NOT_A_DIGIT if one of the four characters is none. */
static inline uint32
group_at(const uint8 *text)
{
	return digits[0][text[0]] | digits[1][text[1]] | digits[2][text[2]] | digits[3][text[3]];
}

Bytes
base64_decode(Bytes text)
{
	const uint8 *in = (const uint8 *) text.data, *end = in + text.length;
	size_t room = text.length / 4 * 3 + 3, done = 0;
	char *bytes = palloc(room);
	int rest;

	fill_tables();

	/* Each step stores eight bytes, of which six count. `room` allows for the other two. */
	for (; end - in >= 8; in += 8, done += 6)
	{
		uint32 first = group_at(in), second = group_at(in + 4);
		uint64 word = pg_hton64((uint64) first << 40 | (uint64) second << 16);

		if ((first | second) == NOT_A_DIGIT)
			break;
		memcpy(bytes + done, &word, sizeof(word));
	}
	rest = pg_b64_decode((const char *) in, (int) (end - in), (void *) (bytes + done),
						 (int) (room - done));
	return rest < 0 ? NULL_BYTES : (Bytes){bytes, done + (size_t) rest};
}
