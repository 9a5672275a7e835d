/*
 * The text of numbers and times, as Avro's values. Nothing is rounded, but a time is cut to its
 * unit. Those that return text give NULL, or what is wrong with the value.
 */
#ifndef PGLSN_AVRO_VALUES_H
#define PGLSN_AVRO_VALUES_H

#include "sender/avro_schema.h"

#define AVRO_MOST_DIGITS 1000
#define AVRO_DECIMAL_SIZE (AVRO_MOST_DIGITS / 2)

/* It takes 1.0 and 1e3 too. */
extern const char *avro_value_of_integer(Bytes text, int64_t *value);

/* The unscaled value in two's complement, in as few bytes as it takes, at the end of `room`. */
extern const char *avro_value_of_decimal(const AvroType *type, Bytes text,
										 char room[AVRO_DECIMAL_SIZE], Bytes *value);

/* ISO 8601, as to_json() prints it. */
extern const char *avro_value_of_time(const AvroType *type, Bytes text, int64_t *value);

extern bool avro_value_is_uuid(Bytes text);

#endif
