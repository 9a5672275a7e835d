\echo Use "ALTER EXTENSION pglsn_kafka UPDATE" to load this file. \quit

-- Another role may have been allowed to create functions in our schema, so it is kept off the path.
SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
BEGIN
    CREATE FUNCTION pglsn_kafka.begin_update() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_begin_update';
    CREATE FUNCTION pglsn_kafka.finish_update() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_finish_update';
EXCEPTION WHEN undefined_function THEN
    RAISE EXCEPTION 'the loaded pglsn_kafka library is older than this update'
        USING ERRCODE = 'object_not_in_prerequisite_state',
              HINT = 'Restart the server, then run ALTER EXTENSION pglsn_kafka UPDATE again.';
END
$$;

-- This locks each relation that is changed below. Rows are written only by finish_update(), since
-- a statement here would fire other roles' triggers.
SELECT pglsn_kafka.begin_update();
DROP FUNCTION pglsn_kafka.begin_update();

---- Retention; see src/catalog/retention.h

CREATE TABLE pglsn_kafka.retention (
    source      regclass PRIMARY KEY,
    keep        interval NOT NULL,
    time_column name
);
-- The drop of a table that could never be an outbox is not followed.
SELECT pg_extension_config_dump('pglsn_kafka.retention',
                                'WHERE source IN (SELECT oid FROM pg_catalog.pg_class)');

-- It describes this cluster's WAL, so it is not dumped.
CREATE TABLE pglsn_kafka.retention_state (
    source oid NOT NULL,
    term   bigint NOT NULL,
    note   text
);

CREATE FUNCTION pglsn_kafka.set_retention(
    source regclass, keep interval, time_column name DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_set_retention';

CREATE FUNCTION pglsn_kafka.on_retention_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_on_retention_change';

CREATE TRIGGER retention_change AFTER INSERT OR UPDATE OR DELETE ON pglsn_kafka.retention
FOR EACH ROW EXECUTE FUNCTION pglsn_kafka.on_retention_change();
ALTER TABLE pglsn_kafka.retention ENABLE ALWAYS TRIGGER retention_change;

CREATE FUNCTION pglsn_kafka.read_retention_stats(
    OUT source regclass, OUT keep interval, OUT time_column name, OUT state text, OUT reason text,
    OUT rows_deleted bigint, OUT partitions_dropped bigint, OUT last_pass_at timestamptz,
    OUT caught_up_to timestamptz)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_retention_stats';

CREATE VIEW pglsn_kafka.retention_stats AS SELECT * FROM pglsn_kafka.read_retention_stats();

---- Captured tables; see src/catalog/capture.h

CREATE TABLE pglsn_kafka.captures (
    source      regclass PRIMARY KEY,
    topic       text, -- null for <topic_prefix>.<schema>.<table>
    format      text NOT NULL DEFAULT 'json',
    envelope    text NOT NULL DEFAULT 'debezium',
    columns     name[],
    key_columns name[],
    filter      text,
    options     jsonb
);
SELECT pg_extension_config_dump('pglsn_kafka.captures', '');

CREATE FUNCTION pglsn_kafka.capture(
    source regclass, topic text DEFAULT NULL, format text DEFAULT 'json',
    envelope text DEFAULT 'debezium', columns name[] DEFAULT NULL, key_columns name[] DEFAULT NULL,
    filter text DEFAULT NULL, snapshot boolean DEFAULT true, options jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_capture';

CREATE FUNCTION pglsn_kafka.drop_capture(source regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_drop_capture';

CREATE FUNCTION pglsn_kafka.on_capture_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_on_capture_change';

CREATE TRIGGER capture_change AFTER INSERT OR UPDATE OR DELETE ON pglsn_kafka.captures
FOR EACH ROW EXECUTE FUNCTION pglsn_kafka.on_capture_change();
CREATE TRIGGER capture_truncate AFTER TRUNCATE ON pglsn_kafka.captures
EXECUTE FUNCTION pglsn_kafka.on_capture_change();
ALTER TABLE pglsn_kafka.captures
    ENABLE ALWAYS TRIGGER capture_change, ENABLE ALWAYS TRIGGER capture_truncate;

---- Snapshots; see src/catalog/snapshot_jobs.h. They go with this cluster's WAL, and are not dumped.

CREATE TABLE pglsn_kafka.snapshot_jobs (
    id             bigint PRIMARY KEY DEFAULT nextval('pglsn_kafka.source_versions'),
    source         oid NOT NULL,
    part           oid NOT NULL,
    condition      text,
    role           oid,
    settings       jsonb,
    keys           text,
    last_chunk     bigint, -- that is counted in rows_sent
    rows_sent      bigint NOT NULL DEFAULT 0,
    rows_estimated bigint NOT NULL,
    started_at     timestamptz,
    finished_at    timestamptz,
    error          text,
    failed_at      timestamptz
);

CREATE TABLE pglsn_kafka.snapshot_chunks (
    xid       bigint PRIMARY KEY,
    job       bigint NOT NULL,
    position  text,
    rows      bigint NOT NULL,
    rows_sent bigint, -- the job's, as of this chunk
    lsn       pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn(),
    read_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON pglsn_kafka.snapshot_chunks (job, xid);

CREATE VIEW pglsn_kafka.snapshots AS
SELECT source::regclass,
       CASE WHEN finished_at IS NOT NULL AND xid IS NOT NULL THEN 'done'
            WHEN started_at IS NULL OR error IS NOT NULL THEN 'waiting'
            ELSE 'running' END AS state,
       j.rows_sent, rows_estimated, started_at,
       CASE WHEN xid IS NOT NULL THEN finished_at END AS finished_at,
       CASE WHEN keys IS NOT NULL THEN 'retried dead letters'
            WHEN part <> source THEN concat_ws(': ', 'partition ' || part::regclass, condition)
            ELSE condition END AS scope,
       error
FROM pglsn_kafka.snapshot_jobs j LEFT JOIN pglsn_kafka.snapshot_chunks ON xid = last_chunk
ORDER BY id;

CREATE FUNCTION pglsn_kafka.snapshot(source regclass, condition text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_snapshot';

CREATE FUNCTION pglsn_kafka.cancel_snapshot(source regclass) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_cancel_snapshot';

---- A remote server; see src/catalog/remote_state.h

CREATE TABLE pglsn_kafka.remote_routes (
    source           text PRIMARY KEY,
    topic            text NOT NULL DEFAULT '${topic}',
    payload_column   name NOT NULL DEFAULT 'payload',
    key_column       name,
    headers_column   name,
    header_columns   jsonb,
    partition_column name,
    timestamp_column name,
    format           text,
    subject          text
);
SELECT pg_extension_config_dump('pglsn_kafka.remote_routes', '');

CREATE FUNCTION pglsn_kafka.add_remote_route(
    source text, topic text DEFAULT '${topic}', payload_column name DEFAULT 'payload',
    key_column name DEFAULT NULL, headers_column name DEFAULT NULL,
    header_columns jsonb DEFAULT NULL, partition_column name DEFAULT NULL,
    timestamp_column name DEFAULT NULL, format text DEFAULT NULL, subject text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_add_remote_route';

CREATE FUNCTION pglsn_kafka.drop_remote_route(source text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_drop_remote_route';

CREATE FUNCTION pglsn_kafka.on_remote_route_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_on_remote_route_change';

CREATE TRIGGER route_change AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE
ON pglsn_kafka.remote_routes EXECUTE FUNCTION pglsn_kafka.on_remote_route_change();
ALTER TABLE pglsn_kafka.remote_routes ENABLE ALWAYS TRIGGER route_change;

-- It checks for the privilege on backfill(regclass, text).
CREATE FUNCTION pglsn_kafka.backfill(source text, condition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_backfill_by_name';

-- It goes with this host's position file, and is not dumped.
CREATE TABLE pglsn_kafka.remote_state (
    format            integer PRIMARY KEY,
    incarnation       bigint NOT NULL,
    system_identifier bigint NOT NULL,
    database          oid NOT NULL,
    timeline          bigint NOT NULL,
    timeline_begin    pg_lsn NOT NULL,
    server_start      bigint NOT NULL,
    rewinds           bigint NOT NULL,
    went_back         text,
    missed            text,
    names             text,
    publication       name,
    publication_oid   oid NOT NULL,
    tables            jsonb NOT NULL,
    left_out          text
);

-- See src/catalog/queued_events.h. A retried dead letter is nowhere else, so it is dumped.
CREATE TABLE pglsn_kafka.queued_events (
    batch   bigint,
    place   bigint,
    message text NOT NULL,
    PRIMARY KEY (batch, place)
);
ALTER TABLE pglsn_kafka.queued_events ALTER message SET STORAGE EXTERNAL;
SELECT pg_extension_config_dump('pglsn_kafka.queued_events', '');

---- Who may change our tables; see src/api/guard.c

CREATE FUNCTION pglsn_kafka.guard() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_guard';

DO $$
DECLARE
    own text;
BEGIN
    FOREACH own IN ARRAY '{sources, source_history, routes, vacant_routes, dead_letters,
                           installation, retention, retention_state, captures, snapshot_jobs,
                           snapshot_chunks, remote_routes, remote_state, queued_events}'::text[]
    LOOP
        EXECUTE format(
            'CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON pglsn_kafka.%1$I '
            'FOR EACH ROW EXECUTE FUNCTION pglsn_kafka.guard();'
            'CREATE TRIGGER guard_truncate BEFORE TRUNCATE ON pglsn_kafka.%1$I '
            'EXECUTE FUNCTION pglsn_kafka.guard();'
            'ALTER TABLE pglsn_kafka.%1$I '
            'ENABLE ALWAYS TRIGGER guard, ENABLE ALWAYS TRIGGER guard_truncate', own);
    END LOOP;
END
$$;

DROP INDEX pglsn_kafka.sources_expr_idx;

---- The seal on send()'s messages; see src/route/seal.h

-- installation.secret seals only the messages before this place. Adding the column waits for the
-- transactions that have used it, and the default is computed after that.
ALTER TABLE pglsn_kafka.installation
    ADD updated_lsn pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn();
ALTER TABLE pglsn_kafka.installation ALTER updated_lsn DROP DEFAULT;

-- The library of 0.1.0 must not write messages, which nobody would deliver. It lacks these symbols.
CREATE OR REPLACE FUNCTION pglsn_kafka.send(
    topic text, payload text, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send_v2';

CREATE OR REPLACE FUNCTION pglsn_kafka.send(
    topic text, payload json, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send_v2';

CREATE OR REPLACE FUNCTION pglsn_kafka.send(
    topic text, payload jsonb, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send_jsonb_v2';

CREATE OR REPLACE FUNCTION pglsn_kafka.send(
    topic text, payload bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send_bytea_v2';

CREATE OR REPLACE FUNCTION pglsn_kafka.backfill(source regclass, condition text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_backfill_v2';

CREATE OR REPLACE FUNCTION pglsn_kafka.retry_dead_letters(event_ids text[] DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_retry_dead_letters_v2';

---- Monitoring

-- A user's view may read it, and a dump of that view must restore into any installation.
ALTER FUNCTION pglsn_kafka.read_stats() RENAME TO read_stats_0_1_0;

CREATE FUNCTION pglsn_kafka.read_stats(
    OUT database text, OUT pid integer, OUT state text, OUT slot text, OUT decoder text,
    OUT received_lsn pg_lsn, OUT confirmed_lsn pg_lsn, OUT lag_bytes bigint, OUT lag interval,
    OUT retained_wal_bytes bigint, OUT events_received bigint, OUT events_delivered bigint,
    OUT bytes_delivered bigint, OUT events_in_flight bigint, OUT buffer_bytes bigint,
    OUT dead_letters bigint, OUT errors bigint, OUT heartbeats bigint, OUT restarts bigint,
    OUT last_delivery_at timestamptz, OUT blocked_event_id text, OUT last_error text,
    OUT last_error_at timestamptz, OUT stats_reset timestamptz, OUT dead_letters_waiting bigint)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_stats';

CREATE OR REPLACE VIEW pglsn_kafka.stats AS SELECT * FROM pglsn_kafka.read_stats();

---- Delivery

-- Compressing a huge payload would take the relay nearly its size again.
ALTER TABLE pglsn_kafka.dead_letters ALTER payload SET STORAGE EXTERNAL;

CREATE FUNCTION pglsn_kafka.skip_topic(topic text) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_skip_topic';

CREATE FUNCTION pglsn_kafka.switch_decoder(decoder text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_switch_decoder';

---- Outboxes

-- Null is raw, and the subject <topic>-value.
ALTER TABLE pglsn_kafka.routes ADD format text, ADD subject text;

CREATE FUNCTION pglsn_kafka.set_format(source regclass, format text, subject text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_set_format';

CREATE FUNCTION pglsn_kafka.suppress() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_suppress';

CREATE FUNCTION pglsn_kafka.jackson_json(json) RETURNS json
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'pglsn_kafka_jackson_json';

---- Privileges. ALTER DEFAULT PRIVILEGES may have granted the schema and the new objects to anyone.

DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT 'PUBLIC'
        UNION
        SELECT a.grantee::regrole::text
        FROM (SELECT defaclacl FROM pg_default_acl
              UNION ALL
              SELECT nspacl FROM pg_namespace WHERE nspname = 'pglsn_kafka') AS d (acl),
             aclexplode(d.acl) a JOIN pg_roles r ON r.oid = a.grantee
        WHERE NOT r.rolsuper
    LOOP
        EXECUTE format('REVOKE CREATE ON SCHEMA pglsn_kafka FROM %s CASCADE', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.guard(), pglsn_kafka.read_stats(), '
                       'pglsn_kafka.skip_topic(text), pglsn_kafka.switch_decoder(text), '
                       'pglsn_kafka.suppress(), pglsn_kafka.jackson_json(json), '
                       'pglsn_kafka.set_format(regclass, text, text) FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.set_retention(regclass, interval, name), '
                       'pglsn_kafka.on_retention_change(), pglsn_kafka.read_retention_stats() '
                       'FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON pglsn_kafka.retention, pglsn_kafka.retention_state, '
                       'pglsn_kafka.retention_stats, pglsn_kafka.captures, pglsn_kafka.snapshots, '
                       'pglsn_kafka.snapshot_jobs, pglsn_kafka.snapshot_chunks FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.capture(regclass, text, text, text, '
                       'name[], name[], text, boolean, jsonb), pglsn_kafka.drop_capture(regclass), '
                       'pglsn_kafka.snapshot(regclass, text), pglsn_kafka.cancel_snapshot(regclass), '
                       'pglsn_kafka.on_capture_change() FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON pglsn_kafka.remote_routes, pglsn_kafka.remote_state, '
                       'pglsn_kafka.queued_events FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.add_remote_route, '
                       'pglsn_kafka.drop_remote_route, pglsn_kafka.on_remote_route_change, '
                       'pglsn_kafka.backfill(text, text) FROM %s', grantee);
    END LOOP;
END
$$;

GRANT EXECUTE ON FUNCTION pglsn_kafka.read_stats(), pglsn_kafka.read_retention_stats(),
                          pglsn_kafka.jackson_json(json), pglsn_kafka.backfill(text, text)
TO PUBLIC;
GRANT SELECT ON pglsn_kafka.retention_stats, pglsn_kafka.snapshots TO pg_monitor;
-- pg_dump reads these.
GRANT SELECT ON pglsn_kafka.dead_letters, pglsn_kafka.routes, pglsn_kafka.vacant_routes,
                pglsn_kafka.retention, pglsn_kafka.captures, pglsn_kafka.remote_routes,
                pglsn_kafka.queued_events
TO pg_database_owner;

-- A GRANT or REVOKE in this script records all of an object's privileges as the extension's own,
-- users' grants among them, and pg_dump leaves those out. No statement but this one corrects that.
WITH own (classoid, objoid, owner, privileges) AS (
    SELECT tableoid, oid, nspowner,
           acldefault('n', nspowner) || makeaclitem(0, nspowner, 'USAGE', false)
    FROM pg_namespace WHERE nspname = 'pglsn_kafka'
    UNION ALL
    SELECT tableoid, oid, relowner,
           acldefault('r', relowner)
               || makeaclitem('pg_database_owner'::regrole, relowner, 'SELECT', false)
    FROM pg_class
    WHERE relnamespace = 'pglsn_kafka'::regnamespace
      AND relname IN ('dead_letters', 'routes', 'vacant_routes')
), corrected AS (
    UPDATE pg_init_privs p SET initprivs = own.privileges
    FROM own WHERE (p.classoid, p.objoid, p.objsubid) = (own.classoid, own.objoid, 0)
)
-- From PostgreSQL 17 on, each role that was named there could not be dropped.
DELETE FROM pg_shdepend d USING own, pg_database b
WHERE b.datname = current_database() AND d.deptype = 'i' AND d.refobjid <> own.owner
  AND (d.dbid, d.classid, d.objid, d.objsubid) = (b.oid, own.classoid, own.objoid, 0);

SELECT pglsn_kafka.finish_update();
DROP FUNCTION pglsn_kafka.finish_update();
