/*
 * What the launcher, the relays, the other workers and SQL sessions share: one entry for each
 * database. A relay exits at every error, so whatever must outlast one, or be shown while none
 * runs, is here. RelayStatus is what a relay tells others, and RelayControl is what others ask of
 * it.
 *
 * One LWLock covers everything. Hold it only to copy values in or out: nothing that waits or can
 * raise an error runs under it. Only the launcher assigns and frees entries, and it frees one only
 * after its relay has exited, so a relay may keep a pointer to its own. Everyone else looks the
 * entry up anew each time that they take the lock.
 *
 * A Request is a pair of counters, so any number of sessions can ask, and none is missed:
 *
 *   1. A session raises skip.asked from 4 to 5, keeps 5 as its ticket, and wakes the relay.
 *   2. The relay exits before it has looked. Its successor finds asked > done.
 *   3. That relay skips the event, and sets done to 5. The session, which polls, returns.
 */
#ifndef PGLSN_SERVER_SHARED_H
#define PGLSN_SERVER_SHARED_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/dsm.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#include "common/broker_stats.h"
#include "common/clock.h"
#include "server/lists.h"
#include "server/row.h"

#define SHARED_MAX_RELAYS 256
#define SHARED_MAX_OUTBOXES 32
#define SHARED_MAX_TOPICS 200
#define SHARED_MAX_UNLISTED 64
#define SHARED_MAX_RETENTIONS 100
#define SHARED_ERROR_SIZE 1536
#define SHARED_PROBLEM_SIZE 512

/* Upper bounds of the commit-to-acknowledgement histogram, in microseconds. */
#define SHARED_LATENCY_BOUNDS 14
extern const int64 shared_latency_bounds[SHARED_LATENCY_BOUNDS];

typedef enum RelayState
{
	RELAY_STARTING,
	RELAY_STREAMING,
	RELAY_RETRYING,
	RELAY_BLOCKED,
	RELAY_PAUSED,
	RELAY_WAITING
} RelayState;

typedef struct TopicStats
{
	char topic[TOPIC_MAX_LENGTH + 1]; /* a legal Kafka name, so ASCII */
	uint64 events_delivered;
	uint64 bytes_delivered;
	uint64 dead_letters;
	TimestampTz last_delivery_at;
} TopicStats;

/* All that reset_stats() zeroes. */
typedef struct RelayCounters
{
	uint64 events_received;
	uint64 events_delivered;
	uint64 bytes_delivered;
	uint64 dead_letters;
	uint64 errors;
	uint64 heartbeats;
	uint64 restarts;
	uint64 latency_counts[SHARED_LATENCY_BOUNDS + 1]; /* not cumulative; the last is unbounded */
	uint64 latency_sum_us;
	TimestampTz last_delivery_at;
	int topic_count;
	TopicStats topics[SHARED_MAX_TOPICS];
	TopicStats other_topics; /* invalid names, and those that found no room */
} RelayCounters;

/* Written by the retention worker. */
typedef struct RetentionProgress
{
	uint64 rows_deleted;
	uint64 partitions_dropped;
	TimestampTz last_pass_at;
	TimestampTz caught_up_to; /* a pass without problems has seen all that committed by then */
	char problem[SHARED_PROBLEM_SIZE];
} RetentionProgress;

/* A table that has retention, as the relay last found it; see retention/retention.h. */
typedef struct RetentionStatus
{
	Oid source;
	uint64 term;
	char table[4 * NAMEDATALEN + 2]; /* qualified and quoted */
	bool stopped;
	bool approved; /* the term is live, and the relay has recorded any gap */
	RetentionProgress progress;
} RetentionStatus;

/* A slot, and the end of its server's WAL. */
typedef struct SlotFigures
{
	XLogRecPtr wal_end;
	XLogRecPtr confirmed_lsn;
	XLogRecPtr restart_lsn;
	bool is_invalidated;
} SlotFigures;

/* What the views show. Zero and the empty string stand for unknown. Text is valid UTF-8. */
typedef struct RelayStatus
{
	char database[NAMEDATALEN];
	Oid database_oid;
	int pid;
	RelayState state;
	char slot[NAMEDATALEN];
	char decoder[NAMEDATALEN];
	uint64 catalog_settings; /* settings_catalog_digest() when the running relay started */
	bool is_remote;
	SlotFigures remote; /* as the relay last saw it */
	XLogRecPtr received_lsn;
	XLogRecPtr confirmed_lsn;
	TimestampTz oldest_commit_at; /* of the oldest event known to be undelivered */
	uint64 events_in_flight;
	uint64 buffer_bytes;
	bool is_reading; /* nothing keeps it from the stream, so it knows which topics have events */
	bool letters_counted;
	uint64 dead_letters_waiting;
	char blocked_event_id[EVENT_ID_SIZE];
	char last_error[SHARED_ERROR_SIZE]; /* also says what a starting or waiting relay waits for */
	TimestampTz last_error_at;
	char problem[NAMEDATALEN]; /* problem_name() of it; valid while it has a time */

	/* Why Kafka cannot tell this server from a copy of it; see relay/start/copy_guard.h. */
	char serial_problem[SHARED_PROBLEM_SIZE];

	TimestampTz stats_reset;
	RelayCounters counters;
	int broker_count;
	BrokerStats brokers[MAX_BROKERS];
	bool retention_lacks_worker;
	int retention_count;
	RetentionStatus retentions[SHARED_MAX_RETENTIONS];
} RelayStatus;

/* Something asked of another process, which is pending until `done` catches up. */
typedef struct Request
{
	uint64 asked;
	uint64 done;
} Request;

typedef struct TopicSkip
{
	bool taken; /* by a session, until it has read the answer */
	Request request;
	char topic[TOPIC_MAX_LENGTH + 1];
	XLogRecPtr before_lsn; /* it covers the events that commit before this */
	uint64 letters;		   /* stored so far */
} TopicSkip;

/* Why the snapshot that is being read has not advanced for some seconds. */
typedef struct SnapshotWait
{
	int64 job;
	char words[160]; /* empty while it advances */
} SnapshotWait;

/* What worker/probation.h remembers of the last failure of a relay or its sender. */
typedef struct Probation
{
	bool applies; /* no relay has shown since then that it is well */
	bool was_reading;
	Instant failed_at;
	XLogRecPtr reached; /* the furthest that a failed relay has read */
	int64 least_us;		/* how long the next one must work */
	uint64 settings;	/* settings_digest() at the failure */
} Probation;

/* What a relay leaves for its successor. */
typedef struct RestartState
{
	bool needs_person; /* start no other until restart() or reset_slot() */
	bool needs_reload; /* likewise, but a reload is enough */
	bool failed;
	bool exceeded_limit; /* one failed on something too large; until restart() */
	bool made_progress;
	bool has_published; /* some relay has, since the server started */
	Probation probation;
	int pause_ms;			 /* least time before the next start */
	bool small_transactions; /* exactly_once: one held too many commits for its timeout */
	Instant took_over_at;	 /* exactly_once: when one claimed the id from an earlier timeline */
	uint32 logged_hash;		 /* the last problem logged, and when */
	TimestampTz logged_at;
	int64 topics_spent, topics_spent_at; /* the Allowance of common/protocol.h */
	int remote_reader; /* the last walsender on the remote server, and the start of that server */
	int64 remote_start;
	XLogRecPtr deliver_first; /* see relay/read/failed_read.h */
} RestartState;

typedef struct RelayControl
{
	Request restart;
	Request reset_slot;
	int reset_callers; /* sessions that still wait for it; with none it does not count */
	Request make_slot; /* from CREATE EXTENSION */
	Request skip;
	char skip_id[EVENT_ID_SIZE];
	TopicSkip topic_skip;
	Request horizon; /* for a place in the remote server's WAL after every commit so far */
	XLogRecPtr horizon_lsn;
	uint64 synced;			 /* the SharedState.sync.asked under whose settings the relay runs */
	uint64 nudges;			 /* grows when an attempt that failed is worth repeating now */
	uint64 letters_changed;	 /* grows when a session has changed dead_letters */
	uint64 failures;		 /* relays that ended in an error */
	XLogRecPtr flush_lsn;	 /* confirm as soon as this is reached */
	bool has_bootstrap_slot; /* CREATE EXTENSION would miss nothing */
	bool has_extension;		 /* a relay has found it, and none has missed it since */
	bool found_drop;  /* a relay has delivered all from before its remote publication was dropped */
	bool found_drift; /* the last relay to compare its tables with the catalog blocked */
	int stopped_by;	  /* pid of a session that keeps the relay stopped */
	uint64 retention_changed; /* grows when a transaction has changed or stopped a retention */
	int retention_pid;		  /* of the retention worker */
	bool snapshot_lacks_worker;
	SnapshotWait snapshot_wait;
	RestartState restart_state;
} RelayControl;

/* See server/shared_lists.h. */
typedef enum SharedList
{
	SHARED_WAITING,
	SHARED_CAPTURES
} SharedList;

#define SHARED_LIST_COUNT 2

typedef struct SharedRelay
{
	bool in_use;
	RelayStatus status;
	RelayControl control;
	dsm_handle lists[SHARED_LIST_COUNT];
} SharedRelay;

/* See server/wakeup.h. */
typedef struct SharedDecoder
{
	Oid database; /* invalid if the entry is free */
	Latch *latch;
	pg_atomic_uint32 sleep;
	pg_atomic_uint32 pings;
	Oid outboxes[SHARED_MAX_OUTBOXES];
} SharedDecoder;

/* The slot of a database that is not in pglsn_kafka.databases any more. */
typedef struct UnlistedSlot
{
	char database[NAMEDATALEN];
	char slot[NAMEDATALEN];
} UnlistedSlot;

typedef struct SharedState
{
	LWLock *lock;
	int launcher_pid;
	Request sync; /* done once the launcher has applied every reload sent before it was asked */
	char launcher_error[SHARED_ERROR_SIZE]; /* a malformed or overlong list of databases */
	char http_error[SHARED_ERROR_SIZE];		/* why the HTTP port is not open */
	int unlisted_count;
	UnlistedSlot unlisted[SHARED_MAX_UNLISTED]; /* as of the last reload */
	bool worker_wanted; /* for a relay; another that gives up its decoder resets it */
	int decoders_used;	/* no entry beyond has ever been */
	SharedDecoder decoders[SHARED_MAX_RELAYS];
	int capacity;
	SharedRelay relays[FLEXIBLE_ARRAY_MEMBER];
} SharedState;

/* NULL unless the library was preloaded. */
extern SharedState *shared;

extern void shared_install_hooks(void);

/* Raises an error with the fix unless the library was preloaded. */
extern void shared_require(void);

extern void shared_lock(LWLockMode mode);
extern void shared_unlock(void);

/* The entry of a database, or NULL. The caller holds the lock. */
extern SharedRelay *shared_find(Oid database);

/* For these two, pass a copy of the status, or the entry's own while holding the lock. */
extern RetentionStatus *shared_find_retention(RelayStatus *status, Oid source);
extern bool shared_wants_retention(const RelayStatus *status);

/* A list of copies of each RelayStatus, ordered by database. Takes the lock. */
extern List *shared_snapshot(void);

/*
 * Copies for this database's relay, which take the lock themselves. NULL and zeros if it has none.
 */
extern RelayStatus *shared_own_status(void);
extern RelayControl shared_own_control(void);

/* A copy of launcher_error or http_error. It takes the lock itself. */
extern char *shared_copy_error(const char *error);

/* Sets the latch of a worker, if it still runs. Call without the lock. */
extern void shared_wake(int pid);

extern const char *shared_state_name(RelayState state);

static inline bool
request_pending(const Request *request)
{
	return request->asked > request->done;
}

#endif
