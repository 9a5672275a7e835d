-- Views as outboxes: which definitions can be relayed, and what DDL does to them.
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

PREPARE routes AS
SELECT source, topic, payload_column, key_column FROM pglsn_kafka.routes ORDER BY source::text;
CREATE TYPE stage AS ENUM ('open', 'paid');
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE orders (id int, stage stage, total positive, spare int);
CREATE VIEW paid AS
SELECT 'orders'::text AS topic, id AS key, total + 1 AS payload FROM orders WHERE stage = 'paid';

-- A column with a standard name needs no argument.
SELECT pglsn_kafka.add_route('paid');
EXECUTE routes;

-- The relay's copy of the definition needs no type of the user's, and follows renames.
PREPARE definition AS
SELECT description->'query'->>'text' FROM pglsn_kafka.sources WHERE relid = to_regclass('paid');
EXECUTE definition;
ALTER TABLE orders RENAME total TO amount;
ALTER TYPE stage RENAME VALUE 'paid' TO 'settled';
ALTER TABLE orders DROP spare;
EXECUTE definition;

-- Definitions that cannot be computed from one row alone
CREATE FUNCTION pg_temp.refusal_of_view(query text) RETURNS text LANGUAGE sql AS $$
SELECT pg_temp.refusal(format($f$CREATE VIEW v (payload) AS %s; SELECT pglsn_kafka.add_route('v', 't')$f$, query))
$$;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
SELECT pg_temp.refusal_of_view('SELECT 1');
SELECT pg_temp.refusal_of_view('SELECT a.id FROM orders a, orders b');
SELECT pg_temp.refusal_of_view('SELECT count(*) FROM orders');
SELECT pg_temp.refusal_of_view('SELECT DISTINCT id FROM orders');
SELECT pg_temp.refusal_of_view('SELECT (SELECT 1) FROM orders');
SELECT pg_temp.refusal_of_view('SELECT key FROM paid');
SELECT pg_temp.refusal_of_view('SELECT now() FROM orders');
SELECT pg_temp.refusal_of_view('SELECT twice(id) FROM orders');
SELECT pg_temp.refusal_of_view('SELECT xmin FROM orders');
SELECT pg_temp.refusal_of_view('SELECT id::positive FROM orders');
SELECT pg_temp.refusal_of_view($$SELECT id FROM orders WHERE stage > 'open'$$);

-- A relayed view cannot be given such a definition either.
SELECT pg_temp.refusal($$CREATE OR REPLACE VIEW paid AS
    SELECT 'orders'::text AS topic, id AS key, amount + 1 AS payload FROM orders LIMIT 1$$);

-- The route follows the view's columns, and passes to the next view of that name.
ALTER VIEW paid RENAME payload TO body;
EXECUTE routes;
BEGIN;
DROP VIEW paid;
SELECT pg_temp.refusal($$CREATE VIEW paid AS SELECT 't'::text AS topic, id AS key FROM orders$$);
CREATE VIEW paid AS SELECT 't'::text AS topic, id AS key, amount AS body FROM orders;
COMMIT;
EXECUTE routes;
DROP VIEW paid;
EXECUTE routes;
CREATE VIEW paid AS SELECT 't'::text AS topic, id AS key, amount AS body FROM orders;
EXECUTE routes;

-- A view stays with its table, and not with the table's name.
ALTER TABLE orders RENAME TO orders_old;
ALTER TABLE orders_old RENAME TO orders;

-- A route that was dropped on purpose does not come back.
SELECT pglsn_kafka.drop_route('paid');
DROP VIEW paid;
CREATE VIEW paid AS SELECT 't'::text AS topic, id AS key, amount AS payload FROM orders;
EXECUTE routes;

-- Whoever routes a view must be able to read its table, and not only the view.
CREATE ROLE regress_app;
GRANT EXECUTE ON FUNCTION pglsn_kafka.add_route TO regress_app;
GRANT SELECT ON paid TO regress_app;
SET ROLE regress_app;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.add_route('paid')$$);
RESET ROLE;
GRANT SELECT ON orders TO regress_app;
SET ROLE regress_app;
SELECT pglsn_kafka.add_route('paid');
RESET ROLE;
EXECUTE routes;

-- With its table, the view goes without a warning: there are no more rows to send.
DROP TABLE orders CASCADE;
EXECUTE routes;

DROP FUNCTION twice;
DROP TYPE stage, positive;
DROP OWNED BY regress_app;
DROP ROLE regress_app;
DROP EXTENSION pglsn_kafka;
