/*
 * Column values as a Row holds them, and the ways between that form and others.
 */
#ifndef PGLSN_SERVER_VALUE_H
#define PGLSN_SERVER_VALUE_H

#include "server/row.h"

/* The settings that change how a value prints, as name and value; a null name ends the list. */
extern const char *const value_settings[][2];

/* Decodes hex digits over themselves. */
extern Bytes value_from_hex(Bytes hex);

/* From the text that a type's output function gives, which it may overwrite. */
extern Bytes value_from_output(Bytes text, Oid type);

/* Days since 2000-01-01 in the Gregorian calendar, for a year from -4800 on. 1 BC is year 0. */
extern int64 value_days(int64 year, int month, int day);

/* Reads PostgreSQL's ISO form of a date or timestamp, taking one without a zone as UTC. */
extern bool value_to_timestamp(Bytes text, TimestampTz *timestamp);

extern bool value_to_integer(Bytes text, int64 *number);

/* Reads an LSN in its X/X form. */
extern XLogRecPtr value_to_lsn(Bytes text);

#endif
