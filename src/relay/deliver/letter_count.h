/*
 * Keeps dead_letters_waiting true to the table, from which sessions delete as well.
 */
#ifndef PGLSN_RELAY_DELIVER_LETTER_COUNT_H
#define PGLSN_RELAY_DELIVER_LETTER_COUNT_H

/* Counts the rows if that is due. Waits for no lock. */
extern void letter_count_refresh(void);

#endif
