-- add_route() and drop_route(): what they store and what they refuse.
-- The warning that no relay runs here depends on how the server is set up.
SET client_min_messages = error;
CREATE EXTENSION pglsn_kafka;
RESET client_min_messages;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only on

CREATE TABLE plain (topic text, payload json);
CREATE TABLE wide (
    "Region" text, shard int, body bytea, owner uuid, meta jsonb, part int2, at timestamptz);
CREATE VIEW plain_view AS TABLE plain LIMIT 1;

SELECT pglsn_kafka.add_route('plain');
SELECT pglsn_kafka.add_route('wide', 'orders.${Region}-${shard}', 'body', 'owner', 'meta',
                             '{"region": "Region"}', 'part', 'at');
SELECT * FROM pglsn_kafka.routes ORDER BY source::text;

-- Columns that are missing or of the wrong type
SELECT pglsn_kafka.drop_route('wide');
SELECT pglsn_kafka.add_route('wide');
SELECT pglsn_kafka.add_route('wide', 't');
SELECT pglsn_kafka.add_route('wide', 't', NULL);
SELECT pglsn_kafka.add_route('wide', 't', 'body', key_column => 'xmin');
SELECT pglsn_kafka.add_route('wide', 't', 'body', headers_column => 'shard');
SELECT pglsn_kafka.add_route('wide', 't', 'body', partition_column => 'owner');
SELECT pglsn_kafka.add_route('wide', 't', 'body', timestamp_column => 'Region');
SELECT pglsn_kafka.add_route('wide', 't', 'body', header_columns => '{"h": "absent"}');
SELECT pglsn_kafka.add_route('wide', 't', 'body', header_columns => '{"h": 1}');
SELECT pglsn_kafka.add_route('wide', 't', 'body', header_columns => '["shard"]');

-- Templates that could never give a topic
SELECT pglsn_kafka.add_route('wide', NULL, 'body');
SELECT pglsn_kafka.add_route('wide', '', 'body');
SELECT pglsn_kafka.add_route('wide', '..', 'body');
SELECT pglsn_kafka.add_route('wide', 'a b.${shard}', 'body');
SELECT pglsn_kafka.add_route('wide', '${shard', 'body');
SELECT pglsn_kafka.add_route('wide', '${}', 'body');
SELECT pglsn_kafka.add_route('wide', '${region}', 'body');

-- Sources that are no outbox
SELECT pglsn_kafka.add_route(NULL);
SELECT pglsn_kafka.add_route('plain_view');
SELECT pglsn_kafka.add_route('pglsn_kafka.dead_letters');
SELECT pglsn_kafka.drop_route('wide');

-- The table checks direct edits in the same way.
UPDATE pglsn_kafka.routes SET key_column = 'absent';
UPDATE pglsn_kafka.routes SET key_column = 'topic';
SELECT * FROM pglsn_kafka.routes;

DROP TABLE plain, wide CASCADE;
SELECT count(*) FROM pglsn_kafka.routes;
DROP EXTENSION pglsn_kafka;
