/*
 * Recovers the NaN and infinity that wal2json prints as null.
 *
 * From version 2.6 the plugin has an option that makes it print them. An older one prints null, but
 * first tells its client of each such value in a debug notice, "special value: NaN". The notice
 * does not name the column. So the notices before a message are matched with the nulls in its
 * columns of type real, double precision and numeric:
 *
 *   notices          a      b      c        means
 *   none             null   null   1.5      both are NULL
 *   NaN, Infinity    null   null   1.5      a is NaN and b is Infinity
 *   NaN              null   null   1.5      one is NaN and one is NULL, and nothing tells which
 *
 * In the last case a and b both become DOUBTFUL_NUMBER, and a record that uses either is a dead
 * letter. A row that has no NaN or infinity is never in doubt.
 */
#ifndef PGLSN_SOURCE_SPECIAL_NUMBERS_H
#define PGLSN_SOURCE_SPECIAL_NUMBERS_H

#include "common/bytes.h"
#include "server/lists.h"

#define SPECIAL_NUMBERS_OPTION "numeric-data-types-as-string"

/* The value that a notice tells of, as a constant string, or NULL if it is about something else. */
extern const char *special_numbers_read_notice(const char *function, const char *text);

/* A copy of wal2json's message, with the values of the notices that came before it put back. */
extern Bytes special_numbers_restore(Bytes message, const List *values);

#endif
