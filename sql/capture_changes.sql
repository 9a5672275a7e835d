-- Captures follow DDL on their tables.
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

PREPARE captures AS
SELECT source, topic, columns, key_columns, filter FROM pglsn_kafka.captures ORDER BY source::text;
CREATE TYPE stage AS ENUM ('open', 'paid');
CREATE TABLE orders (id int PRIMARY KEY, total int, stage stage, note int, secret int);
ALTER TABLE orders REPLICA IDENTITY FULL;
SELECT pglsn_kafka.capture('orders', 'orders', columns => '{id,total,note}',
                           filter => $$stage = 'paid'$$, snapshot => false);

-- The lists and the filter follow their columns.
ALTER TABLE orders RENAME total TO amount;
ALTER TABLE orders RENAME stage TO status;
ALTER TABLE orders DROP note;
EXECUTE captures;

-- What the capture needs cannot go.
SELECT pg_temp.refusal($$ALTER TABLE orders DROP status$$);
SELECT pg_temp.refusal($$ALTER TABLE orders DROP CONSTRAINT orders_pkey$$);
SELECT pg_temp.refusal($$ALTER TABLE orders REPLICA IDENTITY NOTHING$$);
SELECT pg_temp.refusal($$ALTER TABLE orders SET UNLOGGED$$);
SELECT pg_temp.refusal($$ALTER TYPE stage RENAME VALUE 'paid' TO 'settled'$$);

-- Nor can a column that is left out come back as the key.
SELECT pg_temp.refusal($$ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (secret)$$);

-- A changed key is warned of. Changed values only leave a stale mark.
ALTER TABLE orders ALTER amount TYPE bigint;
ALTER TABLE orders ALTER amount TYPE numeric;
ALTER TABLE orders ALTER amount TYPE numeric USING amount * 100;
ALTER TABLE orders RENAME id TO number;
SELECT pglsn_kafka.capture('orders', 'orders', columns => '{*}', filter => 'true');
ALTER TABLE orders ADD empty int;
ALTER TABLE orders ADD filled int DEFAULT 1;

-- The capture stays with the table, and not with its name.
ALTER TABLE orders RENAME TO orders_old;
CREATE TABLE orders (LIKE orders_old INCLUDING ALL);
EXECUTE captures;
UPDATE pglsn_kafka.captures SET source = 'orders';
EXECUTE captures;
DROP TABLE orders_old;
DROP TABLE orders;
EXECUTE captures;

-- Partitions get their table's replica identity, and one that brings rows gets a snapshot.
CREATE TABLE parts (day int, id int, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
ALTER TABLE parts REPLICA IDENTITY FULL;
SELECT pglsn_kafka.capture('parts', 'parts', snapshot => false);
CREATE TABLE day1 PARTITION OF parts FOR VALUES IN (1);
CREATE TABLE day2 (LIKE parts);
INSERT INTO day2 VALUES (2, 1);
ALTER TABLE parts ATTACH PARTITION day2 FOR VALUES IN (2);
SELECT relname, relreplident FROM pg_class WHERE relname IN ('day1', 'day2') ORDER BY 1;
SELECT source, state, scope FROM pglsn_kafka.snapshots;
SELECT pg_temp.refusal($$SELECT pglsn_kafka.capture('day1')$$);
SELECT pg_temp.refusal($$SELECT pglsn_kafka.drop_capture('day1')$$);
ALTER TABLE parts DETACH PARTITION day2;
DROP TABLE day1;

DROP TABLE parts, day2;
DROP TYPE stage;
DROP EXTENSION pglsn_kafka;
