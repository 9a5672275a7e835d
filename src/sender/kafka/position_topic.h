/*
 * Reads partition 0 of the compacted topic that has each relay's serial, and with exactly_once its
 * position.
 */
#ifndef PGLSN_SENDER_KAFKA_POSITION_TOPIC_H
#define PGLSN_SENDER_KAFKA_POSITION_TOPIC_H

#include "sender/async_call.h"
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
	AsyncCall call;
} PositionRead;

/*
 * The first read creates the topic if it is missing, and makes sure that its records do not expire.
 * The read is not the caller's until positions_read_ends() is true, which it is once.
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

/* The call is not the caller's until serials_end() is true, which it is once. */
extern void position_topic_start_serial(const Config *config, SerialCall *serial);

/* The sentence that names the ACLs that exactly_once needs, for the topic and the id. */
#define POSITION_TOPIC_ACL_HINT                                                                    \
	"Its ACLs must allow Describe, Read and Write on topic \"%s\", and Describe and Write on "     \
	"transactional id \"%s\"."

#endif
