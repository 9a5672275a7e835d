/*
 * Compares a captured table with its topic, for verify() and repair(), while both keep changing.
 *
 *   1. Wait until Kafka has every change that has committed, and the table's snapshots are done.
 *   2. Note where the topic's partitions end. A record from there on is *recent*.
 *   3. Wait until every commit that is in the WAL is visible, and read the table as of one moment.
 *   4. Wait as in step 1 again.
 *   5. Read the topic's committed records, up to its present end. Step 3 has begun with that.
 *
 * INVARIANT. If a key has no recent record, then the topic's last record for it should show the
 * row that step 3 read. A record that is not recent was made before step 3, from a commit that was
 * in the WAL, so step 3 sees that commit. And a commit that step 3 sees is in Kafka after step 4.
 * A key that has a recent record was changed meanwhile, and is passed over.
 *
 *   table    k1 = 1, k2 = 1, k3 = 1; and k4 was deleted under suppress()
 *   verify   steps 1 and 2: the topic has k1 = 1, k2 = 1, k3 = 1, k4 = 1
 *   session  commits k1 = 2
 *   verify   step 3 reads k1 = 2, k2 = 1, k3 = 1
 *   session  commits k2 = 2
 *   verify   steps 4 and 5: k1 has a recent record, k2 has one or is equal, and k4 is extra
 *
 * The table is locked only in step 3. A migration that waited behind that lock in step 4 would
 * hold up the application, and the relay's own reading of the table with it.
 */
#ifndef PGLSN_VERIFY_COMPARISON_H
#define PGLSN_VERIFY_COMPARISON_H

#include "format/key_form.h"
#include "verify/differences.h"

typedef struct Comparison Comparison;

/* What the caller decides. It must outlast the comparison. */
typedef struct ComparisonRequest
{
	const char *function; /* such as "verify()" */
	Visit *visit;
	const Description *table;
	const char *topic;
	bool is_for_repair; /* the differences are listed more than once, and give their rows' keys */

	/* Whether the caller may learn what differs in a record of this author's. */
	bool may_see[AUTHOR_OTHER_PRODUCER + 1];

	/* Steps 1 and 4. Raises an error if it cannot. */
	void (*await_delivery)(const struct ComparisonRequest *request);
} ComparisonRequest;

/* Does all five steps. Needs the fixed settings, for rows and views. */
extern Comparison *comparison_run(const ComparisonRequest *request);
extern void comparison_end(Comparison *comparison);

/* As differences_list(), but raises an error at a difference that the caller may not see. */
extern void comparison_list(Comparison *comparison, void (*take)(const Difference *, void *),
							void *argument);

/* The most foreign among those of the topic's records that have no key. */
extern Author comparison_keyless_author(const Comparison *comparison);

/* After comparison_list(); see differences_have_strays(). */
extern bool comparison_has_strays(const Comparison *comparison);

extern const KeyForm *comparison_key_form(const Comparison *comparison);

/* For a repair: the key of a row that is missing or different, as texts. */
extern List *comparison_row_key(const Difference *difference);

/*
 * The image of an extra key. NULL unless the relay would send a delete for that image with the very
 * bytes of the key's record, and to its partition.
 */
extern Bytes *comparison_extra_key(Comparison *comparison, const Difference *difference);

#endif
