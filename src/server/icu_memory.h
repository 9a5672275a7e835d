/*
 * Watches what ICU takes from the heap while a piece of work runs, for server/budget.c.
 *
 * ICU compares texts in buffers from malloc(), of eight bytes for each letter. An error that leaves
 * the middle of a comparison would lose them for the life of the process. So the large blocks that
 * ICU takes during the work are noted, and those that it still has after such an error are freed.
 * What ICU keeps between calls, such as a collator, is in small blocks or in mapped files.
 */
#ifndef PGLSN_SERVER_ICU_MEMORY_H
#define PGLSN_SERVER_ICU_MEMORY_H

/*
 * Until icu_memory_end(), `check` is called before each of ICU's requests, with 0 for a free(). It
 * may raise an error. Nothing happens in a server that was built without ICU.
 */
extern void icu_memory_begin(void (*check)(size_t size));

extern void icu_memory_end(bool was_stopped);

#endif
