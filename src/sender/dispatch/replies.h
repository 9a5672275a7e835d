/*
 * What the sender has to tell the relay, in order, and the ways in which a record leaves the
 * sender.
 */
#ifndef PGLSN_SENDER_DISPATCH_REPLIES_H
#define PGLSN_SENDER_DISPATCH_REPLIES_H

#include "sender/dispatch/state.h"

extern void replies_add(Replies *replies, const Message *message);

/* Puts the deliveries that have gathered into `out`. */
extern void replies_flush(Replies *replies);

/* Each of these takes an admitted record that is not in flight, and frees it. */
extern void replies_deliver(Dispatch *dispatch, HeldRecord *record);
extern void replies_drop(Dispatch *dispatch, HeldRecord *record); /* the relay is not told */
extern void replies_reject_skipped(Dispatch *dispatch, HeldRecord *record);

/*
 * Rejects a record that cannot be delivered, and frees it. With on_error = stop, or where the
 * record is not at fault, it is held for a person instead: it stays in its queue, and this returns
 * false.
 */
extern bool replies_reject_or_hold(Dispatch *dispatch, HeldRecord *record, Verdict verdict);

#endif
