/*
 * The compacted topic in which exactly_once keeps each relay's position, in partition 0.
 *
 * These wait for Kafka in short slices and call `idle` between them, which may exit. They raise an
 * error if Kafka does not answer.
 */
#ifndef PGLSN_POSITIONS_H
#define PGLSN_POSITIONS_H

#include "sender/producer.h"

typedef struct Positions Positions;

/* Creates the topic if it is missing, and makes sure that its records do not expire. */
extern Positions *positions_open(const ProducerConfig *config, const char *topic,
								 void (*idle)(void));
extern void positions_close(Positions *positions);

/*
 * The last committed value for a key, or NULL. Another producer's open transaction hides all that
 * follows it, so this waits until it has read up to offset `through`; pass -1 not to wait.
 */
extern char *positions_read(Positions *positions, const char *key, int64 through);

/* The sentence that names the ACLs that exactly_once needs. */
extern char *positions_acl_hint(const char *topic, const char *transactional_id);

#endif
