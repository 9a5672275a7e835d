/*
 * A captured table's columns, from the catalog. It takes no lock on the table.
 */
#ifndef PGLSN_CATALOG_CAPTURE_FIELDS_H
#define PGLSN_CATALOG_CAPTURE_FIELDS_H

#include "catalog/pg_attribute.h"

#include "table/description.h"

/* A list of CaptureField. */
extern List *capture_fields_describe(const Description *table);

/*
 * Whether it has a default other than NULL. The server stores DEFAULT NULL, which some migration
 * tools always write, if the type has a modifier such as varchar(255).
 */
extern bool capture_fields_has_default(const FormData_pg_attribute *column);

/* The type of the column's values or items, with any domains taken off. */
extern Oid capture_fields_scalar_type(Oid table, const char *column);

#endif
