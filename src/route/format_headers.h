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

/* The record's headers, after those two if it has a format. */
extern Bytes format_headers_add(const Record *record);

/* Adds those of `former`, unless the headers name a format. To edit others must not drop it. */
extern void format_headers_keep(StringInfo headers, Bytes former);

/* Without those two. A row cannot have them, or a retry would take them for its format. */
extern Bytes format_headers_drop(Bytes headers);

/* The reverse of format_headers_add(). If they make no sense they stay, and the record gets a
 * fault. */
extern void format_headers_take(Record *record);

#endif
