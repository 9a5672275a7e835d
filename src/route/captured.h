/*
 * From a captured table's change to its events, which route/debezium.h then makes records of.
 *
 * Invariant: a consumer that keeps the last event of each key ends with the rows that pass the
 * capture's filter. So the events follow from whether the old and the new row pass, and not only
 * from the kind of change. With the filter `total > 0`:
 *
 *   INSERT (1, 5)            create 1
 *   UPDATE (1, 5) to (1, 6)  update 1
 *   UPDATE (1, 6) to (2, 6)  delete 1, tombstone 1, create 2
 *   UPDATE (2, 6) to (2, 0)  delete 2, tombstone 2
 *   DELETE (2, 0)            nothing
 *
 * A row here is an image: a value for each of the capture's fields, in their order. Values are
 * spelled as in a Row, except that a domain's is spelled as its base type's. A field that is not
 * sent, and is not in the key, the filter or the replica identity, is absent.
 */
#ifndef PGLSN_ROUTE_CAPTURED_H
#define PGLSN_ROUTE_CAPTURED_H

#include "table/description.h"
#include "route/evaluation.h"

/*
 * A dead letter of a captured row has this header:
 *
 *   {"table": OID, "columns": ["name", ...], "key": ["text", ...]}
 *
 * To send its record later could undo a newer one, so a retry reads the row again by that key.
 */
#define HEADER_CAPTURED_KEY "pglsn-captured-key"

/* Its value for a truncation, which would undo every newer record and so is never retried. */
#define CAPTURED_KEY_OF_TRUNCATION "{}"

typedef enum CapturedKind
{
	CAPTURED_CREATE,
	CAPTURED_UPDATE,
	CAPTURED_DELETE,
	CAPTURED_READ,
	CAPTURED_TRUNCATE,
	CAPTURED_TOMBSTONE
} CapturedKind;

typedef struct CapturedEvent
{
	CapturedKind kind;
	const Bytes *before;
	const Bytes *after;
	const Bytes *keyed;		/* whichever image has its key; NULL for a truncation */
	const Bytes *other_key; /* of a row whose key changed: the image with the other one */
	const char *fault;		/* why it cannot be sent, or NULL */
} CapturedEvent;

/* A changed key is a delete, its tombstone and a create. */
#define CAPTURED_MOST_EVENTS 3

typedef struct CapturedEvents
{
	int count;
	CapturedEvent events[CAPTURED_MOST_EVENTS];
	bool has_skipped; /* skipped.operations has left out a create, an update or a delete */
} CapturedEvents;

typedef struct CapturedChange
{
	RowAction action;
	Bytes *old; /* NULL if an update leaves the replica identity as it was */
	Bytes *new;
	const char *fault;
} CapturedChange;

/* Whether the row passes. An expression that fails gives the record a fault. */
typedef bool (*RunFilter)(Evaluation *evaluation, const Row *row, Record *record);

/* A capture, prepared for rows of one shape. */
typedef struct Captured
{
	const Description *table;
	const Capture *capture;
	const Description *member; /* or NULL; see captured_create() */
	int key_count;
	int *key;						  /* the positions of its fields */
	struct DebeziumFormat *format;	  /* made for its first record, in `context` */
	struct UnreadTable *unread_table; /* made for its first event that lacks a long value */
	MemoryContext context;

	/* Private */
	const RowShape *shape;
	int *places;	/* of each field in the shape */
	bool is_member; /* the rows are a partition's */
	bool has_full_identity;
	const char *problem;
	Bytes row_key_opening;
	RowShape image_shape;
	Evaluation *filter;
	RunFilter run_filter;
} Captured;

/*
 * `member` is the table or partition that has the rows. It and the shape are NULL for a snapshot's
 * rows, which are images already. The result lives in the current memory context.
 */
extern Captured *captured_create(const Description *table, const Description *member,
								 const RowShape *shape,
								 Evaluation *(*prepare_filter)(const Description *, Route *,
															   const RowShape *),
								 RunFilter run_filter);

/* How many event ids a change takes, whatever becomes of it. */
extern int captured_count_ids(RowAction action);

/* The results point into the row and the current memory context. */
extern void captured_read(const Captured *captured, const Row *row, CapturedChange *change);
extern void captured_events(const Captured *captured, const CapturedChange *change,
							CapturedEvents *events);

/* Whether a field that is sent has no value, as when an update has left it out of line. */
extern bool captured_image_lacks_values(const Captured *captured, const Bytes *image);

/* Whether that is so for the event's new row, and those values are to be read from the table. */
extern bool captured_lacks_values(const Captured *captured, const CapturedEvent *event);

/*
 * A row that a snapshot has read. If it is gone or fails the filter, it has no event. But for a
 * retry it is a delete in both cases, since the dead letter may have been that delete. An extra key
 * of a repair counts as a retry.
 */
typedef struct ReadRow
{
	Bytes *image;
	bool exists;
	bool is_retry;
	const char *fault;
} ReadRow;

extern void captured_events_of_read(const Captured *captured, const ReadRow *row,
									CapturedEvents *events);

/* The value of HEADER_CAPTURED_KEY. Null if the image does not have a whole key. */
extern Bytes captured_row_key(const Captured *captured, const Bytes *image);

#endif
