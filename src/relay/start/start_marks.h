/*
 * The stale marks for what happens between two relays: a gap, a promotion, or a change to a setting
 * that shapes the records. Each function runs its own transaction.
 */
#ifndef PGLSN_RELAY_START_START_MARKS_H
#define PGLSN_RELAY_START_START_MARKS_H

#include "table/stale_cause.h"

/*
 * Marks every captured table. Call it before the start is recorded, since the next relay would not
 * see the gap. `words` are as for stale_marks_add().
 */
extern void start_marks_add(StaleCause cause, const char *words);

/*
 * For a relay that waits for reset_slot() at a gap. The mark says since when changes are lost. If
 * the slot is gone, the tables read `stale` without it too (store/capture_state.h). A blocked relay
 * calls this at each try, so it passes over the tables that have the mark.
 */
extern void start_marks_note_open_gap(void);

/* As start_marks_add() after a promotion, unless the former primary sent only what its standbys
 * had. */
extern void start_marks_note_promotion(void);

/*
 * Compares the settings with those that were last noted, marks the tables whose records they
 * change, and notes them. Call it at the start and after that now and then, since some change
 * without a restart. It does nothing if they are as at the last call, or if a lock is in the way.
 */
extern void start_marks_compare_settings(void);

#endif
