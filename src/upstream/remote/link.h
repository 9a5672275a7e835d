/*
 * The relay's ordinary connection to the remote server, beside its stream, and what it knows of
 * that server. One question at a time may be under way while the relay goes on.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_LINK_H
#define PGLSN_UPSTREAM_REMOTE_LINK_H

#include "common/clock.h"
#include "server/position_file.h"
#include "upstream/remote/rules.h"

typedef struct RemoteLink
{
	bool is_wanted; /* pglsn_kafka.remote was set when this relay started */
	const char *slot;
	char plugin[NAMEDATALEN];
	RemoteRules *rules;
	RemoteState state; /* its pointers last until remote_link_reload_state() */

	RemoteStatus status;
	Instant status_asked_at;
	XLogRecPtr opened_lsn; /* the slot's when this relay started; no stream of its starts before */
	CommitFingerprint witness; /* the last commit that was read, by this relay or one before */
	bool is_proven; /* to be the server that the position belongs to, or to have its WAL */
} RemoteLink;

extern RemoteLink remote_link;

/* Call it first of all, whatever the setting. */
extern void remote_link_init(void);

/* Connects, identifies the server, and ends the walsender that the last relay may have left. */
extern void remote_link_open(const char *slot);

/* For what does not change, and for making other connections. */
extern const Remote *remote_link_server(void);

/* For a query: waits for the answer that is under way. */
extern const Remote *remote_link_take(void);

/* After sending a question on that. The function takes the answer, and asks nothing. */
extern void remote_link_expect(void (*take_answer)(const Remote *));

/* Takes the answer if it has come. False if it is still under way. */
extern bool remote_link_is_free(void);

/* Both also publish it. See remote_ask_status() for `flushing`. */
extern void remote_link_ask_status(bool flushing);
extern const RemoteStatus *remote_link_read_status(void);

/* For long waits on another connection: worker_idle(), and an error if the link has died. */
extern void remote_link_idle(void);

typedef struct Silence
{
	uint64 news; /* the channel's */
	Instant since;
} Silence;

/*
 * Raises an error if a channel that is being read and asked for keepalives has been silent for too
 * long. A walsender at work is given time: some pass over a huge transaction without a word.
 */
extern void remote_link_heed_silence(Silence *silence, const Channel *channel, bool reading,
									 Instant now);

/* For a relay that is retrying because the status shows a standby that lacks the WAL. */
extern const char *remote_link_describe_standby_wait(void);

/* For a relay that will read no more: publishes how far behind the slot is, if it can find out. */
extern void remote_link_glance(const char *slot);

extern Channel *remote_link_open_channel(const char *plugin);

/* Both need a transaction. */
extern void remote_link_reload_state(void);
extern void remote_link_save_state(void);

/* Saves it in a transaction of its own. */
extern void remote_link_commit_state(void);

#endif
