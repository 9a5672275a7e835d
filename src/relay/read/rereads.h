/*
 * Reads long values again. PostgreSQL stores a long value out of line, and leaves it out of the WAL
 * when an update does not change it. A record without it would replace the one that has it, so the
 * relay reads it from the table, by the row's replica identity.
 *
 * Such an event takes its id and its place in the ledger at once, but has no record yet. It is
 * *unread*, and waits in its topic's *lane*. Whatever else comes for that topic joins the lane
 * behind it, and events leave a lane in their order. Other topics pass. With exactly_once no event
 * may pass another, so one lane takes all topics.
 *
 * The table may be ahead of the stream. The invariant is that this does no lasting harm: whatever
 * changed the row since then either brings a later record for its key, or marks the table stale.
 * For example, the relay is behind, and row 1 has the long value A:
 *
 *   the WAL has             the table has now   Kafka gets
 *   n = 1                   (n = 2, B)          u(n = 1, B), with the header pglsn-reread
 *   the long value = B                          u(n = 1, B)
 *   n = 2                                       u(n = 2, B), likewise
 *
 * Had the row been deleted, both would have a placeholder and the header pglsn-unavailable, and the
 * delete would follow. A TRUNCATE or a gap marks the table by itself. Only where nothing need
 * follow a placeholder, as when the options skip deletes, is the table marked here.
 *
 * The capture may be ahead of the stream too. Once it has ended, moved to another topic, or left
 * out the column or the row, B must not be sent. The record then gets the table's value only if
 * that is still A, and otherwise a placeholder, which marks the table.
 *
 * Values are read only while the buffer has room for them. But held events may be what fills it, so
 * a lane that has nothing on its way to Kafka may always read a small batch. So may a lane that was
 * waiting: with exactly_once the sender keeps back the start of a commit until that wait is over.
 */
#ifndef PGLSN_RELAY_READ_REREADS_H
#define PGLSN_RELAY_READ_REREADS_H

#include "lib/ilist.h"
#include "utils/hsearch.h"

#include "relay/deliver/buffer.h"
#include "upstream/upstream.h"

typedef struct Rereads
{
	Upstream *upstream;
	EventBuffer *buffer;
	const Router *router;
	bool has_one_lane;
	MemoryContext batch_context;
	HTAB *lanes;	  /* by topic */
	dlist_head turns; /* all lanes, the next to be served first */
	int held;		  /* events in the lanes */
	int unread;
	int most_unread; /* see rereads_have_room() */
} Rereads;

extern void rereads_open(Rereads *rereads, Upstream *upstream, EventBuffer *buffer,
						 bool exactly_once);

/* Empties the lanes. Call it before buffer_reset(). */
extern void rereads_forget(Rereads *rereads);

/* Takes a new event whose record is a stand-in from unread_event_pack(). */
extern void rereads_add(Rereads *rereads, Event *event);

/* Takes a new event if it must wait behind an unread one. Ask only while some are held. */
extern bool rereads_hold(Rereads *rereads, Event *event);

/*
 * Whether the stream may be read on. Unread events are small, so the buffer alone would let them
 * take the room that their values need. Those that wait for a lock do not count.
 */
static inline bool
rereads_have_room(const Rereads *rereads)
{
	return rereads->unread < rereads->most_unread;
}

/* Each turn, before the ready events are sent: reads for a moment, and waits for nothing. */
extern void rereads_work(Rereads *rereads, Instant now);

/* When rereads_work() can next do something, which may be now; or INSTANT_NEVER. */
extern Instant rereads_due(const Rereads *rereads);

/* With exactly_once: the first event that is held, or NULL. */
extern const Event *rereads_first_held(const Rereads *rereads);

/* What the topic's events have been waiting for, if that has lasted a second; or NULL. */
extern Problem *rereads_obstacle(const Rereads *rereads, const char *topic, Instant now);

#endif
