/*
 * A captured table's state in words, for capture_stats and check(). These need a transaction.
 */
#ifndef PGLSN_CHECK_CAPTURE_REPORT_H
#define PGLSN_CHECK_CAPTURE_REPORT_H

#include "metrics/figures.h"
#include "store/capture_state.h"

/* Text is in the database's encoding, and NULL where there is nothing to say. */
typedef struct CaptureReport
{
	const CaptureState *state;
	Waiting waiting;
	const char *difference; /* clauses that say why the topic may differ from the table */
	const char *fix;		/* sentences that say what mends that, or is mending it */
	const char *obstacle;	/* a clause that says why its snapshot does not advance */
	const char *reason;		/* all of that as sentences, with any trouble of the topic or relay */
} CaptureReport;

/* A list of CaptureReport, one for each captured table. */
extern List *capture_report_collect(void);

#endif
