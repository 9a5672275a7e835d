/*
 * repair(): turns a comparison's differences into jobs for the snapshot worker.
 *
 * A job has only keys. The worker looks each one up again (snapshot/retry.h), and the relay sends
 * the row as it is at the chunk's mark. So a repair never undoes a later change, and an extra key
 * that has got a row since the comparison is sent as that row.
 *
 * INVARIANT. A delete is queued only if it is shown to remove nothing but a row that this table
 * once had. If that cannot be shown for one extra key, the topic is not what we take it for, and no
 * delete is queued at all. Each extra key must
 *
 *   - have this table as the author of its record (verify/authors.h),
 *   - turn back into values of the key's columns which give its very bytes and partition, and
 *   - equal no row's key, unless that row has the same record key, as one does that fails the
 *     filter. In citext, the extra key "Bob" equals the row 'bob', and a sink would delete that.
 */
#ifndef PGLSN_VERIFY_REPAIR_H
#define PGLSN_VERIFY_REPAIR_H

#include "verify/comparison.h"

/*
 * Compares, queues the jobs in the caller's transaction, and returns the number of their keys. It
 * warns if it withholds deletes. `sharer` names another known writer of the topic, or is NULL.
 */
extern int64 repair_run(const ComparisonRequest *request, const char *sharer);

#endif
