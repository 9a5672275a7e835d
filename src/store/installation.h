/*
 * The one row of pglsn_kafka.installation, which says whose slot the database has: its name, and
 * the cluster, database and timeline that it was made for. The row is replicated, restored and
 * cloned with the database, so a relay that finds another home in it knows that one of those has
 * happened. All of these need a transaction.
 */
#ifndef PGLSN_STORE_INSTALLATION_H
#define PGLSN_STORE_INSTALLATION_H

#include "access/xlogdefs.h"

#define INSTALLATION_SECRET_SIZE 32

typedef enum InstallationStatus
{
	INSTALLATION_NEW,	   /* no relay has seen it yet */
	INSTALLATION_RESTORED, /* created by a dump, whose rows must not be sent */
	INSTALLATION_ADOPTED,  /* its slot has someone else's backlog, still unread */
	INSTALLATION_ACTIVE,
	INSTALLATION_DROPPED /* by drop_slot() */
} InstallationStatus;

typedef struct Installation
{
	uint64 id;
	InstallationStatus status;
	bool promised; /* CREATE EXTENSION found a slot in place */
	uint64 system_identifier;
	Oid database;
	TimeLineID timeline;
	XLogRecPtr start_lsn;		  /* nothing that commits before this is sent */
	XLogRecPtr applied_start_lsn; /* the last pglsn_kafka.start_lsn that was obeyed */
	char slot[NAMEDATALEN];		  /* the one in use */
	char default_slot[NAMEDATALEN];
	char transactional_id[NAMEDATALEN]; /* the default one */
	bool take_over;						/* after reset_slot(), our position outranks Kafka's */

	/* Only the extension's scripts set these, and installation_write() leaves them as they are. */
	bool has_secret; /* see route/seal.h */
	uint8 secret[INSTALLATION_SECRET_SIZE];
	XLogRecPtr updated_lsn; /* where it got, or was made with, a schema later than 0.1.0 */
} Installation;

/* False if the extension is not in this database. Quick enough for each send(). */
extern bool installation_read(Installation *installation);

/* Bypasses logical decoding, so that no publication shows the row or forbids the change. */
extern void installation_write(const Installation *installation);

/* The message of DDL that went unnoticed and has not been accepted, or NULL; see ddl/drift.h. */
extern const char *installation_read_unnoticed(void);
extern void installation_write_unnoticed(const char *problem);

/* What relay/start/start_marks.c has noted of the last relay's settings, or NULL. */
extern const char *installation_read_settings(void);
extern void installation_write_settings(const char *json);

/*
 * Sets this cluster, database and timeline as the home. A new database also gets its default names.
 */
extern void installation_settle(Installation *installation);

/*
 * CREATE EXTENSION holds this lock until it ends, so a relay that gets it and finds no extension
 * knows that none is on its way.
 */
extern bool installation_lock(bool wait);

/* Whether a slot keeps what is written to the WAL now for the relay. */
extern bool installation_has_slot(const Installation *installation);

#endif
