-- Routes follow DDL on their tables.
-- The warning that no relay runs here depends on how the server is set up.
SET client_min_messages = error;
CREATE EXTENSION pglsn_kafka;
RESET client_min_messages;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only on

CREATE TABLE outbox (kind text, body text, owner int, spare int);
SELECT pglsn_kafka.add_route('outbox', 'shop.${kind}', 'body', 'owner',
                             header_columns => '{"kind": "kind"}');
PREPARE routes AS
SELECT source, topic, payload_column, key_column, header_columns
FROM pglsn_kafka.routes ORDER BY source::text;

ALTER TABLE outbox RENAME kind TO "Kind";
ALTER TABLE outbox RENAME body TO content;
EXECUTE routes;

ALTER TABLE outbox DROP content;
ALTER TABLE outbox DROP "Kind";
ALTER TABLE outbox DROP spare;

-- The next table of the same name gets the route too.
ALTER TABLE outbox RENAME TO outbox_old;
CREATE TABLE outbox (LIKE outbox_old);
EXECUTE routes;
DROP TABLE outbox_old, outbox;
EXECUTE routes;
CREATE TABLE outbox ("Kind" text, content text, owner int);
EXECUTE routes;

ALTER TABLE outbox SET UNLOGGED;

-- A route that was dropped on purpose does not come back.
SELECT pglsn_kafka.drop_route('outbox');
DROP TABLE outbox;
CREATE TABLE outbox ("Kind" text, content text, owner int);
EXECUTE routes;

-- DDL is followed again after a DROP EXTENSION that was rolled back.
SELECT pglsn_kafka.add_route('outbox', 'shop', 'content');
BEGIN;
DROP EXTENSION pglsn_kafka;
ALTER TABLE outbox RENAME owner TO author;
ROLLBACK;
ALTER TABLE outbox RENAME content TO body;
EXECUTE routes;

-- This statement locks the extension as DROP EXTENSION does. The DDL after it is still followed.
CREATE INDEX by_kind ON outbox ("Kind");
BEGIN;
ALTER INDEX by_kind DEPENDS ON EXTENSION pglsn_kafka;
ALTER TABLE outbox RENAME body TO payload;
COMMIT;
EXECUTE routes;

CREATE TABLE parts (day int, topic text, payload text) PARTITION BY LIST (day);
CREATE TABLE day1 AS SELECT 1 AS day, 't' AS topic, 'p' AS payload;
SELECT pglsn_kafka.add_route('parts');
ALTER TABLE parts ATTACH PARTITION day1 FOR VALUES IN (1);
ALTER TABLE parts DETACH PARTITION day1;

DROP TABLE outbox, parts, day1;
DROP EXTENSION pglsn_kafka;
