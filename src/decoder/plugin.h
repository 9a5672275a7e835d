/*
 * What the decoder worker needs of the native output plugin.
 */
#ifndef PGLSN_DECODER_PLUGIN_H
#define PGLSN_DECODER_PLUGIN_H

#include "replication/logical.h"

#include "decoder/frame_writer.h"
#include "decoder/relations.h"

/* What a BEGIN item says of its transaction. */
typedef struct CommitMark
{
	XLogRecPtr lsn; /* the start of the commit record */
	TimestampTz time;
	TransactionId xid;
} CommitMark;

/*
 * Has glibc keep freed memory. By default it gives each large value's memory back to the kernel,
 * and the next value faults it in again. Call it only in a process that does nothing but decode.
 */
extern void plugin_keep_freed_memory(void);

/* What the plugin's options ask for. The context must be of a slot with this plugin. */
extern Relations *plugin_relations(LogicalDecodingContext *context);

/* The plugin writes there and not to the context, and leaves it to the caller when to flush. */
extern void plugin_write_to(LogicalDecodingContext *context, FrameWriter *frames);

/*
 * The work of the plugin's callbacks, for decoder/short_replay.h. The change is an insert, an
 * update or a delete. What the options do not ask for is passed over.
 */
extern void plugin_begin(LogicalDecodingContext *context, CommitMark commit);
extern void plugin_put_change(LogicalDecodingContext *context, WantedRelation *table,
							  ReorderBufferChange *change);
extern void plugin_put_message(LogicalDecodingContext *context, XLogRecPtr lsn, const char *prefix,
							   Bytes content);
extern void plugin_put_commit(LogicalDecodingContext *context, XLogRecPtr end_lsn);

#endif
