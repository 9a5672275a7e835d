/*
 * An event's id, which is its place in the WAL.
 */
#ifndef PGLSN_COMMON_EVENT_ID_H
#define PGLSN_COMMON_EVENT_ID_H

#include "common/bytes.h"

/*
 * Within one history of the WAL, ids rise in the order of the stream: by commit, and then by row.
 */
typedef struct EventId
{
	uint64_t commit_lsn;
	uint64_t row_lsn;
	uint32_t history;
	uint16_t index; /* among the rows that share row_lsn */
} EventId;

/*
 * This bit of commit_lsn is set for an event that has no place in the WAL, because it waited in a
 * table (store/queued_events.h). The other bits then number its batch, row_lsn is its place in that
 * batch, and `history` is 0.
 */
#define EVENT_ID_QUEUED (UINT64_C(1) << 63)

#define HEADER_ID "pglsn-id"
#define HEADER_ORIGINAL_ID "pglsn-original-id"

#define EVENT_ID_LENGTH 47
#define EVENT_ID_SIZE (EVENT_ID_LENGTH + 1)

extern int event_id_compare(const EventId *a, const EventId *b);
extern void event_id_format(const EventId *id, char *text);
extern bool event_id_parse(const char *text, EventId *id);

#endif
