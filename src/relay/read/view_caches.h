/*
 * Bounds what views leave behind in the relay from one row to the next.
 *
 * A row's budget ends with the row, but the server keeps two things for the life of a process: the
 * last 32 regular expressions, of up to some 100 MB each, and every time zone that it has met, at
 * 23 kB each. A view such as `at AT TIME ZONE zone` takes those from its rows, and any text like
 * 'X+1:02:03' is a time zone.
 */
#ifndef PGLSN_RELAY_READ_VIEW_CACHES_H
#define PGLSN_RELAY_READ_VIEW_CACHES_H

/* Call it now and then between rows. It leaves garbage in the current memory context. */
extern void view_caches_trim(void);

#endif
