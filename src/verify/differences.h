/*
 * Takes a table's rows and its topic's records in any order, and then tells for each key whether
 * the two differ. It keeps some 100 bytes of each, and spills those beyond work_mem.
 *
 * Within a partition, a key's last record counts. Partitions have no order among them, so a key
 * that lies in several must end alike in all, or a consumer that reads the topic from its start may
 * end with either. One of them is the key's *home*: where the relay would send it now. After the
 * topic has grown from one partition to two:
 *
 *   table    partition 0   partition 1 (home)
 *   (7, a)   (7, a)                             no difference
 *   (7, b)   (7, a)                             different
 *   (7, b)   (7, a)        (7, b)               extra, and no delete can reach partition 0
 *            (7, a)        delete               likewise
 */
#ifndef PGLSN_VERIFY_DIFFERENCES_H
#define PGLSN_VERIFY_DIFFERENCES_H

#include "common/protocol.h"
#include "verify/authors.h"

typedef enum DifferenceKind
{
	DIFFERENCE_MISSING,
	DIFFERENCE_DIFFERENT,
	DIFFERENCE_EXTRA
} DifferenceKind;

typedef struct Difference
{
	DifferenceKind kind;
	Bytes key;	   /* as ReadKey.text */
	Bytes note;	   /* of its row; null if the table has none */
	Author author; /* the most foreign among those of the rows in the topic that differ */

	/* Of a missing or different row: sending it would leave a record that differs, away from home.
	 */
	bool leaves_record;

	/* Of an extra key: whether it is a single record that lies where its bytes belong, and those.
	 */
	bool is_at_home;
	uint64 spelling;
} Difference;

typedef struct Differences Differences;

/* It lives in the current memory context, and its files belong to the current resource owner. */
extern Differences *differences_create(bool is_read_again);
extern void differences_free(Differences *differences);

/* `value` is NULL for a row that cannot be made into a record. `note` is kept for the caller. */
extern void differences_add_row(Differences *differences, const ReadKey *key,
								const ReadValue *value, Bytes note);

/* A key that has a recent record is no difference. */
extern void differences_add_record(Differences *differences, const ReadKey *key,
								   const ReadValue *value, const FetchedRecord *record,
								   Author author);

/*
 * Calls `take` for each, in no particular order, in a memory context that is reset after the call.
 * Nothing can be added afterwards.
 */
extern void differences_list(Differences *differences, void (*take)(const Difference *, void *),
							 void *argument);

/*
 * After differences_list(): whether a record has another partition, or other key bytes, than the
 * relay would give it now. Even if it equals its row, the row's next change will not replace it.
 */
extern bool differences_have_strays(const Differences *differences);

#endif
