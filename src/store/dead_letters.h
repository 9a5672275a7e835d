/*
 * Takes letters out of pglsn_kafka.dead_letters for a retry, in the order of their ids and a batch
 * at a time. All of these need a transaction.
 */
#ifndef PGLSN_STORE_DEAD_LETTERS_H
#define PGLSN_STORE_DEAD_LETTERS_H

#include "utils/array.h"

#include "common/bytes.h"
#include "server/lists.h"

/* Text is in the database's encoding. What the row lacks is null. */
typedef struct DeadLetter
{
	const char *id;
	const char *source;
	const char *topic;
	Bytes key;
	Bytes payload;
	const char *headers; /* as JSON */
	Bytes raw_headers;
	int32 partition;	/* or RECORD_ANY_PARTITION */
	int64 timestamp_ms; /* or RECORD_COMMIT_TIME */
} DeadLetter;

/* The letters whose events the relay may yet read again: of these histories, and from an LSN on. */
typedef struct Unpassed
{
	const char *histories; /* an SQL array, or NULL for no letter at all */
	const char *lsn;	   /* as in an event id */
} Unpassed;

typedef struct LetterScan
{
	Unpassed unpassed; /* these are left in the table; the caller sets it */
	MemoryContext context;
	char *after; /* the id that the scan has come to */
	const char *last;
	const char **ids; /* those asked for that are still ahead, sorted; or NULL for all letters */
	int id_count;
} LetterScan;

/*
 * A scan of the letters with these ids, or with NULL of all. It ends at what is now the last
 * letter. False if the table is empty.
 */
extern bool dead_letters_begin(LetterScan *scan, ArrayType *ids);

/* How many of the scan's letters are unpassed. */
extern int64 dead_letters_count_unpassed(const LetterScan *scan);

/* Deletes and returns the next DeadLetters: up to 1,000, or about 16 MB. NIL at the end. */
extern List *dead_letters_take(LetterScan *scan);

#endif
