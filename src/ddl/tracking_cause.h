/*
 * Why tables are followed; see ddl/tracking.h.
 */
#ifndef PGLSN_DDL_TRACKING_CAUSE_H
#define PGLSN_DDL_TRACKING_CAUSE_H

typedef enum TrackingCause
{
	TRACKING_DDL,
	TRACKING_DEFINITION, /* DDL that may give a view its definition or its name */
	TRACKING_COPY,		 /* CREATE TABLE AS */
	TRACKING_REPAIR,	 /* DDL that committed long ago, and was not followed then */
	TRACKING_ROUTE		 /* somebody has set or removed the tables' routes or captures */
} TrackingCause;

#endif
