/*
 * The upstream: the server whose WAL the relay reads. It is the relay's own server, the host
 * (upstream/local/), or the server that pglsn_kafka.remote names (upstream/remote/). The relay gets
 * one from upstream_create() and passes it to whatever must know about that WAL.
 *
 * An LSN means something only in the WAL that it came from, and the relay keeps LSNs in three
 * places: the installation's row, the position file and Kafka. The invariant of this interface is
 * that the relay reads on from a kept LSN only after the upstream has vouched that its WAL is still
 * that WAL. So a starting relay calls the operations in this order:
 *
 *   recall          was the last upstream of this kind?
 *   connect
 *   compare_server  is it the same cluster and database, and does its WAL reach the position?
 *   find_slot       and make_slot, if there is none
 *   compare_wal     are the commits before the position the ones that were read?
 *   resume          the position is chosen
 *   settle, save    with the installation's row, in one transaction
 *   review_tables   before any row is read
 *   trust           Kafka has agreed to the position too
 *
 * For example, a remote server is restored from last night's disk snapshot, and by noon its WAL has
 * grown past the relay's position again. `compare_server` finds nothing wrong, but sees that the
 * server has restarted. `compare_wal` then reads the slot up to the position, misses the last
 * commit that the relay had read, and says so. The relay is blocked until a person calls
 * reset_slot().
 */
#ifndef PGLSN_UPSTREAM_UPSTREAM_H
#define PGLSN_UPSTREAM_UPSTREAM_H

#include "access/timeline.h"

#include "common/clock.h"
#include "route/router.h"
#include "server/position_file.h"
#include "server/slot.h"
#include "settings/values.h"
#include "source/stream.h"
#include "store/installation.h"
#include "server/problem.h"
#include "upstream/row_lookup.h"

typedef struct Upstream Upstream;

/* Where a starting relay has decided to read from. */
typedef struct Resumption
{
	const Installation *installation;
	const char *slot_name;
	const SlotInfo *slot;
	XLogRecPtr position;
	bool skips_wal; /* because of pglsn_kafka.start_lsn, and for no other reason */
	bool is_reset;	/* reset_slot() has accepted whatever gap there is */
} Resumption;

/* How much of what is stored about the upstream still counts, for a starting relay. */
typedef struct Settling
{
	bool anew;		/* no earlier LSN does */
	bool forgiving; /* no earlier gap does */

	/* The slot may have had another reader, whose routes this relay does not know. */
	bool follows_other_reader;
	bool is_adopted; /* this relay has not just made the slot */
} Settling;

/* How the relay's stream stands at the end of a turn. */
typedef struct StreamStanding
{
	const Channel *channel;
	XLogRecPtr delivered;
	bool is_reading; /* false while the buffer is full */
	bool may_fail;	 /* an error is known to lie ahead, so the channel's end is no news */
} StreamStanding;

/* What decides whether a captured table's snapshot may start by itself. */
typedef struct TableMeasure
{
	bool has_unique_key;
	bool has_pages; /* without any, it has no row, not even one that is yet to commit */
	int64 bytes;	/* with its partitions and long values, and without its indexes */
	int64 rows;		/* an estimate */
} TableMeasure;

/*
 * Call these with UPSTREAM_DO() and UPSTREAM_ASK(). Each may raise an error. A "break" is a
 * Problem that says why the kept LSNs do not hold, or NULL. An implementation leaves out an
 * operation for which it has nothing to do, or whose answer is always false, NULL or 0.
 */
typedef struct UpstreamMethods
{
	/* Starting */

	/*
	 * Loads what this database has stored about its upstream, in the caller's transaction. Returns
	 * a break if pglsn_kafka.remote has been set or reset since.
	 */
	Problem *(*recall)(Upstream *upstream);

	/* Fills in the Upstream's identity. Nothing before this call waits for another server. */
	void (*connect)(Upstream *upstream, const char *slot);

	/* A break if this is another cluster or database, or lacks WAL. The file may be NULL. */
	Problem *(*compare_server)(Upstream *upstream, const PositionFile *file);

	/* A break that only reading the slot from `confirmed` on can show. The slot must be free. */
	Problem *(*compare_wal)(Upstream *upstream, const PositionFile *file, XLogRecPtr confirmed);

	/*
	 * Raises an error if the list of tables looks so wrong that it would discard a slot's backlog.
	 */
	void (*check_backlog)(Upstream *upstream, const char *slot);

	/*
	 * Readies the slot and the tables for the position, and moves the file there without writing
	 * it.
	 */
	void (*resume)(Upstream *upstream, const Resumption *resumption, PositionFile *file);

	/*
	 * Brings what is stored about the upstream up to the server as it is. Returns whether that
	 * alone calls for `save`.
	 */
	bool (*settle)(Upstream *upstream, Settling settling);

	/* In the caller's transaction. */
	void (*save)(Upstream *upstream);

	/*
	 * The start is recorded, and the relay is enabled. Logs what is odd about the relayed tables,
	 * and raises an error if rows were missed or would be.
	 */
	void (*review_tables)(Upstream *upstream, const Resumption *resumption);

	/* The position is final, and need not be doubted again until the server restarts. */
	void (*trust)(Upstream *upstream);

	/* Tables. The first two need a transaction, and allocate in the current memory context. */

	/*
	 * The tables as they were at this position. The upstream may feed it until the next is opened.
	 */
	TableHistory *(*open_history)(Upstream *upstream, XLogRecPtr position);

	/* The tables as they are now, if the history will learn of that only through the stream. */
	TableHistory *(*open_present)(Upstream *upstream);

	/*
	 * Adds to a plugin's filter what the routers cannot ask for: tables that are yet to be made or
	 * renamed. `present` is for `open_present`, or NULL.
	 */
	void (*finish_filter)(Upstream *upstream, const Router *present, TableFilter *filter);

	/* The type without its domains; InvalidOid if there is no such type. Needs no transaction. */
	Oid (*base_type)(Upstream *upstream, Oid type);

	/*
	 * Reads the absent values of the first rows, and waits for no lock. Unless it says what it
	 * waits for, it does at least one row. Needs no transaction.
	 */
	void (*look_up_rows)(Upstream *upstream, RowLookup *lookup);

	/* In the caller's transaction. False if the table is gone, or a lock is in the way. */
	bool (*measure_table)(Upstream *upstream, const Description *table, TableMeasure *measure);

	/* The slot, and the channel that reads it */

	/*
	 * False if the slot is missing. Raises an error if the relay cannot read it. After `connect`,
	 * ask only about the slot that was named there.
	 */
	bool (*find_slot)(Upstream *upstream, const char *name, SlotInfo *slot);

	/* Whether that slot has lost something that its plugin needs, and `is_reset` gives it up. */
	bool (*must_replace_slot)(Upstream *upstream, const SlotInfo *slot, bool is_reset);

	/* Drops any slot of this name first. Waits for the server's open transactions. */
	void (*make_slot)(Upstream *upstream, const char *name, DecoderKind decoder);

	/* The slot's plugin as far as it is known without connecting, or NULL. */
	const char *(*guess_plugin)(Upstream *upstream, const char *name, bool was_read);

	/* For a paused relay: publishes how far behind the slot is, if sessions cannot see that. */
	void (*publish_slot)(Upstream *upstream, const char *name);

	Channel *(*open_channel)(Upstream *upstream, const char *plugin);

	/* A channel to go on with in place of the present one, or NULL. Cheap enough for each turn. */
	Channel *(*better_channel)(Upstream *upstream, const Channel *present, Instant now);

	/* Raises an error if the server would take the channel for a synchronous standby. */
	void (*refuse_to_be_standby)(Upstream *upstream, const Channel *channel);

	/* Streaming */

	/* Each turn. Does not wait. Returns how many milliseconds the relay may sleep, or 0 for any. */
	long (*watch)(Upstream *upstream, const StreamStanding *stream, Instant now);

	/*
	 * Whether the stream is known to end ahead for good, so that the slot must stay where it is.
	 * Once `delivered` has reached that end, this raises the reason.
	 */
	bool (*ends_ahead)(Upstream *upstream, XLogRecPtr delivered);

	/* On the way out: gives the last confirmation a moment to reach the slot. */
	void (*await_confirmation)(Upstream *upstream, XLogRecPtr delivered);

	/* The WAL. A remote server's figures are up to a second old. */

	XLogRecPtr (*wal_end)(const Upstream *upstream);	  /* flushed */
	XLogRecPtr (*wal_inserted)(const Upstream *upstream); /* after every commit so far */

	/*
	 * Writes a mark that no reader takes for anything, and flushes the WAL. Returns a place after
	 * every commit so far, which the stream will reach even if the server is idle.
	 */
	XLogRecPtr (*write_mark)(Upstream *upstream);

	/*
	 * The server sends no WAL that a standby in its synchronized_standby_slots lacks. Returns NULL
	 * if they all have `lsn`, and otherwise the problem for the relay's state.
	 */
	Problem *(*standby_wait)(const Upstream *upstream, XLogRecPtr lsn);

	/* Commits, by which one WAL is told from another */

	/* For each BEGIN of the stream, before anything else looks at it. May give it a time. */
	void (*note_begin)(Upstream *upstream, Change *begin);

	/* The position has moved to `lsn` without the stream. `last` vouched for that, or is zeros. */
	void (*note_jump)(Upstream *upstream, XLogRecPtr lsn, CommitFingerprint last);

	/* What will show later that a WAL has this commit. */
	void (*take_fingerprint)(const Upstream *upstream, XLogRecPtr commit_lsn,
							 CommitFingerprint *taken);

	/* What this WAL has where `claimed` was taken: the same fingerprint, another, or 0. */
	uint32 (*find_fingerprint)(Upstream *upstream, XLogRecPtr commit_lsn,
							   CommitFingerprint claimed);
} UpstreamMethods;

/* An implementation has this as its first member, and alone writes it. */
struct Upstream
{
	const UpstreamMethods *methods;

	/*
	 * Whether the stream brings the host's own transactions. If so, send() and backfill() reach the
	 * relay as messages, and retention can learn what became of a row.
	 */
	bool brings_host_commits;
	const char *of_server; /* for messages, after "slot x" or "process n": " of the ...", or "" */

	/* From `recall` and `settle`: the RemoteState.incarnation that the LSNs belong to, or 0. */
	uint64 incarnation;
	uint32 rewinds; /* see timelines_history_name() */

	/* From `connect` */
	uint64 system_identifier;
	List *timelines; /* as timelines_list() */

	/*
	 * The server is known to have all the WAL that was read, even if its timeline has changed,
	 * since it has not restarted. Never set for the host, whose relay does not outlive a promotion.
	 */
	bool is_one_wal;

	/* The last commit that was read, for the position file. Zeros if old WAL can be looked up. */
	CommitFingerprint last_commit;
};

#define UPSTREAM_ASK(upstream, operation, ...)                                                     \
	((upstream)->methods->operation ? (upstream)->methods->operation(upstream, ##__VA_ARGS__) : 0)
#define UPSTREAM_DO(upstream, operation, ...)                                                      \
	((upstream)->methods->operation ? (upstream)->methods->operation(upstream, ##__VA_ARGS__)      \
									: (void) 0)

static inline const TimeLineHistoryEntry *
upstream_timeline(const Upstream *upstream)
{
	return linitial(upstream->timelines);
}

/* The first part of the id of an event that commits here. */
extern uint32 upstream_history_of(const Upstream *upstream, XLogRecPtr commit_lsn);

/* Gives the slot's last reader a moment to let go, and raises an error if it does not. */
extern void upstream_await_release(Upstream *upstream, const char *name);

/* For `find_slot`: the plugin must be wal2json or `other`. */
extern void upstream_require_plugin(const char *name, const SlotInfo *slot, DecoderKind other,
									DecoderKind advised);

/* A ChannelIdle for making a slot on the host. It shows what the relay waits for. */
extern void upstream_idle_making_slot(void);

/* Sleeps until the stream may have more. After a silence it asks for a keepalive. */
extern void upstream_await_news(Stream *stream);

#endif
