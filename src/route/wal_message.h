/*
 * A record as a logical message in the WAL, which is how send(), backfill() and
 * retry_dead_letters() reach the relay.
 *
 * It is the version's character, a seal, and then in base64, since wal2json cuts a message at a
 * zero byte: partition 32, timestamp 64, topic, key, value, headers, source, fault, bad headers.
 * A record that is only a part of its row has a fault, and the lowest integer as its partition.
 * Versions 1 and 2 differ only in the seal; see route/seal.h.
 *
 * A *bundle* is one message for several small records, since the server spends more on decoding a
 * message than on its bytes. It is WAL_MESSAGE_BUNDLE, the seal of version 2, and the base64 of
 * each record, with a space between two. A release before 0.3.0 is blocked by one, so send(), which
 * works before the schema is updated, writes none.
 */
#ifndef PGLSN_ROUTE_WAL_MESSAGE_H
#define PGLSN_ROUTE_WAL_MESSAGE_H

#include "server/row.h"

#define WAL_MESSAGE_SEAL_SIZE 32
#define WAL_MESSAGE_MAX_BYTES (256 * 1024 * 1024)

#define WAL_MESSAGE_BUNDLE 'B'

/*
 * The server reads a spilled transaction back 4,096 changes at a time, whatever their size. With
 * bundles of this size that takes 16 MB.
 */
#define WAL_BUNDLE_BYTES 4096

typedef struct WalBundle
{
	size_t length; /* 0 while it is empty */
	char data[WAL_BUNDLE_BYTES];
} WalBundle;

extern bool wal_message_fits(const Record *record);

/* Raises an error if the record is larger than WAL_MESSAGE_MAX_BYTES. */
extern Bytes wal_message_wrap(char version, const char *seal, const Record *record);

/*
 * Adds a message's record to the bundle, or returns false if there is no room for it. The message
 * must be of version 2, and have the same seal as those added before.
 */
extern bool wal_message_bundle(WalBundle *bundle, Bytes message);

extern bool wal_message_has_seal(Bytes message, const char *seal);

/*
 * Reads the next record of a message that has a seal, into the current memory context. `at` starts
 * at 0. Returns false after the last. Whatever the message holds, the record either keeps the rules
 * of route/record_rules.h or has a fault.
 */
extern bool wal_message_next(Bytes message, size_t *at, Record *record);

/* Likewise, for a message that has one record. */
extern void wal_message_open(Bytes message, Record *record);

#endif
