-- capture(), drop_capture(), snapshot() and cancel_snapshot(): what they store and refuse.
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

PREPARE captures AS SELECT * FROM pglsn_kafka.captures ORDER BY source::text;
PREPARE snapshots AS SELECT source, state, scope FROM pglsn_kafka.snapshots ORDER BY source::text, 3;
CREATE TABLE users (id int PRIMARY KEY, email text, password text, active boolean);

-- A capture starts a snapshot, unless it is told not to. Its key and filter must be in the replica
-- identity.
SELECT pglsn_kafka.capture('users');
EXECUTE captures;
EXECUTE snapshots;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', 't', key_columns => '{email}')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', filter => 'active')$$);
ALTER TABLE users REPLICA IDENTITY FULL;
SELECT pglsn_kafka.cancel_snapshot('users');
SELECT pglsn_kafka.cancel_snapshot('users');
SELECT pglsn_kafka.snapshot('users', 'id > 5');
EXECUTE snapshots;
SELECT pglsn_kafka.drop_capture('users');
EXECUTE captures;
EXECUTE snapshots;
SELECT pglsn_kafka.capture('users', 'people', ' JSON ', 'flat', snapshot => false,
                           options => '{"decimal.handling.mode": "string"}');
EXECUTE captures;
EXECUTE snapshots;

-- A second call resets the topic and the options, and says so.
SELECT pglsn_kafka.capture('users', columns => '{email}', filter => 'active');
EXECUTE captures;

-- What was left out stays out until a call names it, even after the capture has ended.
SELECT pglsn_kafka.drop_capture('users');
SELECT pg_temp.refusal($$INSERT INTO pglsn_kafka.captures (source) VALUES ('users')$$);
SELECT pglsn_kafka.capture('users');
EXECUTE captures;
SELECT pglsn_kafka.capture('users', columns => '{*}', filter => 'true');
EXECUTE captures;

-- Sources that cannot be captured
CREATE VIEW users_view AS TABLE users;
CREATE TEMPORARY TABLE scratch (id int PRIMARY KEY);
CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture(NULL)$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users_view')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('scratch')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('unlogged')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('pglsn_kafka.dead_letters')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.drop_capture('unlogged')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.snapshot('unlogged')$$);

-- Arguments
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', 'a b')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', format => 'xml')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', envelope => 'paper')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', options => '{"decimal.handling.mode": "exact"}')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', columns => '{}')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', columns => '{id,NULL}')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', columns => '{id,Email}')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', columns => '{id,id}')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', filter => 'absent')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', filter => 'active; SELECT')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', filter => 'id IN (SELECT 1)')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users', filter => 'random() < 0.5')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.snapshot('users', 'true LIMIT 1')$$);

-- The table checks direct edits in the same way.
SELECT pg_temp.refusal($$UPDATE pglsn_kafka.captures SET columns = '{absent}'$$);
SELECT pg_temp.refusal($$UPDATE pglsn_kafka.captures SET columns = '{}'$$);
EXECUTE captures;

-- Keys that two rows could share in Kafka
CREATE TABLE keyless (n int);
CREATE TABLE nullable (n int UNIQUE);
CREATE TABLE deferred (n int PRIMARY KEY DEFERRABLE);
CREATE TABLE spans (span interval PRIMARY KEY);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('keyless')$$);
ALTER TABLE keyless REPLICA IDENTITY FULL;
ALTER TABLE nullable REPLICA IDENTITY FULL;
ALTER TABLE deferred REPLICA IDENTITY FULL;
SELECT pglsn_kafka.capture('keyless', 'keyless');
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('nullable')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('deferred')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('spans')$$);
SELECT pglsn_kafka.capture('spans', 'keyless', options => '{"interval.handling.mode": "string"}');
TRUNCATE pglsn_kafka.captures;
EXECUTE snapshots;

-- A role needs EXECUTE on the function, and must be able to read every row of the table.
CREATE ROLE regress_app;
SET ROLE regress_app;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('keyless')$$);
SELECT pg_temp.refusal($$TABLE pglsn_kafka.captures$$);
RESET ROLE;
GRANT EXECUTE ON FUNCTION pglsn_kafka.capture, pglsn_kafka.drop_capture, pglsn_kafka.snapshot
TO regress_app;
SELECT pglsn_kafka.capture('users');
SET ROLE regress_app;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.snapshot('users')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.drop_capture('users')$$);
RESET ROLE;
GRANT SELECT ON users TO regress_app;
ALTER TABLE users ENABLE ROW LEVEL SECURITY;
SET ROLE regress_app;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('users')$$);
RESET ROLE;
ALTER TABLE users DISABLE ROW LEVEL SECURITY;
SET ROLE regress_app;
SELECT pglsn_kafka.drop_capture('users');
RESET ROLE;
EXECUTE captures;

DROP VIEW users_view;
DROP TABLE users, scratch, unlogged, keyless, nullable, deferred, spans;
DROP OWNED BY regress_app;
DROP ROLE regress_app;
DROP EXTENSION pglsn_kafka;
