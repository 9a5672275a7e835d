/*
 * The server of pglsn_kafka.remote, as a role with REPLICATION and nothing more can see it.
 */
#ifndef PGLSN_REMOTE_H
#define PGLSN_REMOTE_H

#include "server/slot.h"
#include "source/channel.h"
#include "source/connection.h"

#define REMOTE_FAILOVER_VERSION 170000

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
	uint64 timeline_mark;	 /* changes some time after the timeline has */
	bool would_be_synchronous;
	bool has_slot;
	SlotInfo slot;
	bool reader_is_working; /* the slot's walsender waits neither for WAL nor for its client */
} RemoteStatus;

/* In the current memory context. Raises an error unless the server can decode its WAL. */
extern Remote *remote_open(const char *conninfo, ConnectionIdle idle);

/* For replication, to the very same server. */
extern Connection *remote_connect(const Remote *remote, const char *plugin);
extern void remote_identify(Remote *remote);

/*
 * The question, and its answer from the connection's rows. With `flushing`, the WAL up to
 * wal_inserted will be flushed soon, at the price of a transaction id if it is not.
 */
extern void remote_ask_status(const Remote *remote, const char *slot, bool flushing);
extern void remote_take_status(const Remote *remote, RemoteStatus *status);
extern void remote_read_status(const Remote *remote, const char *slot, RemoteStatus *status);

/* Raises the error for would_be_synchronous. */
extern NORETURN void remote_refuse_to_be_standby(void);

/* Waits for the server's open transactions, calling `idle` meanwhile. */
extern void remote_make_slot(const Remote *remote, const char *name, const char *plugin,
							 ConnectionIdle idle);

/* Drops the slot if it exists. False if it is in use. */
extern bool remote_try_drop_slot(const Remote *remote, const char *name);

/* For a statement without a time limit, which the server gives up if its client goes. */
extern void remote_begin_long_wait(Connection *connection, ConnectionIdle idle);

#endif
