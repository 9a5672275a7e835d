/*
 * An event that lacks a long value: how it is kept in the buffer, and how it gets its record.
 * rereads.h has the method.
 */
#ifndef PGLSN_RELAY_READ_UNREAD_EVENT_H
#define PGLSN_RELAY_READ_UNREAD_EVENT_H

#include "route/router.h"
#include "upstream/row_lookup.h"

/* These name columns, with commas between. */
#define HEADER_REREAD "pglsn-reread"
#define HEADER_UNAVAILABLE "pglsn-unavailable"

/*
 * What the unread events of one table or partition share. The table history frees a description at
 * the table's next change, which may come before they are read, so this has a copy.
 */
typedef struct UnreadTable
{
	MemoryContext context;
	int references;
	Captured *captured;
	Oid member;
	const char *topic;
	LookupColumn *columns;

	/* In pglsn_kafka.sources, as of the last unread_table_follow_capture() */
	int64 table_version;
	int64 member_version;
} UnreadTable;

typedef struct UnreadEvent
{
	UnreadTable *table;
	Provenance provenance;
	CapturedEvent event;
	Bytes *values; /* a copy of event.after, for the upstream to complete */
} UnreadEvent;

/*
 * A record that stands for the event in the buffer. It is never sent. It holds a reference to its
 * table, which unread_table_release() gives back.
 */
extern Record unread_event_pack(const Router *router, Captured *captured,
								const CapturedEvent *event, const Provenance *provenance);

/* These take that record's value. The result of the second points into it. */
extern UnreadTable *unread_event_table(Bytes packed);
extern UnreadEvent unread_event_unpack(Bytes packed);

extern void unread_table_release(UnreadTable *table);

/*
 * Sets wants_no_later for the columns that the table's present capture would not send to the
 * events' topic. Returns whether that changed any. Needs a transaction, and reads
 * pglsn_kafka.sources.
 */
extern bool unread_table_follow_capture(const Router *router, UnreadTable *table);

/* The event's real record, in the current memory context. `fault` may be NULL. */
extern Record unread_event_finish(const Router *router, const UnreadEvent *unread,
								  const char *fault);

#endif
