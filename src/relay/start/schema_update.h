/*
 * Makes an upgrade no more than new files and a restart. The invariant is that a relay never reads
 * on an older schema: one that finds such a schema runs ALTER EXTENSION UPDATE first.
 *
 * While the update waits for a lock, an application's send() or DDL queues behind it. So each
 * attempt waits only briefly. If one transaction held the lock throughout, the relay names it in
 * its state and makes no attempt until that transaction has ended: a forgotten session delays the
 * update, but never the application. Each later attempt may wait twice as long, up to two seconds,
 * so that overlapping transactions cannot put the update off for ever.
 *
 * For example, session A has called send() and has not committed. The relay's first attempt waits
 * 125 ms for A's lock, and session B's send() waits behind it for that long. The relay then shows
 * `retrying`, and names A. When A commits, the second attempt succeeds.
 */
#ifndef PGLSN_RELAY_START_SCHEMA_UPDATE_H
#define PGLSN_RELAY_START_SCHEMA_UPDATE_H

/*
 * Returns true once the schema is current, and false at once if the extension is not in this
 * database. With pglsn_kafka.enabled = off it waits for somebody else to update it.
 */
extern bool schema_update_run(void);

#endif
