/*
 * A pointer and a length, for bytes that need not end in a zero, and the C library's headers that
 * all of this folder needs.
 */
#ifndef PGLSN_COMMON_BYTES_H
#define PGLSN_COMMON_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Bytes that belong to someone else. A NULL pointer is SQL's and Kafka's null. */
typedef struct Bytes
{
	const char *data;
	size_t length;
} Bytes;

#define NULL_BYTES ((Bytes){NULL, 0})

static inline Bytes
bytes_of(const char *string)
{
	return (Bytes){string, string ? strlen(string) : 0};
}

static inline bool
bytes_equal(Bytes a, Bytes b)
{
	return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

/* Copies the bytes to *room and moves that past them. Returns the copy; null stays null. */
static inline Bytes
bytes_copy_to(Bytes bytes, char **room)
{
	if (!bytes.data)
		return bytes;
	bytes.data = memcpy(*room, bytes.data, bytes.length);
	*room += bytes.length;
	return bytes;
}

/* The value of a hexadecimal digit in either case, or 16 for any other character. */
static inline int
bytes_digit_value(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c |= 0x20;
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : 16;
}

#endif
