/*
 * Whether the extension's objects in this database are those of the loaded library.
 *
 * They are older between a restart on new files and ALTER EXTENSION UPDATE. This is the one place
 * that asks, and only the ways into the library call it:
 *
 *   the relay          updates the schema before it reads (relay/start/schema_update.h)
 *   event triggers     follow nothing; the update finds what changed (ddl/drift.h)
 *   SQL functions      name the statement that updates, except send(), check() and the views
 *
 * Invariant: all other code runs only on the current schema, and so may take each of the
 * extension's tables and columns for granted.
 *
 * For example, a server restarts on new files while its relay is paused, so nothing updates the
 * schema. A migration renames an outbox, and the event triggers let it pass. backfill() fails, and
 * names the statement that updates. Once the relay is enabled it runs that statement, which records
 * the new name.
 *
 * These functions need a transaction.
 */
#ifndef PGLSN_STORE_SCHEMA_VERSION_H
#define PGLSN_STORE_SCHEMA_VERSION_H

#define SCHEMA_UPDATE_STATEMENT "ALTER EXTENSION pglsn_kafka UPDATE"

/* The version in pg_extension, or NULL if the extension is not in this database. */
extern const char *schema_version_installed(void);

/* False also if the extension is not in this database, or while one of its own scripts runs. */
extern bool schema_version_is_current(void);

/*
 * The same answer, which then holds until the transaction ends: this takes a lock that the update
 * needs. So the update waits for a migration that was not followed, and its comparison with the
 * catalog sees that migration. It can be true in the middle of a statement that drops the
 * extension, when some of its tables are gone.
 */
extern bool schema_version_hold(void);

/* For an update script: has every backend ask pg_extension again. */
extern void schema_version_announce(void);

/* Raises an error that names the statement, unless the schema is current. */
extern void schema_version_require(void);

#endif
