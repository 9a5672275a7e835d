/*
 * Counts the work that goes into one record, so that a huge row can be given up.
 *
 * A few bytes in the WAL can print as 100 MB, which take seconds to convert. Each loop whose length
 * depends on a value tells its progress here. An ordinary row never reaches the first check.
 */
#ifndef PGLSN_FORMAT_EFFORT_H
#define PGLSN_FORMAT_EFFORT_H

/* Starts the count for a record. `check` is called every few milliseconds, and need not return. */
extern void effort_begin(void (*check)(void));

/* For about that many bytes of text. */
extern void effort_spend(size_t bytes);

/* Starts the count of one column's items. */
extern void effort_begin_value(void);

/* Counts items of an array, vector, hstore or figure. Returns NULL, or why there are too many. */
extern const char *effort_add_items(size_t count);

#endif
