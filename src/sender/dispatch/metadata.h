/*
 * When to ask the brokers about a topic, and what follows from their answer.
 *
 * Invariant: a record is rejected for a missing topic or partition only on a broker's word, from a
 * lookup that began after the record came. For example, an application adds partition 3 to a topic
 * and then writes a row for it. The sender's last answer, a minute old, knows three partitions. It
 * asks again, finds the fourth, and makes no dead letter. Silence from the brokers rejects nothing.
 *
 * A topic that is missing or forbidden is asked about four times a second, and all such topics
 * together at most 200 times a second.
 */
#ifndef PGLSN_SENDER_DISPATCH_METADATA_H
#define PGLSN_SENDER_DISPATCH_METADATA_H

#include "sender/dispatch/state.h"

/*
 * Call it when a record has arrived, and again when it is `admitted`. It asks about a topic that is
 * not known, and may reject and free an admitted record that has no place.
 */
extern void metadata_note_record(Dispatch *dispatch, const HeldRecord *record, bool admitted);

/* For each busy topic, now and then: asks again if it is time. */
extern void metadata_review(Dispatch *dispatch, Topic *topic);

/* Takes the answer that has come, and starts the next lookup. */
extern void metadata_work(Dispatch *dispatch);

#endif
