/*
 * What this database keeps about the remote server: pglsn_kafka.remote_routes, and the one row of
 * pglsn_kafka.remote_state, which exists just while the installation's LSNs are that server's. All
 * of these need a transaction.
 *
 * Version 1 of its column `tables` is a JSON array with an object for each KnownTable, and
 * `doubts` is one with an object for each Doubt.
 */
#ifndef PGLSN_STORE_REMOTE_STATE_H
#define PGLSN_STORE_REMOTE_STATE_H

#include "table/description.h"

/* A remote table as it was for some time while it was relayed. */
typedef struct KnownTable
{
	Description *description; /* with the route that it had */
	TableName listed_as;
	bool is_owner; /* of that name, and not a partition below it */
	bool is_partitioned;
	char *coverage;		  /* why the plugin gave its rows: a publication's entry, or its schema */
	XLogRecPtr began_lsn; /* it has been relayed since before this, under whatever name */
	XLogRecPtr ended_lsn; /* it was like this no longer by then; invalid if it still is */
} KnownTable;

/* Stored as numbers. */
typedef enum DoubtStatus
{
	DOUBT_OPEN,
	DOUBT_HELD, /* the relay has been blocked at one of its rows */
	DOUBT_ENDED
} DoubtStatus;

/* A table that an earlier reader of the slot may have relayed; see upstream/remote/doubt.h.
 */
typedef struct Doubt
{
	TableName table;
	DoubtStatus status;
	bool had_route; /* by upstream/remote/route_note.h; to be listed is then not enough */
} Doubt;

typedef struct RemoteState
{
	uint64 incarnation; /* drawn anew whenever the LSNs start over; 0 if there is no row */
	uint64 system_identifier;
	Oid database;
	TimeLineID timeline;
	XLogRecPtr timeline_begin;
	int64 server_start; /* of the last server that was shown to have all that had been read */
	uint32 rewinds;		/* sets apart the ids of events at LSNs that came twice */

	/* Gaps that cannot be seen again later, in words, until reset_slot(); or NULL */
	char *went_back;
	char *missed;

	/* As of the last look at its catalog. Names are spelled as in pglsn_kafka.tables. */
	char *names;	/* listed and routed; NULL before the first */
	char *left_out; /* what wal2json passes over in the schemas that it is asked for */
	char *publication;
	Oid publication_oid;
	List *tables; /* of KnownTable, the latest first */

	List *doubts;			/* of Doubt */
	XLogRecPtr adopted_lsn; /* where the backlog of an adopted slot ends, or invalid */
} RemoteState;

/* In the current memory context. False, with all zeros, if there is no row. */
extern bool remote_state_read(RemoteState *state);

/* Writes nothing if it is unchanged. Without an incarnation it removes the row. */
extern void remote_state_write(const RemoteState *state);

/* The table as it was at the last look, or NULL. */
extern KnownTable *remote_state_find(const RemoteState *state, Oid table);

/* Whether a table had this KnownTable.coverage at the last look. */
extern bool remote_state_covers(const RemoteState *state, const char *coverage);

/* A list of Description, with only a name and a route. */
extern List *remote_state_routes(void);

/* Reads a table's name as pglsn_kafka.tables spells it, or raises an error. */
extern TableName remote_state_parse_name(const char *text);

#endif
