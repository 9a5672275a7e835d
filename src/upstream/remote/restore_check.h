/*
 * Shows that a remote server which has restarted still has the WAL that the relay has read.
 *
 * Restoring a disk's snapshot brings back the slot too, on the same timeline. That slot is behind
 * the relay, just as after any crash, but the commits between the two are new ones, which the relay
 * would skip. So the relay reads that stretch again, and looks for the last commit that it had
 * seen. It can ask for no table, since a plugin shows the same transactions whichever tables are
 * asked for.
 *
 * Invariant: between the position file's last commit and its position, the stream had no other
 * commit. For example, the file has the position 0/90 and a last commit at 0/50. The server
 * restarts with the slot at 0/20:
 *
 *   the slot gives                         because           the relay
 *   that commit, and no other until 0/90   it crashed        goes on from 0/90
 *   no commit at 0/50, or another one      it was restored   is blocked
 *   that commit, and another at 0/70       it was restored   is blocked, or it would skip that one
 *
 * restore_check_holds() and restore_check_find() read the slot, which must be free, and leave it
 * where it is.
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
