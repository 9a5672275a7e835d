/*
 * Who wrote a record of a captured table's topic. repair() may delete only this table's keys, and
 * verify() must not show anybody the keys of a topic by way of a capture that points there.
 *
 * A record has two signs. Its pglsn-id begins with a name for the history of its server's WAL. And
 * it names its table, in the envelope's `source` or as its schema, unless it is flat JSON.
 */
#ifndef PGLSN_VERIFY_AUTHORS_H
#define PGLSN_VERIFY_AUTHORS_H

#include "upstream/visit.h"
#include "verify/record_reader.h"

typedef enum Author
{
	AUTHOR_TABLE,		/* it names this table, and is from this server's relay or from Debezium */
	AUTHOR_UNNAMED,		/* it is from this server, and names no table */
	AUTHOR_FORMER_NAME, /* it is from this database, and no table has that name now */
	AUTHOR_MISSHAPEN,	/* as AUTHOR_UNNAMED, but it has a member that is no column of the table */
	AUTHOR_OTHER_TABLE,
	AUTHOR_OTHER_SERVER, /* or from this one before a pg_upgrade or a restore from a dump */
	AUTHOR_OTHER_PRODUCER
} Author;

typedef struct Authors Authors;

/* `own` is the value of any record that was made here of the table. */
extern Authors *authors_create(Visit *visit, const ReadValue *own);

/* `id` is the record's pglsn-id, or null. */
extern Author authors_judge(Authors *authors, const ReadValue *value, Bytes id);

#endif
