/*
 * What turns one output plugin's messages into changes. Decoders do no I/O and raise no errors
 * over their input, so they can be fuzzed.
 */
#ifndef PGLSN_SOURCE_READER_H
#define PGLSN_SOURCE_READER_H

#include "server/row.h"

typedef enum ChangeKind
{
	CHANGE_BEGIN,
	CHANGE_ROW,
	CHANGE_MESSAGE,
	CHANGE_COMMIT,
	CHANGE_KEEPALIVE /* from the channel, not from a decoder */
} ChangeKind;

/* Valid until the next change is asked for. */
typedef struct Change
{
	ChangeKind kind;

	/*
	 * BEGIN: the start of the commit record. ROW: the start of its record. MESSAGE: the last byte
	 * of its record, which no row can share. COMMIT: the end of the commit record. KEEPALIVE: how
	 * far the WAL has been read.
	 */
	XLogRecPtr lsn;
	TransactionId xid; /* BEGIN; invalid if it and the time are left to commit_record.h */
	TimestampTz commit_time;
	Row row;
	Bytes message;
} Change;

typedef enum Decoded
{
	DECODED_CHANGE,
	DECODED_ALL, /* feed it another message */
	DECODED_NONSENSE
} Decoded;

typedef struct Decoder
{
	/* The state lives in the memory context that is current now. */
	void *(*create)(void);

	/* The decoder may overwrite the data, which must last until it has decoded all of it. */
	void (*feed)(void *state, char *data, size_t length, XLogRecPtr lsn);
	Decoded (*next)(void *state, Change *change);

	/* Lets go of the last change early. NULL if each lies in a message of its own. */
	void (*release)(void *state);
} Decoder;

extern const Decoder wal2json_decoder;
extern const Decoder native_decoder;
extern const Decoder pgoutput_decoder;

/* An empty shape in a memory context of its own, with room for its lineage and columns. */
extern RowShape *shape_create(MemoryContext parent, int depth, int column_count);
extern char *shape_copy_name(RowShape *shape, Bytes name);

#endif
