/*
 * Partition 0 of the compacted position topic, where each relay has two keys.
 *
 * - With exactly_once, its *position* says how far Kafka has its events. That is written inside
 *   Kafka transactions, by sender/dispatch/handshake.h, and only read here.
 * - Its *serial* tells its server from a copy; see relay/start/copy_guard.h. That is in no
 *   transaction, and is read and written here.
 *
 * Both have clients of their own, so that no trouble with this topic ends a producer of events.
 */
#ifndef PGLSN_SENDER_KAFKA_POSITION_TOPIC_H
#define PGLSN_SENDER_KAFKA_POSITION_TOPIC_H

#include "sender/async_call.h"
#include "sender/config.h"

typedef struct PositionRead
{
	/*
	 * The offset that the read must reach. Another producer's open transaction hides all that
	 * follows it, so this may mean waiting. With -1 the read takes what is visible now, and keeps
	 * its client for a second read.
	 */
	int64_t through;

	char *value; /* the last that was committed for the transactional id, or NULL; free it */
	Failure failure;
	bool refused; /* the failure is Kafka's answer, which another try would not change */
	AsyncCall call;
} PositionRead;

/*
 * Starts read->call; see sender/async_call.h. It creates the topic if that is missing, and fails if
 * the topic's records can expire.
 */
extern void position_topic_start_read(const Config *config, PositionRead *read);

/* Its strings are the caller's to free. */
typedef struct SerialCall
{
	char *key;	 /* NULL while no call is under way */
	char *value; /* to write, or NULL for a read, which puts its result here */
	SerialOutcome outcome;
	Failure failure;
	AsyncCall call;
} SerialCall;

/*
 * Starts serial->call. A read creates the topic too, but accepts one whose records can expire. A
 * later read goes on where the last one ended, and gives NULL if the key has nothing new.
 */
extern void position_topic_start_serial(const Config *config, SerialCall *serial);

/* The sentence that names the ACLs that exactly_once needs, for the topic and the id. */
#define POSITION_TOPIC_ACL_HINT                                                                    \
	"Its ACLs must allow Describe, Read and Write on topic \"%s\", and Describe and Write on "     \
	"transactional id \"%s\"."

#endif
