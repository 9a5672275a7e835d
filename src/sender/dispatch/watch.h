/*
 * Notices when a captured table's topic has lost records, and learns its cleanup policy.
 *
 * A topic that was deleted and made again takes records as before, and librdkafka 2.0 does not tell
 * a topic's id. But a partition's end only grows, whatever compaction, aborted transactions or a
 * new leader do, while a new topic begins at 0. So the sender keeps, for each partition, an *end*:
 * an offset that the partition is known to have reached. It compares that with two things:
 *
 *   a delivery report   A record that was written below the end proves the loss at once. This finds
 *                       it in a busy topic, before new records have filled the old offsets.
 *   a *look*            Every five seconds, and less often for many topics, the brokers are asked
 *                       for the partitions' offsets. This finds it in an idle topic.
 *
 * Invariant: an offset is compared only with an end that was known before Kafka gave that offset.
 * For example, a look is answered with 10, then records 10 and 11 are reported, and only then the
 * look returns. The end is 12 by now, so that look says nothing about this partition.
 *
 * A broker that has fallen behind can call a topic missing, or give a former leader's offsets. So a
 * look only raises a *doubt*, and it takes a second one, through a new connection, to report a
 * loss.
 *
 * A look also shows when retention has removed records: the partitions' first offsets move up. And
 * it shows added partitions, after which a key's new records no longer replace its earlier ones.
 */
#ifndef PGLSN_SENDER_DISPATCH_WATCH_H
#define PGLSN_SENDER_DISPATCH_WATCH_H

#include "sender/dispatch/state.h"

typedef struct KnownEnd
{
	int64_t offset;
	uint64_t from_sequence; /* records below this were sent before the one that gave the offset */
	uint64_t during_look;	/* Watch.looks when a report last raised it */
} KnownEnd;

struct WatchedTopic
{
	ChainLink link;
	KnownEnd *ends;
	int32_t partition_count;
	int64_t told_sum;		/* of the ends, when the relay last heard them */
	int64_t growth;			/* of the ends since then */
	int64_t removed;		/* as in Extent */
	uint64_t from_sequence; /* earlier records may have gone to the topic before its last loss */

	Instant look_at;
	bool being_asked;
	bool is_doubted;
	bool has_policy;
	CleanupPolicy policy;
	Instant policy_at; /* when to ask for it again */
	char name[];
};

/* For WATCH. Of a topic that it watches already, the sender knows more than the relay. */
extern void watch_add(Dispatch *dispatch, Bytes topic, Extent extent);
extern void watch_remove(Dispatch *dispatch, Bytes topic);

/*
 * For a record that has arrived, if its topic has no `watched`. The topic of a captured table's
 * record is watched from here on, even if the relay has yet to hear of the capture.
 */
extern void watch_note_record(Dispatch *dispatch, Topic *topic, bool is_captured);

/* For a delivered record of a watched topic, before the relay is answered. */
extern void watch_note_delivery(Dispatch *dispatch, const PoolMember *member,
								const HeldRecord *record);

/* Takes the look that has returned, and starts the next that is due. */
extern void watch_work(Dispatch *dispatch);

#endif
