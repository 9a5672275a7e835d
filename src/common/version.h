/*
 * The product's name and version.
 */
#ifndef PGLSN_COMMON_VERSION_H
#define PGLSN_COMMON_VERSION_H

#define EXTENSION_NAME "pglsn_kafka" /* and that of its schema, library and output plugin */
#define EXTENSION_VERSION "0.3.0"

#endif
