-- The arguments of send(), backfill() and retry_dead_letters().
-- The warning that no relay runs here depends on how the server is set up.
SET client_min_messages = error;
CREATE EXTENSION pglsn_kafka;
RESET client_min_messages;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only on

-- No relay runs here, which send() says once a transaction.
BEGIN;
SELECT pglsn_kafka.send('t', 'an untyped literal is text');
SELECT pglsn_kafka.send('t', '{}'::json, 'key');
SELECT pglsn_kafka.send('t', '{}'::jsonb, headers => '{"h": null}');
SELECT pglsn_kafka.send(repeat('t', 249), '\x00'::bytea);
SELECT pglsn_kafka.send('t', NULL, 'a tombstone');
ROLLBACK;

SELECT pglsn_kafka.send(NULL, 'p');
SELECT pglsn_kafka.send('', 'p');
SELECT pglsn_kafka.send('.', 'p');
SELECT pglsn_kafka.send('a b', 'p');
SELECT pglsn_kafka.send('t', 'p', headers => '[1]');
SELECT pglsn_kafka.send('t', 'p', headers => '"h"');
BEGIN READ ONLY;
SELECT pglsn_kafka.send('t', 'p');
ROLLBACK;

CREATE TABLE outbox (id int PRIMARY KEY, body text);
SELECT pglsn_kafka.backfill(NULL);
SELECT pglsn_kafka.backfill('outbox');
SELECT pglsn_kafka.add_route('outbox', 't', 'body');

-- Without a slot these would lose what they send.
SELECT pglsn_kafka.backfill('outbox');
INSERT INTO pglsn_kafka.dead_letters (event_id, source, topic, payload, error)
VALUES ('id', 'outbox', 't', 'p', 'test');
SELECT pglsn_kafka.retry_dead_letters();
SELECT event_id FROM pglsn_kafka.dead_letters;

DROP TABLE outbox;
DROP EXTENSION pglsn_kafka;
DELETE FROM pglsn_kafka.dead_letters;
DROP EXTENSION pglsn_kafka;
