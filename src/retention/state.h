/*
 * What retention of a table is doing, as the view, the metrics and check() all show it.
 */
#ifndef PGLSN_RETENTION_STATE_H
#define PGLSN_RETENTION_STATE_H

#include "retention/retention.h"
#include "server/shared.h"

typedef enum RetentionState
{
	RETENTION_RUNNING,
	RETENTION_RETRYING, /* the last pass met a problem */
	RETENTION_WAITING,	/* for the relay, or for a worker */
	RETENTION_STOPPED	/* until set_retention() */
} RetentionState;

extern const char *retention_state_name(RetentionState state);

/* From shared memory alone. */
extern RetentionState retention_state_of(const RelayStatus *relay, const RetentionStatus *status);

typedef struct RetentionReport
{
	const Retention *retention;
	RetentionState state;
	const char *reason; /* in the database's encoding; NULL while it is running */
	const char *hint;	/* NULL also if the reason has one */
	RetentionProgress progress;
} RetentionReport;

/* A list of RetentionReport for this database, also without a relay. Needs a transaction. */
extern List *retention_state_collect(void);

#endif
