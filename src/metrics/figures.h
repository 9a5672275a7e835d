/*
 * What the views and the metrics both show: a copy of each relay's status, with the figures that
 * are worked out at the time of reading, so that they go on growing while a relay is down.
 */
#ifndef PGLSN_METRICS_FIGURES_H
#define PGLSN_METRICS_FIGURES_H

#include "server/shared.h"

#define FIGURE_UNKNOWN (-1)
#define OTHER_TOPICS "(other)" /* no Kafka topic can have this name */

typedef struct Figures
{
	const RelayStatus *status;
	XLogRecPtr confirmed_lsn;
	int64 lag_bytes;
	int64 lag_us;
	int64 retained_wal_bytes;
	int64 dead_letters_waiting;
} Figures;

/* A list of Figures, ordered by database. Needs neither a database nor a transaction. */
extern List *figures_collect(void);

/* A list of Figures, with only the names and the retained WAL, for databases not among `listed`. */
extern List *figures_unlisted(const List *listed);

/* A list of TopicStats, which ends with the overflow row once that has been used. */
extern List *figures_topics(const RelayStatus *status);

/* The bytes of WAL from a position to the end, or FIGURE_UNKNOWN if either is invalid. */
extern int64 figures_wal_between(XLogRecPtr lsn, XLogRecPtr end);

#endif
