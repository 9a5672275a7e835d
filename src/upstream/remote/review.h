/*
 * Reviews of the remote server's catalog. They keep our publication complete, feed the table
 * history with sightings, and notice when the plugin may have left out rows that were events.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_REVIEW_H
#define PGLSN_UPSTREAM_REMOTE_REVIEW_H

#include "upstream/remote/link.h"

extern RemoteReview *remote_review_create(void);

/* Call it before a pgoutput slot is made, since the publication must be older than the slot. */
extern void remote_review_make_publication(RemoteLink *link);

/*
 * These are the operations check_backlog, review_tables and ends_ahead. A review forgets the
 * sightings that ended before `delivered`, and replaces all that the link's state points to.
 */
extern void remote_review_check_backlog(Upstream *upstream, const char *slot);
extern void remote_review_run(Upstream *upstream, XLogRecPtr delivered);
extern bool remote_review_ends_ahead(Upstream *upstream, XLogRecPtr delivered);

/* The first asks whether a review is due, without waiting. The second runs one if it was. */
extern void remote_review_ask(RemoteLink *link);
extern void remote_review_run_if_due(RemoteLink *link, XLogRecPtr delivered);

/* Whether a review has found the publication dropped. */
extern bool remote_review_found_drop(const RemoteLink *link);

/* Gives the link's history, if it has one yet, the stored sightings. */
extern void remote_review_feed_history(const RemoteLink *link);

/* Stores a sighting that comes from the stream. The next review looks for its table. */
extern void remote_review_add_sighting(RemoteLink *link, Sighting *sighting);

/* A transaction id such that all before it had ended by that place; invalid if none is known. */
extern TransactionId remote_review_horizon_at(const RemoteLink *link, XLogRecPtr lsn);

#endif
