/*
 * Why an event cannot be delivered, in the words that a dead letter and `stats` show.
 */
#ifndef PGLSN_RELAY_DELIVER_REASONS_H
#define PGLSN_RELAY_DELIVER_REASONS_H

#include "common/protocol.h"
#include "relay/deliver/buffer.h"

/* Sets the event's reason, from its fault if it has one. */
extern void reasons_give(Event *event, const Verdict *verdict);

#endif
