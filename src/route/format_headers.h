/*
 * A record's format as headers, which is how it keeps that in a dead letter and in the WAL. They
 * never reach Kafka, and send() can give them too.
 */
#ifndef PGLSN_ROUTE_FORMAT_HEADERS_H
#define PGLSN_ROUTE_FORMAT_HEADERS_H

#include "lib/stringinfo.h"

#include "server/row.h"

#define HEADER_FORMAT "pglsn-format"
#define HEADER_SUBJECT "pglsn-subject"

/* The record's headers. If it has a format, HEADER_FORMAT and any HEADER_SUBJECT come first. */
extern Bytes format_headers_add(const Record *record);

/*
 * For a dead letter whose headers a person has replaced: adds the format and subject that `former`
 * had, unless the new headers name a format.
 */
extern void format_headers_keep(StringInfo headers, Bytes former);

/* Takes both out of a row's own headers, where a retry would mistake them for its format. */
extern Bytes format_headers_drop(Bytes headers);

/* The reverse of format_headers_add(). Invalid ones stay, and give the record a fault. */
extern void format_headers_take(Record *record);

#endif
