/*
 * The rules that a record from any source keeps.
 */
#ifndef PGLSN_ROUTE_RECORD_RULES_H
#define PGLSN_ROUTE_RECORD_RULES_H

#include "server/row.h"

#define RECORD_LATEST_TIMESTAMP_MS INT64CONST(253402300799999) /* the end of the year 9999 */

/* The first fault stands. */
extern void record_set_fault(Record *record, const char *fault);

/*
 * Gives it a fault unless it has a legal topic, partition and timestamp. A null value without a key
 * becomes the text null, unless it is to be binary, as a tombstone needs a key.
 */
extern void record_finish(Record *record);

#endif
