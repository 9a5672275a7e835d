/*
 * The relay's side of skip() and skip_topic(). Each is answered once its dead letters are stored.
 */
#ifndef PGLSN_RELAY_DELIVER_SKIPPING_H
#define PGLSN_RELAY_DELIVER_SKIPPING_H

#include "relay/deliver/delivery.h"

typedef struct Skipping
{
	uint64 topic_ticket; /* of the skip_topic() being served, or 0 */
	uint64 settled;		 /* the buffer's count, and when it last grew */
	Instant settled_at;
} Skipping;

/*
 * Call it before each delivery_send(). `received` is how far the stream has been read. Returns
 * whether a request is done, which skipping_answer() then says.
 */
extern bool skipping_work(Skipping *skipping, Delivery *delivery, XLogRecPtr received, Instant now);
extern void skipping_answer(Skipping *skipping, Delivery *delivery, XLogRecPtr received,
							Instant now);

#endif
