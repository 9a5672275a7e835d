/*
 * The Avro schema that Confluent's AvroConverter registers for one of Kafka Connect's. Its members
 * are in that converter's order, so that a registry finds the two equal and gives the same id.
 */
#ifndef PGLSN_FORMAT_CONNECT_AVRO_SCHEMA_H
#define PGLSN_FORMAT_CONNECT_AVRO_SCHEMA_H

#include "format/connect.h"

/* A name that Avro does not allow is changed as by Debezium's adjustment mode "avro". */
extern char *connect_avro_schema(const ConnectSchema *schema);

#endif
