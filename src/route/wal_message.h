/*
 * A record as a logical message in the WAL, which is how send(), backfill() and
 * retry_dead_letters() reach the relay.
 *
 * It is the version's character, a seal, and then in base64, since wal2json cuts a message at a
 * zero byte: partition 32, timestamp 64, topic, key, value, headers, source, fault, bad headers.
 * A record that is only a part of its row has a fault, and the lowest integer as its partition.
 * Versions 1 and 2 differ only in the seal; see route/seal.h.
 */
#ifndef PGLSN_ROUTE_WAL_MESSAGE_H
#define PGLSN_ROUTE_WAL_MESSAGE_H

#include "server/row.h"

#define WAL_MESSAGE_SEAL_SIZE 32
#define WAL_MESSAGE_MAX_BYTES (256 * 1024 * 1024)

extern bool wal_message_fits(const Record *record);

/* Raises an error if the record is larger than WAL_MESSAGE_MAX_BYTES. */
extern Bytes wal_message_wrap(char version, const char *seal, const Record *record);

extern bool wal_message_has_seal(Bytes message, const char *seal);

/*
 * Reads a message that has a seal, into the current memory context. Whatever it holds, the record
 * either keeps the rules of route/record_rules.h or has a fault.
 */
extern void wal_message_open(Bytes message, Record *record);

#endif
