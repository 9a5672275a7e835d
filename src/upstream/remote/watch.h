/*
 * Watches the remote server while the relay streams, without waiting for it: once a second its WAL
 * and the slot, every five seconds its catalog, and both when a session asks for the horizon.
 *
 * The stream alone would not do. A relay whose buffer is full does not read it, so it would miss
 * that another has taken the slot, and would hold up that server's shutdown.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_WATCH_H
#define PGLSN_UPSTREAM_REMOTE_WATCH_H

#include "upstream/remote/link.h"

typedef enum WatchStep
{
	WATCH_RESTING,
	WATCH_STATUS,
	WATCH_CATALOG
} WatchStep;

typedef struct RemoteWatch
{
	WatchStep step;
	Instant catalog_asked_at;
	uint64 horizon_ticket; /* that this round answers, or 0 */
	XLogRecPtr horizon_lsn;
	bool has_timeline_sign;
	uint64 timeline_sign;
	int reader; /* the stream's walsender, and since when */
	Instant reader_since;
	Silence silence;
} RemoteWatch;

/* Raises an error if the relay must not go on. */
extern void remote_watch_tend(RemoteLink *link, RemoteWatch *watch, const StreamStanding *stream,
							  Instant now);

/* How long the relay may sleep, in milliseconds; 0 if the watch sets no limit. */
extern long remote_watch_patience(const RemoteLink *link, const RemoteWatch *watch,
								  XLogRecPtr delivered);

/* On the way out: gives the last confirmation a moment to reach the slot. */
extern void remote_watch_await_confirmation(Upstream *upstream, XLogRecPtr delivered);

#endif
