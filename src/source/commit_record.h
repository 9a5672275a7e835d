/*
 * Reads a commit record from this server's WAL.
 *
 * wal2json can print a transaction's id and time only by printing them in every row, which slows
 * the walsender more than one read here for each transaction that has events.
 */
#ifndef PGLSN_COMMIT_RECORD_H
#define PGLSN_COMMIT_RECORD_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

/* The slot must still hold that WAL. The time is the one that logical decoding reports. */
extern void commit_record_read(XLogRecPtr lsn, TransactionId *xid, TimestampTz *time);

#endif
