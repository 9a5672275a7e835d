/*
 * The server whose WAL the relay reads: its own, or the remote one once remote_link_open() has
 * been called. Whatever must know that WAL asks here, and so need not know which it is.
 */
#ifndef PGLSN_UPSTREAM_UPSTREAM_H
#define PGLSN_UPSTREAM_UPSTREAM_H

#include "access/timeline.h"

#include "server/position_file.h"
#include "server/slot.h"
#include "source/decoder.h"

extern bool upstream_is_remote(void);
extern uint64 upstream_system_identifier(void);
extern Oid upstream_database(void);

/* Whether it is a remote server that has not restarted since a relay here last read it. */
extern bool upstream_is_one_wal(void);

/* A remote server's is up to a second old. */
extern XLogRecPtr upstream_wal_end(void);

/* Whether each standby in its synchronized_standby_slots has this WAL, or else it is not sent. */
extern bool upstream_standbys_have(XLogRecPtr lsn);

/* As in server/timelines.h. */
extern const TimeLineHistoryEntry *upstream_present_timeline(void);
extern const TimeLineHistoryEntry *upstream_timeline(TimeLineID timeline);
extern uint32 upstream_history_of(XLogRecPtr commit_lsn);

/* As in server/slot.h. A remote server is asked about the link's slot alone. */
extern bool upstream_inspect_slot(const char *name, SlotInfo *slot);

/* For each transaction that the stream brings. */
extern void upstream_note_begin(const Change *begin);

/* What the position file must keep: nothing, for WAL that can be read here. */
extern CommitFingerprint upstream_last_witness(void);

/* For a position that has moved to `lsn` without the stream, with what vouched for that, if any. */
extern void upstream_note_jump(XLogRecPtr lsn, CommitFingerprint witness);

/* What will show later that a WAL has this commit, and what this WAL shows of such a claim. */
extern CommitFingerprint upstream_witness_of(XLogRecPtr commit_lsn);
extern uint32 upstream_find_fingerprint(XLogRecPtr commit_lsn, CommitFingerprint claimed);

#endif
