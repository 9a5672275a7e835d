\echo Use "ALTER EXTENSION pglsn_kafka UPDATE" to load this file. \quit

-- A relay runs this by itself, so it must not fail on a user's object or drop one. It alters no
-- function's result and removes no column, since a user's view may read them.

-- Users may have put functions in our schema, so it is kept off the path.
SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
BEGIN
    CREATE FUNCTION pglsn_kafka.prepare_update(altered text, added text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_prepare_update';
    CREATE FUNCTION pglsn_kafka.complete_update() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_complete_update';
EXCEPTION WHEN undefined_function THEN
    RAISE EXCEPTION 'the loaded pglsn_kafka library is older than this update'
        USING ERRCODE = 'object_not_in_prerequisite_state',
              HINT = 'Restart the server. Each relay then updates the extension in its database.';
END
$$;

-- This locks the relations that are changed below, and renames users' objects that have a name
-- which is added below. A migration that ran on the old schema holds a lock on sources, so it has
-- ended before the relay compares that table with the catalog.
SELECT pglsn_kafka.prepare_update(altered => '{sources, retention_state}', added => '{}');
DROP FUNCTION pglsn_kafka.prepare_update(text, text);

-- Where each term of retention began, and in which transaction; see src/catalog/retention.h. A term
-- from release 0.2.0 has neither, and so answers for the whole backlog.
ALTER TABLE pglsn_kafka.retention_state ADD since_lsn pg_lsn, ADD since_xid xid;

SELECT pglsn_kafka.complete_update();
DROP FUNCTION pglsn_kafka.complete_update();
