/*
 * The decoder's end of exchange.h. Every call that can wait ends the process if the relay has gone.
 *
 * The plugin writes into `frames`. A frame leaves when it is full, when the decoder has caught up,
 * and otherwise within a few milliseconds.
 */
#ifndef PGLSN_DECODER_RELAY_LINK_H
#define PGLSN_DECODER_RELAY_LINK_H

#include "access/xlogdefs.h"

#include "common/clock.h"
#include "common/unpacker.h"
#include "decoder/exchange.h"
#include "decoder/frame_writer.h"
#include "server/worker_link.h"

typedef struct RelayLink
{
	WorkerLink relay;
	Exchange *exchange;
	FrameWriter frames;
	XLogRecPtr decoded;	 /* the end of the last record that is done with */
	XLogRecPtr reported; /* by the last keepalive */
	Instant reported_at;
	Instant tended_at;
	uint32 pings_answered;
} RelayLink;

/* From now on, the error that ends this process is left for the relay to report. */
extern void relay_link_attach(RelayLink *link, Datum argument);

/* Waits for a request, which is valid until the next call of any function here. */
extern Unpacker relay_link_await_request(RelayLink *link);
extern void relay_link_answer_done(RelayLink *link);

/* Call it often while busy, in a transaction or outside; it returns at once unless it is time. */
extern void relay_link_keep_up(RelayLink *link);

/* Takes the relay's confirmation, and handles signals. */
extern void relay_link_listen(RelayLink *link);

/*
 * Call it when there is no more WAL to decode. `pings` is what wakeup_pings() gave before the
 * decoder looked for the end of the WAL. A new ping is answered with a keepalive, since flush()
 * waits for that. With `quiet`, no more WAL is expected soon, so a keepalive is sent for what there
 * is.
 */
extern void relay_link_caught_up(RelayLink *link, uint32 pings, bool quiet);

#endif
