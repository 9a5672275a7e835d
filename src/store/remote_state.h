/*
 * What this database keeps about the remote server: pglsn_kafka.remote_routes, and the one row of
 * pglsn_kafka.remote_state, which exists just while the installation's LSNs are that server's. All
 * of these need a transaction.
 *
 * Version 1 of its column `tables` is a JSON array with an object for each Sighting, and
 * `doubts` is one with an object for each Doubt.
 */
#ifndef PGLSN_STORE_REMOTE_STATE_H
#define PGLSN_STORE_REMOTE_STATE_H

#include "settings/values.h"
#include "table/rules.h"
#include "table/sighting.h"

/* Stored as numbers. */
typedef enum DoubtStatus
{
	DOUBT_OPEN,
	DOUBT_HELD, /* the relay has been blocked at one of its rows */
	DOUBT_ENDED
} DoubtStatus;

/* A table that an earlier reader of the slot may have relayed; see upstream/remote/doubt.h. */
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
	const char *missed;

	/* As of the last review of its catalog. Names are spelled as in pglsn_kafka.tables. */
	char *names;	/* listed and routed; NULL before the first */
	char *left_out; /* the tables that wal2json is not asked for */
	char *publication;
	Oid publication_oid;
	char *publication_trace; /* see RemotePublication; or NULL */
	TransactionId horizon;	 /* every transaction before it had ended; invalid if not known */
	List *tables;			 /* of Sighting, the latest first */

	List *doubts;			/* of Doubt */
	XLogRecPtr adopted_lsn; /* where the backlog of an adopted slot ends, or invalid */
} RemoteState;

/* In the current memory context. False, with all zeros, if there is no row. */
extern bool remote_state_read(RemoteState *state);

/* Writes nothing if it is unchanged. Without an incarnation it removes the row. */
extern void remote_state_write(const RemoteState *state);

/* A list of Description, with only a name and a route. */
extern List *remote_state_routes(void);

/* The settings and those routes together. */
extern TableRules *remote_state_rules(const RelaySettings *settings, const char *slot);

/* Reads a table's name as pglsn_kafka.tables spells it, or raises an error. */
extern TableName remote_state_parse_name(const char *text);

#endif
