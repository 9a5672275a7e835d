/*
 * Shows that a remote server which has restarted still has the WAL that the relay has read.
 *
 * A disk's snapshot brings back the slot too, on the same timeline. That slot is behind the relay,
 * just as after any crash, but the commits between the two are new ones. So the relay reads that
 * stretch again and looks for the last commit that it had seen. Which transactions a
 * plugin shows does not depend on the tables that are asked for.
 *
 * Both of these read the slot, which must be free, and leave it where it is.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_RESTORE_CHECK_H
#define PGLSN_UPSTREAM_REMOTE_RESTORE_CHECK_H

#include "upstream/remote/link.h"

extern CommitFingerprint restore_check_fingerprint_of(const Change *begin);

/*
 * Whether the file's last commit is there, and no other commit between that and the file's
 * position.
 */
extern bool restore_check_holds(RemoteLink *link, const PositionFile *file, XLogRecPtr confirmed);

/* The fingerprint of the commit at this place, or 0. */
extern uint32 restore_check_find(RemoteLink *link, XLogRecPtr commit_lsn);

#endif
