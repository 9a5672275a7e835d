/*
 * Debezium's envelope around a row: its schema, and where its fields are.
 */
#ifndef PGLSN_ENVELOPE_H
#define PGLSN_ENVELOPE_H

#include "format/connect.h"

enum
{
	ENVELOPE_BEFORE,
	ENVELOPE_AFTER,
	ENVELOPE_SOURCE,
	ENVELOPE_TRANSACTION,
	ENVELOPE_OP,
	ENVELOPE_TS_MS,
	ENVELOPE_TS_US,
	ENVELOPE_TS_NS,
	ENVELOPE_FIELDS
};

enum
{
	SOURCE_VERSION,
	SOURCE_CONNECTOR,
	SOURCE_NAME,
	SOURCE_TS_MS,
	SOURCE_SNAPSHOT,
	SOURCE_DB,
	SOURCE_SEQUENCE,
	SOURCE_TS_US,
	SOURCE_TS_NS,
	SOURCE_SCHEMA,
	SOURCE_TABLE,
	SOURCE_TX_ID,
	SOURCE_LSN,
	SOURCE_XMIN,
	SOURCE_ORIGIN,
	SOURCE_ORIGIN_LSN,
	SOURCE_FIELDS
};

extern ConnectSchema *envelope_schema(const char *name, const ConnectSchema *row);

#endif
