/*
 * When to ask the brokers about a topic, and what follows from their answer.
 *
 * A topic or a partition counts as missing only by a broker's word, given after the record came.
 */
#ifndef PGLSN_SENDER_DISPATCH_METADATA_H
#define PGLSN_SENDER_DISPATCH_METADATA_H

#include "sender/dispatch/state.h"

/* For a record that has just arrived, or was just admitted. */
extern void metadata_note_record(Dispatch *dispatch, const HeldRecord *record, bool admitted);

/* For each busy topic, now and then: asks again if it is time. */
extern void metadata_review(Dispatch *dispatch, Topic *topic);

/* Takes the answer that has come, and starts the next lookup. */
extern void metadata_work(Dispatch *dispatch);

#endif
