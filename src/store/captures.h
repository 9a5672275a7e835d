/*
 * The rows of pglsn_kafka.captures, and what they add to a table's description. All of these need a
 * transaction.
 */
#ifndef PGLSN_STORE_CAPTURES_H
#define PGLSN_STORE_CAPTURES_H

#include "table/description.h"

/* The OIDs of the tables that have one. */
extern List *captures_list(void);

extern bool captures_has(Oid table);

/* The table itself or the nearest above it that has one, or InvalidOid. */
extern Oid captures_find_above(Oid table);

/* Another table that is recorded as captured to this topic, or InvalidOid. */
extern Oid captures_find_sharer(Oid table, const char *topic, const char *prefix);

/* Replaces the table's row, or with NULL removes it. */
extern void captures_store(Oid table, const Capture *capture);

/* Sets all that concerns capture but the filter, in a description that has its columns. */
extern void captures_describe(Description *table);

/* Works out the capture's key and fields again. */
extern void captures_complete(Description *table);

/* This database's pglsn_kafka.topic_prefix, or else its name. */
extern char *captures_topic_prefix(const char *setting);

extern bool captures_is_not_null(Oid table, const char *column);

#endif
