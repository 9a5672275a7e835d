/*
 * Reads and writes the record by which a relay tells its server from a copy; see
 * relay/start/copy_guard.h. It has clients of its own, so that no trouble with the position topic
 * ends a producer of events.
 */
#ifndef PGLSN_SENDER_KAFKA_SERIALS_H
#define PGLSN_SENDER_KAFKA_SERIALS_H

#include "sender/config.h"

/* Its strings are the caller's to free. */
typedef struct SerialCall
{
	char *key;	 /* NULL while no call is under way */
	char *value; /* to write, or NULL for a read, which puts its result here */
	SerialOutcome outcome;
	Failure failure;
} SerialCall;

/* The call is not the caller's until serials_end() is true, which it is once. */
extern void serials_start(const Config *config, SerialCall *call);
extern bool serials_end(SerialCall *call);

#endif
