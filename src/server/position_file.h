/*
 * How far this server's relay has delivered, in $PGDATA/pglsn_kafka/<database oid>.
 *
 * The file is written before each confirmation, so a slot that stands beyond it was moved by
 * someone else. It also outlasts a restart, which a slot's own position may not. It is a file and
 * not a row because writing a row would give the relay more WAL to confirm, without end.
 *
 * Version 2 is for a remote server's slot, and has the last three members too.
 *
 * The Identity begins at byte 256, with a version and a checksum of its own, so the position is as
 * 0.1.0 and 0.2.0 wrote it. Their files have no Identity, which then reads as all zeros.
 *
 * Those two fill the first sector. An appendix may follow: its length 32, its bytes, and a
 * checksum of the position and those, so that it holds only until the position changes.
 */
#ifndef PGLSN_SERVER_POSITION_FILE_H
#define PGLSN_SERVER_POSITION_FILE_H

#include "nodes/pg_list.h"

#include "server/directory_id.h"
#include "server/row.h"

/* A commit by which to tell a remote server's WAL from another; see
 * upstream/remote/restore_check.h. */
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
	CommitFingerprint witness;
	XLogRecPtr
		stored_lsn; /* in this server's WAL: the dead letters that Kafka's position may need */

	Identity identity;
} PositionFile;

/* False if this cluster has no readable file for the database. */
extern bool position_file_read(Oid database, PositionFile *file);

/* Durable on return. */
extern void position_file_write(const PositionFile *file);

/* Of the directory that holds the files now, which is made if it is missing. */
extern DirectoryId position_file_directory(void);

/* Null unless there is one for this very position. */
extern Bytes position_file_read_appendix(const PositionFile *file);

/* Neither durable nor sure to succeed, so only for what may be lost. Null removes it. */
extern void position_file_write_appendix(const PositionFile *file, Bytes appendix);

extern void position_file_remove(Oid database);

/* The OIDs of the databases that have a file. */
extern List *position_file_databases(void);

#endif
