/*
 * What the sender has to tell the relay, in order.
 */
#ifndef PGLSN_SENDER_DISPATCH_REPLIES_H
#define PGLSN_SENDER_DISPATCH_REPLIES_H

#include "sender/dispatch/state.h"

extern void replies_add(Replies *replies, const Message *message);

/* Puts the deliveries that have gathered into `out`. */
extern void replies_flush(Replies *replies);

/* Each of these takes an admitted record that is not in flight. */
extern void replies_deliver(Dispatch *dispatch, HeldRecord *record);
extern void replies_drop(Dispatch *dispatch, HeldRecord *record); /* without a word */
extern void replies_reject_skipped(Dispatch *dispatch, HeldRecord *record);

/* Rejects it, or holds it for a person and returns false. */
extern bool replies_reject_or_hold(Dispatch *dispatch, HeldRecord *record, Verdict verdict);

#endif
