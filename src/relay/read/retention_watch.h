/*
 * Stops retention at a row that the relay reads and does not send.
 *
 * Retention deletes the rows that lie behind the relay's position. Whether such a row was an event
 * depends on the routes and views at its commit, and on the pglsn_kafka.tables of the relay that
 * read it, so only that relay knows. It therefore reads every insert into a table that has
 * retention, relayed or not. If one has no relayed outlet and was not suppressed, the relay commits
 * a stop at once, and so before its position passes the row.
 *
 * A term answers for the rows that set_retention() could not count: those that commit after the
 * call, even while the call's own transaction is open. So the call tells the relay before it
 * counts, and the relay looks for that news before it takes up each transaction or keepalive. For
 * example:
 *
 *   1. A session calls set_retention() on a table that is in its own list, but not the relay's.
 *   2. A writer commits a row. The plugin leaves it out, and sends a keepalive beyond it.
 *   3. The relay finds the news, drops the keepalive, and opens a stream that has the table.
 *   4. The row comes, and has no outlet. The term is stopped, before or after the session commits.
 */
#ifndef PGLSN_RELAY_READ_RETENTION_WATCH_H
#define PGLSN_RELAY_READ_RETENTION_WATCH_H

#include "relay/read/stream_events.h"
#include "route/router.h"

/* One that is all zeros watches nothing, and is never outdated. */
typedef struct RetentionWatch
{
	MemoryContext context;
	List *terms;	/* of Retention */
	uint64 changes; /* RelayControl.retention_changed from just before they were loaded */
} RetentionWatch;

/* These two each run a transaction. The watch lives in a child of `parent`. */
extern void retention_watch_open(RetentionWatch *watch, MemoryContext parent);
extern void retention_watch_load(RetentionWatch *watch);

/* Ask after the stream has brought a change, and before that change counts. */
extern bool retention_watch_is_outdated(const RetentionWatch *watch);

extern void retention_watch_add_to_filter(const RetentionWatch *watch, const Router *router,
										  TableFilter *filter);

/* For the row that last got an id, if it has no relayed outlet. Stops the terms that cover it. */
extern void retention_watch_note_unsent(RetentionWatch *watch, const RowShape *shape,
										const StreamEvents *events);

#endif
