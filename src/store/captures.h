/*
 * The rows of pglsn_kafka.captures, and what they add to a table's description. All of these need a
 * transaction.
 */
#ifndef PGLSN_STORE_CAPTURES_H
#define PGLSN_STORE_CAPTURES_H

#include "table/description.h"

/* The OIDs of the tables that have a capture of their own. */
extern List *captures_list(void);

extern bool captures_exist(void);
extern bool captures_has(Oid table);

/* The table if it has a capture, or else the nearest table above it that has; or InvalidOid. */
extern Oid captures_find_above(Oid table);

/* The OIDs of the tables that are recorded as captured to this topic. */
extern List *captures_list_on_topic(const char *topic, const char *prefix);

/* Another of those, or InvalidOid. */
extern Oid captures_find_sharer(Oid table, const char *topic, const char *prefix);

/* Replaces the table's row, or with NULL removes it. */
extern void captures_store(Oid table, const Capture *capture);

/*
 * Adds the capture and the replica identity to a description that has its columns. Not the compiled
 * filter.
 */
extern void captures_describe(Description *table);

/* Works out the capture's key and fields again. */
extern void captures_complete(Description *table);

/* This database's pglsn_kafka.topic_prefix, or else its name. */
extern char *captures_topic_prefix(const char *setting);

#endif
