/*
 * Why a captured table's topic can differ from the table, and what that takes to mend. Nothing here
 * does I/O. store/stale_marks.h keeps the marks.
 */
#ifndef PGLSN_TABLE_STALE_CAUSE_H
#define PGLSN_TABLE_STALE_CAUSE_H

/* A stored mark has its cause's name, so the order is free. The hardest to mend come last. */
typedef enum StaleCause
{
	/* Rows are missing or different. A snapshot mends that, and one starts by itself. */
	STALE_ROWS_UNSENT,
	STALE_VALUES_CHANGED,
	STALE_TYPE_CHANGED, /* likewise, by DDL that did not lock out the table's writers */
	STALE_TOPIC_DELETED,
	STALE_TOPIC_REMADE,

	/* Likewise, but a person must start it. */
	STALE_PLACEHOLDER,
	STALE_RECORDS_EXPIRED, /* it recurs, so accept_stale() holds for later times too */
	STALE_ROWS_DIFFER,	   /* verify() found missing or different rows */

	/* Deletes may be missing too, so a snapshot does not mend these. */
	STALE_DEAD_LETTER,
	STALE_GAP, /* a snapshot starts by itself all the same, for the rows */
	STALE_PROMOTED,
	STALE_TRUNCATED,
	STALE_PARTITION_LEFT,
	STALE_FILTER_NARROWED,
	STALE_SUPPRESSED,
	STALE_TOPIC_REUSED,
	STALE_LETTER_DELETED,
	STALE_SKIPPED,	  /* by skipped.operations, as they were */
	STALE_KEYS_EXTRA, /* the topic has keys that the table lacks, or may have */

	/* By skipped.operations, as they are. Only accept_stale() clears it, for later times too. */
	STALE_SKIPPING,

	/* A live row's earlier records have another key, so no delete may be sent for that. */
	STALE_KEY_RENAMED, /* only the name of the key's schema has changed */
	STALE_KEY_CHANGED,

	STALE_CAUSE_COUNT
} StaleCause;

/* A set of causes. */
typedef uint32 StaleCauses;

#define STALE_ONLY(cause) ((StaleCauses) 1 << (cause))
#define STALE_BEFORE(cause) (STALE_ONLY(cause) - 1)
#define STALE_ALL STALE_BEFORE(STALE_CAUSE_COUNT)

#define STALE_MENDED_BY_ROWS STALE_BEFORE(STALE_DEAD_LETTER)
#define STALE_STARTS_SNAPSHOT (STALE_BEFORE(STALE_PLACEHOLDER) | STALE_ONLY(STALE_GAP))
#define STALE_FORBIDS_DELETES (STALE_ONLY(STALE_KEY_RENAMED) | STALE_ONLY(STALE_KEY_CHANGED))

extern const char *stale_cause_name(StaleCause cause);

/* False if no cause has that name. */
extern bool stale_cause_parse(const char *name, StaleCause *cause);

/* What happened, as a clause such as "it was truncated", for a mark with no words of its own. */
extern const char *stale_cause_text(StaleCause cause);

#endif
