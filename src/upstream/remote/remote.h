/*
 * The server of pglsn_kafka.remote, as a role with REPLICATION and nothing more can see it.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_REMOTE_H
#define PGLSN_UPSTREAM_REMOTE_REMOTE_H

#include "store/remote_state.h"
#include "server/slot.h"
#include "source/channel.h"
#include "source/connection.h"

#define REMOTE_FAILOVER_VERSION 170000

/*
 * SQL for a primary's insert position, or null if that cannot be a place in its WAL: Aurora may
 * give one in its storage volume. What is inserted and not yet written must fit the WAL buffers.
 */
#define REMOTE_INSERT_POSITION                                                                     \
	"(SELECT inserted FROM (SELECT pg_current_wal_lsn(), pg_current_wal_insert_lsn(), "            \
	"   pg_current_wal_lsn() OFFSET 0) AS wal (written_before, inserted, written_after) "          \
	" WHERE inserted >= written_before "                                                           \
	" AND inserted - written_after <= pg_size_bytes(current_setting('wal_buffers')))"

typedef struct Remote
{
	const char *conninfo;
	ConnectionIdle idle;
	Connection *sql;
	int version; /* as server_version_num */
	Oid database;
	const char *database_name;
	bool is_standby; /* when it was opened */

	/* From remote_identify() */
	uint64 system_identifier;
	List *timelines; /* of TimeLineHistoryEntry, the present one first */
} Remote;

/* What changes from one moment to the next. */
typedef struct RemoteStatus
{
	XLogRecPtr wal_end;		 /* flushed, or on a standby replayed */
	XLogRecPtr wal_inserted; /* after every commit so far */
	bool knows_inserted;	 /* if not, that is only after every synchronous commit */
	uint64 timeline_sign;	 /* changes some time after the timeline has */
	bool would_be_synchronous;
	bool has_slot;
	SlotInfo slot;
	bool reader_is_working; /* the slot's walsender waits neither for WAL nor for its client */
	bool sends_prepared;	/* the slot would send a transaction at its PREPARE */

	/* The walsender sends nothing beyond the slowest slot of synchronized_standby_slots. */
	char slowest_standby[NAMEDATALEN];
	XLogRecPtr standbys_reached; /* the greatest LSN if it waits for none */
} RemoteStatus;

/* In the current memory context. Raises an error unless the server can decode its WAL. */
extern Remote *remote_open(const char *conninfo, ConnectionIdle idle);

/* For replication, to the very same server. */
extern Connection *remote_connect(const Remote *remote, const char *plugin);

/* If the server withholds its timelines, it is taken to be on that of `known` still. */
extern void remote_identify(Remote *remote, const RemoteState *known);

/*
 * The question, and its answer from the connection's rows. With `flushing`, the WAL up to
 * wal_inserted will be flushed soon, at the price of a transaction id if it is not.
 */
extern void remote_ask_status(const Remote *remote, const char *slot, bool flushing);
extern void remote_take_status(const Remote *remote, RemoteStatus *status);
extern void remote_read_status(const Remote *remote, const char *slot, RemoteStatus *status);

/* The slowest slot in synchronized_standby_slots, if no standby is using it; or NULL. */
extern const char *remote_find_idle_standby(const Remote *remote, const RemoteStatus *status);

/* Flushes the WAL, and returns a position after every commit so far. */
extern XLogRecPtr remote_flush_wal(const Remote *remote);

/* Where the server's recovery or promotion ended. Invalid if it had none, or does not tell. */
extern XLogRecPtr remote_recovery_end(const Remote *remote);

/* Raises the error for a slot that has sends_prepared. */
extern NORETURN void remote_refuse_two_phase(const char *slot);

/* Waits for the server's open transactions, calling `idle` meanwhile. */
extern void remote_make_slot(const Remote *remote, const char *name, const char *plugin,
							 ConnectionIdle idle);

/* Drops the slot if it exists. False if it is in use. */
extern bool remote_try_drop_slot(const Remote *remote, const char *name);

/*
 * Readies the connection for statements without a time limit, and has the server give those up if
 * we go away. Call it before BEGIN.
 */
extern void remote_begin_long_wait(Connection *connection, ConnectionIdle idle);

#endif
