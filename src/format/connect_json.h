/*
 * Kafka Connect's data as its converters write it.
 */
#ifndef PGLSN_FORMAT_CONNECT_JSON_H
#define PGLSN_FORMAT_CONNECT_JSON_H

#include "lib/stringinfo.h"

#include "format/connect.h"

/* As JsonConverter does, but a null stays null where the schema has a default. */
extern void connect_json_value(StringInfo out, const ConnectSchema *schema,
							   const ConnectValue *value);
extern void connect_json_schema(StringInfo out, const ConnectSchema *schema);

/* As SimpleHeaderConverter does, which is nearly JSON. */
extern void connect_json_header(StringInfo out, const ConnectSchema *schema,
								const ConnectValue *value);

#endif
