/*
 * Gives the plugin a plain transaction without the server's replay.
 *
 * To replay a commit, the server starts a transaction, installs a snapshot of the catalog, opens
 * each change's table, and aborts the transaction again. For a commit of one row that is most of
 * the decoder's time, and all it yields is the table that the plugin already has in its cache.
 *
 * Invariant: the plugin writes the same items as it would in the server's replay. So the short
 * replay takes a transaction only if the server would do nothing but pass on its queue in order:
 *
 * - It is all in memory, has no subtransactions and no origin, and has not changed the catalog.
 * - Its queue has only inserts, updates, deletes and messages. Another session's DDL puts a
 *   snapshot into the queue of each open transaction, and so rules those out.
 * - The server has replayed a change to each of those files to the plugin, and no cache has been
 *   invalidated since. That is never so for a TOAST table, or for the new file of a rewrite.
 * - The wanted columns can be printed without the catalog.
 *
 * For example, three transactions each insert into "outbox", and a column is added before the last.
 * The server replays the first, and the plugin notes the table's file. The second is replayed here.
 * The ALTER TABLE invalidates the caches, so the server replays the third.
 */
#ifndef PGLSN_DECODER_SHORT_REPLAY_H
#define PGLSN_DECODER_SHORT_REPLAY_H

#include "replication/logical.h"

/*
 * Call it when the server asks its origin filter about a COMMIT record, with that record's
 * transaction. After true the server must drop the commit, and after false nothing was written.
 */
extern bool short_replay_try(LogicalDecodingContext *context, ReorderBufferTXN *transaction);

#endif
