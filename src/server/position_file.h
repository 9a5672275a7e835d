/*
 * How far this server's relay has delivered, in $PGDATA/pglsn_kafka/<database oid>.
 *
 * A slot does not say who moved it, and its position may fall back after a crash. So the relay
 * writes each position to this file, durably, before it confirms that position to the slot. The
 * invariant: unless someone else has moved the slot, it is never beyond the file. For example:
 *
 *   1. The relay has delivered up to 500. It writes 500 here, and then confirms 500.
 *   2. The server crashes, and the slot is back at 300. The next relay skips to 500.
 *   3. While no relay runs, someone advances the slot to 900. The next relay finds it beyond
 *      the file, and blocks: the events between 500 and 900 were never sent.
 *
 * It is a file and not a row, because writing a row would give the relay more WAL to confirm,
 * without end. Its layout:
 *
 *   byte 0     the position and its checksum. Version 2, for a remote server's slot, adds the
 *              three members from `remote` on.
 *   byte 256   the Identity, with a version and a checksum of its own. The files of 0.1.0 and
 *              0.2.0 have none, which reads as all zeros.
 *   byte 512   an optional appendix: a 32-bit length, its bytes, and a checksum of those and of
 *              the position, so that it holds only until the position changes.
 */
#ifndef PGLSN_SERVER_POSITION_FILE_H
#define PGLSN_SERVER_POSITION_FILE_H

#include "server/directory_id.h"
#include "server/lists.h"
#include "server/row.h"

/* A commit that tells a remote server's WAL from another; see upstream/remote/restore_check.h. */
typedef struct CommitFingerprint
{
	XLogRecPtr lsn;
	uint32 fingerprint; /* 0 if the relay has passed over this place without reading it */
} CommitFingerprint;

/* What tells a server from a copy of it; see relay/start/copy_decision.h. */
typedef struct Identity
{
	DirectoryId directory; /* in which the file was written */
	uint64 lineage;		   /* random; a copy shares it with the original until reset_slot() */
	uint64 serial;		   /* the highest that this server may have written to Kafka */
	bool is_overtaken;	   /* Kafka was seen to have a higher one */
} Identity;

typedef struct PositionFile
{
	uint64 system_identifier;
	uint64 installation; /* of the extension; 0 while CREATE EXTENSION has yet to commit */
	Oid database;
	TimeLineID timeline;
	char slot[NAMEDATALEN];
	XLogRecPtr delivered; /* every transaction that commits before this is done with */
	EventId last_event;	  /* and so is every event up to this one */
	uint64 claims[2];	  /* exactly_once: the latest claim tried in Kafka, and the one before */

	uint64 remote; /* the RemoteState.incarnation that the LSNs belong to, or 0 */
	CommitFingerprint last_commit;

	/* In this server's WAL: the end of the dead letters that Kafka's position may count on. */
	XLogRecPtr stored_lsn;

	Identity identity;
} PositionFile;

/* False if this cluster has no readable file for the database. */
extern bool position_file_read(Oid database, PositionFile *file);

/* Durable on return. */
extern void position_file_write(const PositionFile *file);

/* Of the directory that holds the files now, which is made if it is missing. */
extern DirectoryId position_file_directory(void);

/* NULL_BYTES unless the file has an appendix that was written for this very position. */
extern Bytes position_file_read_appendix(const PositionFile *file);

/*
 * The write is not durable and may fail, so use it only for what may be lost. NULL_BYTES removes
 * the appendix.
 */
extern void position_file_write_appendix(const PositionFile *file, Bytes appendix);

extern void position_file_remove(Oid database);

/* The OIDs of the databases that have a file. */
extern List *position_file_databases(void);

#endif
