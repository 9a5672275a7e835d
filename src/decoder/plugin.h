/*
 * What the decoder worker needs of the native output plugin.
 */
#ifndef PGLSN_DECODER_PLUGIN_H
#define PGLSN_DECODER_PLUGIN_H

#include "replication/logical.h"

#include "decoder/relations.h"

/*
 * Has glibc keep freed memory. By default it gives each large value's memory back to the kernel,
 * and the next value faults it in again. Call it only in a process that does nothing but decode.
 */
extern void plugin_keep_freed_memory(void);

/* What the plugin's options ask for. The context must be of a slot with this plugin. */
extern Relations *plugin_relations(LogicalDecodingContext *context);

#endif
