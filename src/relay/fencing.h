/*
 * The position that exactly_once keeps in Kafka, and whether it is this server's to use.
 *
 * It is a JSON object under the transactional id as key:
 *
 *   {"version": 1, "system_identifier": "...", "timeline": 2, "timeline_start": "X/X",
 *    "claim": "...", "commit_lsn": "X/X", "fingerprint": 123, "stored_lsn": "X/X"}
 *
 * Every transaction that commits at or before commit_lsn is in Kafka, or in dead letters stored by
 * stored_lsn. `claim` is drawn anew by each relay that takes the id, which tells a server from its
 * clone; `fingerprint` tells its WAL from that of a restored past (see history.h).
 */
#ifndef PGLSN_FENCING_H
#define PGLSN_FENCING_H

#include "sender/producer.h"
#include "relay/start_position.h"

/*
 * Takes the transactional id, unless a relay with a better right holds it, and moves the start
 * past what Kafka has. The dispatcher's producer is then ready for transactions.
 */
extern void fencing_take(Start *start, const ProducerConfig *config);

/* Adds the position after this commit to the open transaction. False if it was not accepted. */
extern bool fencing_send_position(XLogRecPtr commit_lsn);

#endif
