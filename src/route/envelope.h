/*
 * A record as a logical message in the WAL, which is how send(), backfill() and
 * retry_dead_letters() reach the relay.
 *
 * Version 1 is the character 1, a seal, and then in base64, since wal2json cuts a message at a zero
 * byte: partition 32, timestamp 64, topic, key, value, headers, source, fault, bad headers.
 *
 * Any role can write a logical message. The seal, an HMAC of the transaction's id under the
 * installation's secret, shows that this one came through our functions. The prefix is derived
 * from the secret too, so that the plugin drops other roles' messages before it prints them.
 */
#ifndef PGLSN_ENVELOPE_H
#define PGLSN_ENVELOPE_H

#include "event.h"

#define ENVELOPE_SECRET_SIZE 32
#define ENVELOPE_SEAL_SIZE 32
#define ENVELOPE_MAX_BYTES (256 * 1024 * 1024)

typedef struct Sealer
{
	uint8 secret[ENVELOPE_SECRET_SIZE];
	TransactionId xid; /* whose seal this is */
	char seal[ENVELOPE_SEAL_SIZE];
} Sealer;

extern char *envelope_prefix(const Sealer *sealer);

/* Raises an error if the record is larger than ENVELOPE_MAX_BYTES. */
extern Bytes envelope_wrap(Sealer *sealer, TransactionId xid, const Record *record);

/* False if the message is not genuine. The record lies in the current memory context. */
extern bool envelope_open(Sealer *sealer, TransactionId xid, Bytes message, Record *record);

#endif
