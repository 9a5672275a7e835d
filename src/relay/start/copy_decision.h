/*
 * Whether this server is a copy of the one that publishes. No I/O.
 *
 * A copy made for staging has production's settings, slot and position. Left alone, it would send
 * its scrubbed rows and its deletes to production's topics. Two signs tell it from the original.
 *
 * THE DIRECTORY. The position file names the directory that it was written in, so a copy of the
 * files finds another directory's name in its own. It holds before it has touched its slot, a
 * remote server or Kafka, and so cannot disturb the original.
 *
 * THE SERIAL. A copy of the whole disk has the same directory, and only Kafka can tell. A relay
 * that publishes keeps raising a number: it reads Kafka's, adds one to its file's, and then writes
 * that to Kafka. The invariant is that a server's own writes never take Kafka's number above its
 * file's, whenever it crashes, and however late a write arrives. So a higher number is the work of
 * another server that started from the same file:
 *
 *                              production   copy   Kafka
 *   the disk is copied              7         7      7
 *   production publishes            8         7      8
 *   the copy has an event           8         7      8     8 is above 7, so the copy holds
 *
 * If both read 7 at the same moment, both write 8, and the first to write 9 makes the other hold.
 * A number that is missing or lower proves nothing, so the loss of the topic holds nobody.
 *
 * The number is kept under a random key, the lineage. Unrelated servers, a promoted standby and a
 * copy that a person has accepted each draw their own, and never meet another's number.
 */
#ifndef PGLSN_RELAY_START_COPY_DECISION_H
#define PGLSN_RELAY_START_COPY_DECISION_H

#include "server/position_file.h"
#include "server/slot.h"

typedef struct CopyFacts
{
	const PositionFile *file;
	const SlotInfo *slot; /* the file's, if this server has it */
	uint64 installation;
	TimeLineID timeline;
	DirectoryId directory; /* in which the file lies now */
} CopyFacts;

typedef enum CopyVerdict
{
	COPY_UNKNOWN,  /* the file has no Identity that speaks of this server, so it gets a new one */
	COPY_ORIGINAL, /* as far as the file shows */
	COPY_OF_FILES,
	COPY_OVERTAKEN /* another server with the same file has published first */
} CopyVerdict;

extern CopyVerdict copy_decision_make(const CopyFacts *facts);

static inline bool
copy_decision_holds(CopyVerdict verdict)
{
	return verdict == COPY_OF_FILES || verdict == COPY_OVERTAKEN;
}

/* Takes the number that was read from Kafka, or 0, and marks the identity if that is another's. */
extern void copy_decision_note_serial(Identity *identity, uint64 in_kafka);

#endif
