/*
 * What dead letters mean for a captured table's state. These need a transaction.
 *
 * A letter's mark commits with the letter. It is cleared when the table's last letter has been
 * retried, and those retries are delivered. So a letter that is deleted by hand must leave a mark
 * of its own, or the retry of any other would seem to have mended it too.
 */
#ifndef PGLSN_STORE_CAPTURED_LETTERS_H
#define PGLSN_STORE_CAPTURED_LETTERS_H

#include "store/capture_state.h"

/*
 * For a captured table's record that has become a dead letter. `source` is the name that the table
 * had, and `topic` may be NULL.
 */
extern void captured_letters_mark(const char *source, const char *topic);

/* Call it when retry_dead_letters() has queued its jobs. */
extern void captured_letters_note_retry(void);

/* The CaptureState of each table that is stale for a dead letter. */
extern List *captured_letters_list_stale(void);

/*
 * For a letter that is about to be deleted by hand, or with NULL for `source` for all letters.
 * Takes such a list, and returns it without the tables that this has marked.
 */
extern List *captured_letters_note_deletion(List *stale, const char *source, const char *topic);

#endif
