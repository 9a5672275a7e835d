/*
 * Reads a commit record from this server's WAL.
 *
 * wal2json can print a transaction's id and time only by printing them in every row, which slows
 * the walsender more than one read here for each transaction that has events.
 */
#ifndef PGLSN_SOURCE_COMMIT_RECORD_H
#define PGLSN_SOURCE_COMMIT_RECORD_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

/*
 * The slot must still hold that WAL. The time is this server's own, where logical decoding
 * reports that of a replication origin, which is 2000-01-01 unless the session has set it.
 */
extern void commit_record_read(XLogRecPtr lsn, TransactionId *xid, TimestampTz *time);

#endif
