/*
 * A captured table's events as the records that Debezium's PostgreSQL connector would send.
 */
#ifndef PGLSN_ROUTE_DEBEZIUM_H
#define PGLSN_ROUTE_DEBEZIUM_H

#include "access/xlogdefs.h"

#include "route/captured.h"

typedef struct DebeziumFormat DebeziumFormat;

/* Where in the WAL an event comes from. With the row, this determines every byte of its record. */
typedef struct Provenance
{
	TimestampTz commit_time;
	TransactionId xid;
	XLogRecPtr commit_lsn;
	XLogRecPtr lsn;
	bool is_snapshot;
} Provenance;

/* The names are in the database's encoding. It lives in the current memory context. */
extern DebeziumFormat *debezium_create(const Captured *captured, const char *prefix,
									   const char *database);

/*
 * The record points into the format and the current memory context. An event that cannot be sent
 * gives a record with a fault, and as much else as could be made.
 */
extern void debezium_format(DebeziumFormat *format, const CapturedEvent *event,
							const Provenance *provenance, Record *record);

#endif
