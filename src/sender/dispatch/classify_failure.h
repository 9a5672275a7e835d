/*
 * Whether a record is at fault, by what its topic's configuration says.
 *
 * A refused timestamp needs care. The commit time is the relay's own choice, and never the record's
 * fault (see sender/dispatch/recovery.h). A timestamp from the row is its fault only if the topic
 * would have refused it at the commit already. With a limit of one hour, a row that was two hours
 * old at its commit is a dead letter. One that was fresh, and then waited two hours for Kafka, is
 * held until a person raises the limit.
 */
#ifndef PGLSN_SENDER_DISPATCH_CLASSIFY_FAILURE_H
#define PGLSN_SENDER_DISPATCH_CLASSIFY_FAILURE_H

#include "sender/dispatch/topics.h"

/* For a record that was refused when it travelled alone. */
extern Verdict classify_failure(const HeldRecord *record, int64_t wall_ms);

/*
 * The verdict on a record that has not been sent, if it certainly breaks a limit of its topic, and
 * the topic has refused some record for that kind of limit already. Otherwise CAUSE_NONE. Each
 * refusal by a broker costs a producer or a transaction, and this spares all but the first.
 */
extern Verdict classify_failure_predict(const HeldRecord *record, const Config *config,
										int64_t wall_ms);

/*
 * Where the topic's limits do not explain a refusal, or may not be read, the topic remembers what
 * the record was like: as large, or without a key. Records like it then travel alone, until one of
 * them is delivered.
 */
extern void classify_failure_learn(const HeldRecord *record, Verdict verdict);
extern void classify_failure_unlearn(const HeldRecord *delivered);

/* Whether the record is like one that its topic has refused; see classify_failure_learn(). */
static inline bool
classify_failure_is_likely(const HeldRecord *record)
{
	const Topic *topic = record->topic;

	return (topic->suspects_keyless && !record->message.key.data) ||
		   (topic->suspect_bytes && record_most_bytes(&record->message) >= topic->suspect_bytes);
}

#endif
