/*
 * Tells from a stored value how long its text will be at least, without printing it.
 *
 * Among built-in types only numeric is far longer as text than stored: 1e131071 has 8 bytes and
 * prints as 131,072. So a jsonb or an array of 8,000 such numbers, which compresses to 2 kB, prints
 * as more than the 1 GB that PostgreSQL can hold.
 */
#ifndef PGLSN_SERVER_TEXT_SIZE_H
#define PGLSN_SERVER_TEXT_SIZE_H

/* No stored byte of a type without fields gives more characters than this. */
#define TEXT_SIZE_MOST_GROWTH 32768

/* Whether values of the type can hold any number of numerics. */
extern bool text_size_holds_numerics(Oid type);

/* How many digits those numerics print as. The value is of such a type, and detoasted. */
extern size_t text_size_of_numerics(Oid type, Datum value);

#endif
