/*
 * All that the relay knows of the remote server, and its ordinary connection there, beside the
 * stream's. One question at a time may be under way on that connection while the relay goes on.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_LINK_H
#define PGLSN_UPSTREAM_REMOTE_LINK_H

#include "store/remote_state.h"
#include "upstream/remote/catalog.h"
#include "upstream/upstream.h"

typedef struct RemoteLink RemoteLink;
typedef struct RemoteReview RemoteReview;

/* Takes the connection's rows, and asks nothing. */
typedef void (*TakeAnswer)(RemoteLink *link);

struct RemoteLink
{
	Upstream upstream;
	const char *conninfo; /* a copy, since a reload replaces the setting before the relay stops */
	const char *slot;
	char plugin[NAMEDATALEN]; /* the slot's, once that has been found */
	TableRules *rules;
	RemoteState state; /* its pointers last until remote_link_reload_state() */
	MemoryContext state_context;
	RemoteReview *review;
	TableHistory *history; /* the one that reviews feed, once the stream is being read */
	List *base_types;	   /* OIDs: each type that was asked about, and then its base type */

	Remote *server;			/* for a query, get it from remote_link_take() */
	TakeAnswer take_answer; /* of the question that is under way, or NULL */
	Instant last_asked_at;	/* for a status, which may not have come yet */

	RemoteStatus status;
	Instant status_asked_at;
	XLogRecPtr opened_lsn; /* the slot's when this relay started; no stream of its starts before */
};

/* For the operations of upstream/remote/methods.c. */
static inline RemoteLink *
remote_link_of(const Upstream *upstream)
{
	return (RemoteLink *) upstream;
}

/* Connects, identifies the server, and ends the walsender that the last relay may have left. */
extern void remote_link_open(Upstream *upstream, const char *slot);

/* The server, ready for a query: this first waits for the answer that is under way. */
extern const Remote *remote_link_take(RemoteLink *link);

/* Takes the answer if it has come. False if it is still under way. */
extern bool remote_link_is_free(RemoteLink *link);

/* Both also publish the status. See remote_ask_status() for `flushing`. */
extern void remote_link_ask_status(RemoteLink *link, bool flushing);
extern const RemoteStatus *remote_link_read_status(RemoteLink *link);

/* For long waits on another connection: worker_idle(), and an error if the link has died. */
extern void remote_link_idle(RemoteLink *link);

typedef struct Silence
{
	uint64 news; /* the channel's */
	Instant since;
} Silence;

/*
 * Raises an error if a channel that is being read and asked for keepalives has been silent for too
 * long. A walsender at work is given time: some pass over a huge transaction without a word.
 */
extern void remote_link_heed_silence(const RemoteLink *link, Silence *silence,
									 const Channel *channel, bool reading, Instant now);

/* These three are operations of UpstreamMethods. */
extern Problem *remote_link_standby_wait(const Upstream *upstream, XLogRecPtr lsn);
extern void remote_link_publish_slot(Upstream *upstream, const char *slot);
extern Channel *remote_link_open_channel(Upstream *upstream, const char *plugin);

/* Both need a transaction. */
extern void remote_link_reload_state(RemoteLink *link);
extern void remote_link_save_state(RemoteLink *link);

/* Saves the state in a transaction of its own. */
extern void remote_link_commit_state(RemoteLink *link);

#endif
