/*
 * The position that exactly_once keeps in Kafka, and whether it is this server's to use. No I/O.
 *
 * It is a JSON object under the transactional id as key:
 *
 *   {"version": 1, "system_identifier": "...", "timeline": 2, "timeline_start": "X/X",
 *    "claim": "...", "commit_lsn": "X/X", "fingerprint": 123, "stored_lsn": "X/X"}
 *
 * Every transaction that commits at or before commit_lsn is in Kafka, or in dead letters stored by
 * stored_lsn. `claim` is drawn anew by each relay that takes the id, which tells a server from its
 * clone; `fingerprint` tells its WAL from that of a restored past (see server/timelines.h).
 *
 * A local relay adds "local_slot", its slot's name, which 0.1.0 and 0.2.0 neither write nor read.
 * A promoted standby has no claims, and tells by that name whether the position is for its slot.
 *
 * For a remote server, the identifier, the timeline and commit_lsn are that server's. The dead
 * letters are on the host, so "stored_lsn" is 0/0, and "host_stored_lsn" has their place in the
 * host's WAL. The fingerprint is that of the commit at "witness_lsn". "queued" is the last batch of
 * store/queued_events.h that is in Kafka, and "slot" is the remote slot's name. These four are left
 * out where they are zero or empty.
 */
#ifndef PGLSN_RELAY_DELIVER_KAFKA_POSITION_H
#define PGLSN_RELAY_DELIVER_KAFKA_POSITION_H

#include "access/timeline.h"

#include "server/position_file.h"

#define KAFKA_POSITION_VERSION 1
#define KAFKA_POSITION_SIZE 512

/*
 * In PositionFile.claims[1], from the adoption of another slot until Kafka has a claim for it. A
 * local relay's position for the former slot would seem to cover the new slot's backlog.
 */
#define CLAIM_OF_FORMER_SLOT PG_UINT64_MAX

typedef struct KafkaPosition
{
	uint64 version;
	uint64 system_identifier;
	TimeLineID timeline;
	XLogRecPtr timeline_start;
	uint64 claim;
	XLogRecPtr commit_lsn;
	uint32 fingerprint;
	XLogRecPtr stored_lsn;
	XLogRecPtr fingerprint_lsn; /* stored as "witness_lsn" */
	XLogRecPtr host_stored_lsn;
	uint64 queued;
	char slot[NAMEDATALEN];
	char local_slot[NAMEDATALEN];
} KafkaPosition;

/* What this server knows of the places that a position names. */
typedef struct OwnHistory
{
	uint64 system_identifier;
	const TimeLineHistoryEntry *timeline; /* the position's, or NULL */
	uint32 fingerprint;					  /* at its commit */
	const PositionFile *file;
} OwnHistory;

typedef enum Standing
{
	STANDING_OURS,
	STANDING_UNKNOWN_FORMAT,
	STANDING_OTHER_CLUSTER,
	STANDING_OTHER_SLOT,
	STANDING_OTHER_TIMELINE,
	STANDING_LOST_COMMITS,
	STANDING_OTHER_WAL,
	STANDING_LOST_LETTERS,
	STANDING_OTHER_CLAIM
} Standing;

/* Overwrites the text. All zeros if it is malformed. */
extern KafkaPosition kafka_position_parse(char *json);
extern void kafka_position_format(const KafkaPosition *position, char *text);

extern bool kafka_position_is_of_other_slot(const KafkaPosition *position,
											const PositionFile *file);

/*
 * Whether this server may go on from the position. Whatever the result, *reached is the last commit
 * of this history that Kafka provably has, or 0.
 */
extern Standing kafka_position_judge(const KafkaPosition *position, const OwnHistory *own,
									 XLogRecPtr *reached);

#endif
