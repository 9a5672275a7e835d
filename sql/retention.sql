-- set_retention(): what it stores and refuses, and the DDL that stops it. No relay runs, so no row goes.
-- The warning that no relay runs here depends on how the server is set up.
SET client_min_messages = error;
CREATE EXTENSION pglsn_kafka;
RESET client_min_messages;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only on

-- psql shows an SQLSTATE only together with a line number of the source.
CREATE FUNCTION pg_temp.refusal(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    EXECUTE statement;
    RETURN 'NOT REFUSED';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN concat_ws(E'\n', SQLSTATE || ': ' || SQLERRM, 'HINT: ' || nullif(hint, ''));
END $$;

SET TimeZone = 'UTC';
SET IntervalStyle = postgres;
PREPARE retention AS
SELECT source, keep, time_column, state, split_part(reason, '. ', 1)
FROM pglsn_kafka.retention_stats ORDER BY source::text;
CREATE TABLE outbox (id int PRIMARY KEY, topic text, payload text, at timestamptz, day date);
INSERT INTO outbox VALUES (1, 't', 'old', '2001-01-01'), (2, 't', 'new', now()), (3, 't', 'none', NULL);

-- The table must be relayed. The call returns how many rows it has.
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '0')$$);
SELECT pglsn_kafka.add_route('outbox');
SELECT pglsn_kafka.set_retention('outbox', '0');
SELECT pglsn_kafka.set_retention('outbox', '7 days', 'day');
SELECT pglsn_kafka.set_retention('outbox', '7 days', 'at');
TABLE pglsn_kafka.retention;
EXECUTE retention;

-- Arguments
CREATE VIEW outbox_view AS SELECT id FROM outbox;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention(NULL, '0')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox_view', '0')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('pglsn_kafka.dead_letters', '0')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '1 day')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '1 day -1 hour', 'at')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '1001 years', 'at')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '1 day', 'At')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '1 day', 'id')$$);

-- The table checks direct edits in the same way. An inserted row, as from a dump, is stopped.
SELECT pg_temp.refusal($$UPDATE pglsn_kafka.retention SET time_column = 'payload'$$);
SELECT pg_temp.refusal($$UPDATE pglsn_kafka.retention SET source = 'outbox_view'$$);
UPDATE pglsn_kafka.retention SET keep = '1 day';
EXECUTE retention;
SELECT pglsn_kafka.set_retention('outbox', NULL);
EXECUTE retention;
INSERT INTO pglsn_kafka.retention VALUES ('outbox', '1 day', 'at');
EXECUTE retention;
DROP VIEW outbox_view;
TRUNCATE outbox;
SELECT pglsn_kafka.set_retention('outbox', '1 day', 'at');

-- Retention follows renames.
ALTER TABLE outbox RENAME at TO created_at;
ALTER TABLE outbox RENAME TO events;
EXECUTE retention;
ALTER TABLE events RENAME TO outbox;

-- It stops where a row's time, or its delivery, can no longer be told. Undoing the DDL is not enough.
BEGIN;
ALTER TABLE outbox DROP created_at;
ROLLBACK;
BEGIN;
ALTER TABLE outbox ALTER created_at TYPE timestamp;
ROLLBACK;
EXECUTE retention;
ALTER TABLE outbox SET UNLOGGED;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '0')$$);
ALTER TABLE outbox SET LOGGED;
EXECUTE retention;
SELECT pglsn_kafka.set_retention('outbox', '0');
EXECUTE retention;

-- An empty partition can join, and one with rows stops retention.
CREATE TABLE parts (n int, topic text, payload text) PARTITION BY LIST (n);
SELECT pglsn_kafka.add_route('parts');
SELECT pglsn_kafka.set_retention('parts', '0');
CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1);
EXECUTE retention;
CREATE TABLE part2 AS SELECT 2 AS n, 't' AS topic, 'p' AS payload;
ALTER TABLE parts ATTACH PARTITION part2 FOR VALUES IN (2);
EXECUTE retention;

-- A DELETE must take no undelivered event with it.
CREATE TABLE lines (id int REFERENCES outbox ON DELETE CASCADE, topic text, payload text);
SELECT pglsn_kafka.set_retention('outbox', '0');
SELECT pglsn_kafka.add_route('lines');
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '0')$$);
DROP TABLE lines;

-- A role needs EXECUTE on the function, and the rights of the table's owner.
CREATE ROLE regress_app;
GRANT ALL ON outbox TO regress_app;
SET ROLE regress_app;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', '0')$$);
SELECT pg_temp.refusal($$TABLE pglsn_kafka.retention_stats$$);
RESET ROLE;
GRANT EXECUTE ON FUNCTION pglsn_kafka.set_retention TO regress_app;
GRANT ALL ON pglsn_kafka.retention, pglsn_kafka.retention_state TO regress_app;
SET ROLE regress_app;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('outbox', NULL)$$);
SELECT pg_temp.refusal($$DELETE FROM pglsn_kafka.retention WHERE source = 'outbox'::regclass$$);
SELECT pg_temp.refusal($$TRUNCATE pglsn_kafka.retention$$);
SELECT pg_temp.refusal($$DELETE FROM pglsn_kafka.retention_state WHERE note IS NOT NULL$$);
RESET ROLE;
ALTER TABLE outbox OWNER TO regress_app;
ALTER TABLE parts OWNER TO regress_app;
SET ROLE regress_app;
SELECT pglsn_kafka.set_retention('outbox', '0');
SELECT pg_temp.refusal($$SELECT pglsn_kafka.set_retention('parts', '0')$$);
RESET ROLE;

-- Retention ends with its table.
DROP TABLE outbox, parts;
SELECT (SELECT count(*) FROM pglsn_kafka.retention), (SELECT count(*) FROM pglsn_kafka.retention_state);

DROP OWNED BY regress_app;
DROP ROLE regress_app;
DROP EXTENSION pglsn_kafka;
