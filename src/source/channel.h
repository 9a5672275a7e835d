/*
 * The process that reads a slot for the relay: a decoder, or a walsender.
 *
 * Nothing here blocks. Each wait is on the process latch and calls the channel's `idle` function
 * about ten times a second, which may raise an error or exit. The other process's errors are raised
 * here. Channels still open at exit are closed then.
 */
#ifndef PGLSN_SOURCE_CHANNEL_H
#define PGLSN_SOURCE_CHANNEL_H

#include "server/row.h"

typedef struct Channel Channel;
typedef void (*ChannelIdle)(void);

typedef enum Received
{
	RECEIVED_NOTHING, /* wait for the latch, and for the channel's socket if it has one */
	RECEIVED_DATA,
	RECEIVED_KEEPALIVE
} Received;

typedef struct ChannelMethods
{
	/* With the channel's plugin. It waits for open transactions, calling this `idle` meanwhile. */
	void (*make_slot)(Channel *channel, const char *name, bool temporary, ChannelIdle idle);

	/* The options are the plugin's, as names and values in turn. The last value is a secret. */
	void (*start)(Channel *channel, const char *slot, XLogRecPtr start, const List *options);

	/* The data may be overwritten, and lasts until the next call. */
	Received (*receive)(Channel *channel, Bytes *data, XLogRecPtr *lsn);

	/* Frees the last data if it was huge. Returns whether the channel still keeps as much. */
	bool (*release)(Channel *channel);

	/* Lets the slot move to `lsn`, never back, and asks for a keepalive. */
	void (*confirm)(Channel *channel, XLogRecPtr lsn);
	void (*close)(Channel *channel);
} ChannelMethods;

struct Channel
{
	const ChannelMethods *methods;
	char plugin[NAMEDATALEN];
	bool is_walsender;
	bool is_remote;
	const struct RemoteEncoding *encoding; /* of its data, or NULL for this database's */
	int pid;							   /* of a walsender */
	uint64 news;	 /* grows whenever a walsender has sent something, if only a part */
	pgsocket socket; /* invalid for a decoder */

	/* Of the transaction being read, for errors to name. stream_next() sets it. */
	XLogRecPtr commit_lsn;
};

#endif
