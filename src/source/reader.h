/*
 * A reader parses one plugin's messages into changes. There is one for each of the three plugins,
 * and nothing after them knows which plugin a change came from.
 *
 * A reader does no I/O, and raises no error over its input, so it can be fuzzed. A remote server is
 * not trusted: whatever it sends, a reader stays inside the message, or says PARSED_NONSENSE.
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
	CHANGE_KEEPALIVE /* from the channel, not from a reader */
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

typedef enum Parsed
{
	PARSED_CHANGE,
	PARSED_ALL, /* feed it another message */
	PARSED_NONSENSE
} Parsed;

typedef struct PluginReader
{
	/* The state lives in the memory context that is current now. */
	void *(*create)(void);

	/* The reader may overwrite the data, which must last until it has parsed all of it. */
	void (*feed)(void *state, char *data, size_t length, XLogRecPtr lsn);
	Parsed (*next)(void *state, Change *change);

	/* Lets go of the last change early. NULL if each lies in a message of its own. */
	void (*release)(void *state);
} PluginReader;

extern const PluginReader wal2json_reader;
extern const PluginReader native_reader;
extern const PluginReader pgoutput_reader;

/* An empty shape in a memory context of its own, with room for its lineage and columns. */
extern RowShape *shape_create(MemoryContext parent, int depth, int column_count);
extern char *shape_copy_name(RowShape *shape, Bytes name);

#endif
