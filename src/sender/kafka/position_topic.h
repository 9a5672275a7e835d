/*
 * Reads partition 0 of the compacted topic that has each relay's serial, and with exactly_once its
 * position.
 */
#ifndef PGLSN_SENDER_KAFKA_POSITION_TOPIC_H
#define PGLSN_SENDER_KAFKA_POSITION_TOPIC_H

#include "sender/config.h"

typedef struct PositionRead
{
	/*
	 * Another producer's open transaction hides all that follows it, so the read goes on until it
	 * has come to this offset. With -1 it does not wait, and a second read is to follow.
	 */
	int64_t through;

	char *value; /* the last that was committed for the transactional id, or NULL; free it */
	Failure failure;
	bool refused; /* the failure is Kafka's answer, which another try would not change */
} PositionRead;

/*
 * The first read creates the topic if it is missing, and makes sure that its records do not expire.
 * The read is not the caller's until positions_read_ends() is true, which it is once.
 */
extern void positions_start_read(const Config *config, PositionRead *read);
extern bool positions_read_ends(PositionRead *read);

/*
 * Reads a key whose records are in no transaction, so nobody's open one is waited for. It creates
 * the topic too, but lets its records expire. A later call goes on where the last one ended, and
 * gives NULL if the key has nothing new. It blocks, and only one thread at a time may call it.
 */
extern void positions_read_plain(const Config *config, const char *key, PositionRead *read);

/* The sentence that names the ACLs that exactly_once needs, for the topic and the id. */
#define POSITIONS_ACL_HINT                                                                         \
	"Its ACLs must allow Describe, Read and Write on topic \"%s\", and Describe and Write on "     \
	"transactional id \"%s\"."

#endif
