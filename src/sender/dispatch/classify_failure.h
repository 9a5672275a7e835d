/*
 * Whether a record is at fault, by what its topic's configuration says.
 *
 * The commit time is the relay's choice of timestamp and never the record's fault. One from the row
 * is, but only if the topic would have refused it at the commit already.
 */
#ifndef PGLSN_SENDER_DISPATCH_CLASSIFY_FAILURE_H
#define PGLSN_SENDER_DISPATCH_CLASSIFY_FAILURE_H

#include "sender/dispatch/topics.h"

/* For a record that was refused when it travelled alone. */
extern Verdict classify_failure(const HeldRecord *record, int64_t wall_ms);

/*
 * For a record that certainly breaks a limit, of a kind for which its topic has refused some record
 * already; otherwise CAUSE_NONE. Each refusal costs a producer or a transaction, and this spares
 * all but the first.
 */
extern Verdict classify_failure_predict(const HeldRecord *record, const Config *config,
										int64_t wall_ms);

/* Where the limits cannot tell, records like one that was refused are at least sent alone. */
extern void classify_failure_learn(const HeldRecord *record, Verdict verdict);
extern void classify_failure_unlearn(const HeldRecord *delivered);

static inline bool
classify_failure_is_likely(const HeldRecord *record)
{
	const Topic *topic = record->topic;

	return (topic->suspects_keyless && !record->message.key.data) ||
		   (topic->suspect_bytes && record_most_bytes(&record->message) >= topic->suspect_bytes);
}

#endif
