/*
 * This cluster's timelines. After a failover or a restore, the same LSN can hold different records
 * on two servers, so an LSN means something only together with its timeline. Whatever keeps an LSN
 * for later, such as an event's id, must keep that too. For example:
 *
 *   1. The primary, on timeline 1, commits event A at LSN 500, and the relay sends it.
 *   2. A standby that had only reached 400 is promoted. Timeline 2 begins there.
 *   3. It commits event B at 500. B's id begins with another history name than A's, so a
 *      consumer does not take B for a repeat. An event at 300 keeps the id that it had.
 */
#ifndef PGLSN_SERVER_TIMELINES_H
#define PGLSN_SERVER_TIMELINES_H

#include "access/timeline.h"

/* A list of TimeLineHistoryEntry: the present timeline, and those that it came from. */
extern List *timelines_list(void);

/* NULL unless the timeline is in such a list. */
extern const TimeLineHistoryEntry *timelines_find(const List *timelines, TimeLineID timeline);

/*
 * The timeline in the name of the WAL file that has this position. The file in which a timeline
 * begins also holds the end of the timeline before.
 */
extern TimeLineID timelines_of_segment(XLogRecPtr lsn);

/*
 * The first part of an event's id: the CRC-32C of the system identifier and the timeline, and of
 * how often a remote server has gone back on one timeline, if it has.
 */
extern uint32 timelines_history_name(uint64 system_identifier, TimeLineID timeline, uint32 rewinds);
extern uint32 timelines_history_of_commit(XLogRecPtr commit_lsn);

/*
 * A checksum of the start of the commit record, which has its transaction and its time; 0 if the
 * WAL does not hold that place. It tells two commits apart that have the same LSN.
 */
extern uint32 timelines_fingerprint(XLogRecPtr commit_lsn);

/* Whether the standbys that a failover would rely on have the WAL up to here. */
extern bool timelines_is_replicated(XLogRecPtr lsn);

#endif
