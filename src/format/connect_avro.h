/*
 * Kafka Connect's data as Confluent's AvroConverter writes it, without the five bytes that name the
 * schema, which the sender adds. A null stays null even where the schema has a default.
 */
#ifndef PGLSN_FORMAT_CONNECT_AVRO_H
#define PGLSN_FORMAT_CONNECT_AVRO_H

#include "lib/stringinfo.h"

#include "format/connect.h"

extern void connect_avro_value(StringInfo out, const ConnectSchema *schema,
							   const ConnectValue *value);

#endif
