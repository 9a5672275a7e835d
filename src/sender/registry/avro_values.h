/*
 * The text of numbers and times, as Avro's values. Nothing is rounded, but a time is cut to its
 * unit. Those that return text give NULL, or what is wrong with the value.
 */
#ifndef PGLSN_SENDER_REGISTRY_AVRO_VALUES_H
#define PGLSN_SENDER_REGISTRY_AVRO_VALUES_H

#include "sender/registry/avro_schema.h"

#define AVRO_MOST_DIGITS 1000
#define AVRO_DECIMAL_SIZE (AVRO_MOST_DIGITS / 2)
#define AVRO_UUID_SIZE 16

/* A whole number, which may also be written as 1.0 or 1e3. */
extern const char *avro_value_of_integer(Bytes text, int64_t *value);

/* The unscaled value in two's complement, in as few bytes as it takes, at the end of `room`. */
extern const char *avro_value_of_decimal(const AvroType *type, Bytes text,
										 char room[AVRO_DECIMAL_SIZE], Bytes *value);

/*
 * Whether the characters of a number, taken as the bytes of an unscaled value, are a decimal of
 * this type too. That is how Avro's own JSON writes one: at scale 2 its "19" is 0x3139, or 126.01.
 */
extern bool avro_value_is_unscaled(const AvroType *type, Bytes text);

/*
 * ISO 8601, with what Java, Go and to_json() add to it. A leap second has no count, and is refused.
 */
extern const char *avro_value_of_time(const AvroType *type, Bytes text, int64_t *value);

/* For an int or a long, however it was written. */
extern const char *avro_value_check_range(const AvroType *type, int64_t value);

extern bool avro_value_of_uuid(Bytes text, char bytes[AVRO_UUID_SIZE]);

/* Writes half as many bytes as the text has digits. */
extern bool avro_value_of_hex(Bytes text, char *bytes);

#endif
