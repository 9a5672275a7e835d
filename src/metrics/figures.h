/*
 * What the views and the metrics both show: a copy of each relay's status, with the figures that
 * are worked out at the time of reading, so that they go on growing while a relay is down.
 */
#ifndef PGLSN_METRICS_FIGURES_H
#define PGLSN_METRICS_FIGURES_H

#include "server/shared_lists.h"

#define FIGURE_UNKNOWN (-1)

typedef struct Figures
{
	const RelayStatus *status;
	XLogRecPtr confirmed_lsn;
	int64 lag_bytes;
	int64 lag_us;
	int64 retained_wal_bytes;
	int64 dead_letters_waiting;
	List *waiting; /* of WaitingTopic, by name */
} Figures;

/* How far a topic is behind, and why. */
typedef struct Waiting
{
	int64 events;
	int64 lag_us;
	const char *problem; /* in UTF-8, or NULL */
} Waiting;

/* A row of topic_stats. */
typedef struct TopicFigures
{
	const char *topic;
	const TopicStats *counters; /* NULL if those of OTHER_TOPICS include it */
	Waiting waiting;
} TopicFigures;

/* A list of Figures, ordered by database. Needs neither a database nor a transaction. */
extern List *figures_collect(void);

/* Those of this database, or NULL if it has no relay. */
extern Figures *figures_own(void);

/* A list of Figures, with only the names and the retained WAL, for databases not among `listed`. */
extern List *figures_unlisted(const List *listed);

/* For any topic. With NULL for the figures, the numbers are unknown. */
extern Waiting figures_waiting(const Figures *figures, const char *topic);

/*
 * A list of TopicFigures: the topics that have counters, those without that are behind, and then
 * OTHER_TOPICS if it has anything to show.
 */
extern List *figures_topics(const Figures *figures);

/* The bytes of WAL from a position to the end, or FIGURE_UNKNOWN if either is invalid. */
extern int64 figures_wal_between(XLogRecPtr lsn, XLogRecPtr end);

#endif
