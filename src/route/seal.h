/*
 * What tells the logical messages of send(), backfill() and retry_dead_letters() from those that
 * any role can write: an HMAC of the transaction's id. Their prefix comes from the same key, so
 * that the plugin drops other roles' messages before it prints them.
 *
 * Version 2's key is stored nowhere. It is derived from the installation's id and from the random
 * value in the cluster's control file, which every standby has and no query shows. The seal covers
 * the id's epoch, so one that a reader of the WAL has seen is never good again.
 *
 * Version 1's key is installation.secret, which pg_read_all_data and subscribers can read. Only an
 * installation made by release 0.1.0 has one, and it holds until ALTER EXTENSION UPDATE.
 */
#ifndef PGLSN_ROUTE_SEAL_H
#define PGLSN_ROUTE_SEAL_H

#include "access/transam.h"

#include "route/wal_message.h"

#define SEAL_KEY_SIZE 32

typedef struct Sealer
{
	char version;		 /* the first character of its messages */
	uint64 installation; /* for version 2 */
	uint8 key[SEAL_KEY_SIZE];
	char prefix[NAMEDATALEN];
	FullTransactionId xid; /* whose seal this is */
	char seal[WAL_MESSAGE_SEAL_SIZE];
} Sealer;

extern void seal_init(Sealer *sealer, uint64 installation);
extern void seal_init_version_1(Sealer *sealer, const uint8 *secret);

/*
 * WAL_MESSAGE_SEAL_SIZE characters, for a transaction that is running or that a slot still holds.
 */
extern const char *seal_for(Sealer *sealer, TransactionId xid);

/*
 * The whole message of suppress() in that transaction: SEAL_SUPPRESSION and an HMAC of its own, so
 * that the seal of an event cannot be made into one. Only version 2 has it.
 */
#define SEAL_SUPPRESSION 'S'
extern Bytes seal_suppression(const Sealer *sealer, TransactionId xid);

/* Likewise, the mark of a snapshot's chunk; see relay/snapshot/snapshots.h. */
#define SEAL_CHUNK 'C'
extern Bytes seal_chunk(const Sealer *sealer, TransactionId xid);

/* Of a transaction that is running or that a slot still holds. */
extern uint64 seal_full_xid(TransactionId xid);

#endif
