/*
 * A captured table's columns, from the catalog. It takes no lock on the table.
 */
#ifndef PGLSN_CATALOG_CAPTURE_FIELDS_H
#define PGLSN_CATALOG_CAPTURE_FIELDS_H

#include "table/description.h"

/* A list of CaptureField. */
extern List *capture_fields_describe(const Description *table);

/* The type of the column's values or items, with any domains taken off. */
extern Oid capture_fields_scalar_type(Oid table, const char *column);

#endif
