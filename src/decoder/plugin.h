/*
 * What the decoder worker needs of the native output plugin.
 */
#ifndef PGLSN_PLUGIN_H
#define PGLSN_PLUGIN_H

#include "replication/logical.h"

#include "decoder/relations.h"

/* What the plugin's options ask for. The context must be of a slot with this plugin. */
extern Relations *plugin_relations(LogicalDecodingContext *context);

#endif
