/*
 * Warns whoever gives a table that is captured as Avro a schema that a registry will refuse by
 * default. The relay learns of that only with the table's next record, when the statement has long
 * committed and only a change in the registry helps.
 *
 * The registry compares a new schema with the last one that a record had, so steps that are each
 * harmless can add up to a refusal. Django adds a column in these two:
 *
 *   ALTER TABLE t ADD n int NOT NULL DEFAULT 0     earlier records are read with the default
 *   ALTER TABLE t ALTER n DROP DEFAULT             records that have n need none
 *
 * If no record is sent between the two, the registry sees a new field without a default. So a
 * change is also compared with the table as it was before the session's migration began.
 */
#ifndef PGLSN_DDL_SCHEMA_WARNING_H
#define PGLSN_DDL_SCHEMA_WARNING_H

#include "table/description.h"

/* For DDL, and for a change of the capture itself. Both descriptions have a capture. */
extern void schema_warning_of_change(const Description *old, const Description *current);

#endif
