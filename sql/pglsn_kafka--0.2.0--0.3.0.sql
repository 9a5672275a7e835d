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
SELECT pglsn_kafka.prepare_update(
    altered => '{installation, sources, retention_state, snapshot_jobs, snapshots, remote_state, stats, topic_stats}',
    added => '{stale_marks, mendings, left_topics, read_capture_stats, capture_stats, accept_stale,
               snapshot_table, verify, repair,
               capture_limits, read_stats_0_2_0, read_topic_stats_0_2_0, topic_extents}');
DROP FUNCTION pglsn_kafka.prepare_update(text, text);

---- Monitoring

-- A user's view may read it, and a dump of that view must restore into any installation.
ALTER FUNCTION pglsn_kafka.read_stats() RENAME TO read_stats_0_2_0;

CREATE FUNCTION pglsn_kafka.read_stats(
    OUT database text, OUT pid integer, OUT state text, OUT slot text, OUT decoder text,
    OUT received_lsn pg_lsn, OUT confirmed_lsn pg_lsn, OUT lag_bytes bigint, OUT lag interval,
    OUT retained_wal_bytes bigint, OUT events_received bigint, OUT events_delivered bigint,
    OUT bytes_delivered bigint, OUT events_in_flight bigint, OUT buffer_bytes bigint,
    OUT dead_letters bigint, OUT errors bigint, OUT heartbeats bigint, OUT restarts bigint,
    OUT last_delivery_at timestamptz, OUT blocked_event_id text, OUT last_error text,
    OUT last_error_at timestamptz, OUT stats_reset timestamptz, OUT dead_letters_waiting bigint,
    OUT last_error_code text)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_stats';

CREATE OR REPLACE VIEW pglsn_kafka.stats AS SELECT * FROM pglsn_kafka.read_stats();

ALTER FUNCTION pglsn_kafka.read_topic_stats() RENAME TO read_topic_stats_0_2_0;

CREATE FUNCTION pglsn_kafka.read_topic_stats(
    OUT database text, OUT topic text, OUT events_delivered bigint, OUT bytes_delivered bigint,
    OUT dead_letters bigint, OUT last_delivery_at timestamptz, OUT events_waiting bigint,
    OUT lag interval, OUT problem text)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_topic_stats';

CREATE OR REPLACE VIEW pglsn_kafka.topic_stats AS SELECT * FROM pglsn_kafka.read_topic_stats();

---- Following DDL

-- Why rows may have been missed, until reset_slot() accepts that; see src/ddl/drift.h.
ALTER TABLE pglsn_kafka.installation ADD unnoticed_ddl text;

---- Retention

-- Where each term of retention began, and in which transaction; see src/retention/retention.h.
-- A term from release 0.2.0 has neither, and so answers for the whole backlog.
ALTER TABLE pglsn_kafka.retention_state ADD since_lsn pg_lsn, ADD since_xid xid;

---- A remote server

-- See src/upstream/remote/doubt.h. A relay that has read its slot before this update has no doubts.
ALTER TABLE pglsn_kafka.remote_state
    ADD doubts      jsonb NOT NULL DEFAULT '[]',
    ADD adopted_lsn pg_lsn NOT NULL DEFAULT '0/0';

-- What the last review saw beside the tables; see src/store/remote_state.h.
ALTER TABLE pglsn_kafka.remote_state
    ADD publication_trace text,
    ADD horizon           bigint NOT NULL DEFAULT 0;

---- Captured tables

-- What an ended capture left out; see src/store/capture_limits.h. It has OIDs, so it is not dumped.
CREATE TABLE pglsn_kafka.capture_limits (
    relid       oid,
    schema_name name,
    table_name  name,
    capture     jsonb NOT NULL,
    PRIMARY KEY (relid, schema_name, table_name)
);

-- What each captured table's topic is known to have held; see src/store/topic_extents.h.
CREATE TABLE pglsn_kafka.topic_extents (
    topic  text COLLATE "C" PRIMARY KEY,
    extent bytea NOT NULL
);

-- A capture by its topic, or by its default topic less the prefix; see captures_find_sharer().
CREATE INDEX ON pglsn_kafka.sources ((coalesce(
    description->'capture'->>'topic',
    ' ' || regexp_replace((description->>'schema') || '.' || (description->>'name'),
                          '[^A-Za-z0-9.-]', '_', 'g'))))
WHERE description ? 'capture';

-- A table's snapshots, and the unfinished ones in the order of snapshot_jobs_next().
CREATE INDEX ON pglsn_kafka.snapshot_jobs (source);
CREATE INDEX ON pglsn_kafka.snapshot_jobs ((keys IS NULL), failed_at NULLS FIRST, id)
WHERE finished_at IS NULL;

---- A captured table's state; see src/store/stale_marks.h. It has OIDs, so it is not dumped.

CREATE TABLE pglsn_kafka.stale_marks (
    source     oid,
    id         bigint DEFAULT nextval('pglsn_kafka.source_versions'),
    cause      text NOT NULL,
    words      text,
    xid        xid8 NOT NULL,
    lsn        pg_lsn NOT NULL,
    commit_lsn pg_lsn,      -- of a cause that the relay read in the stream
    snapshot   pg_snapshot, -- of any other
    since      timestamptz NOT NULL,
    PRIMARY KEY (source, id)
);

CREATE TABLE pglsn_kafka.mendings (
    source   oid,
    id       bigint,
    kind     text NOT NULL,
    note     text,
    xid      xid8 NOT NULL,
    lsn      pg_lsn NOT NULL,
    snapshot pg_snapshot NOT NULL,
    made_at  timestamptz NOT NULL,
    PRIMARY KEY (source, id)
);

-- The topics that keep an earlier capture's records; see src/store/left_topics.h.
CREATE TABLE pglsn_kafka.left_topics (
    topic_hash  oid,
    id          bigint DEFAULT nextval('pglsn_kafka.source_versions'),
    topic       text NOT NULL,
    description jsonb NOT NULL,
    was_rekeyed boolean NOT NULL,
    PRIMARY KEY (topic_hash, id)
);

-- Who may change the new tables; see src/api/guard.c.
DO $$
DECLARE
    own text;
BEGIN
    FOREACH own IN ARRAY '{capture_limits, topic_extents, stale_marks, mendings, left_topics}'::text[]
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

-- The settings that shaped the last relay's records; see src/relay/start/start_marks.c.
ALTER TABLE pglsn_kafka.installation ADD last_settings text;

-- Release 0.2.0 did not note which snapshots were a table's first, so any of its may be.
ALTER TABLE pglsn_kafka.snapshot_jobs ADD mending bigint, ADD is_owed boolean NOT NULL DEFAULT true;
ALTER TABLE pglsn_kafka.snapshot_jobs ALTER is_owed SET DEFAULT false;

CREATE OR REPLACE VIEW pglsn_kafka.snapshots AS
SELECT source::regclass,
       CASE WHEN finished_at IS NOT NULL AND xid IS NOT NULL THEN 'done'
            WHEN started_at IS NULL OR error IS NOT NULL THEN 'waiting'
            ELSE 'running' END AS state,
       j.rows_sent, rows_estimated, started_at,
       CASE WHEN xid IS NOT NULL THEN finished_at END AS finished_at,
       CASE WHEN keys IS NOT NULL AND mending IS NOT NULL THEN 'repair'
            WHEN keys IS NOT NULL THEN 'retried dead letters'
            WHEN part <> source THEN concat_ws(': ', 'partition ' || part::regclass, condition)
            ELSE condition END AS scope,
       error
FROM pglsn_kafka.snapshot_jobs j LEFT JOIN pglsn_kafka.snapshot_chunks ON xid = last_chunk
ORDER BY id;

CREATE FUNCTION pglsn_kafka.read_capture_stats(
    OUT source text, OUT topic text, OUT state text, OUT reason text, OUT stale_since timestamptz,
    OUT verified_at timestamptz, OUT events_waiting bigint, OUT lag interval)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_capture_stats';

CREATE VIEW pglsn_kafka.capture_stats AS SELECT * FROM pglsn_kafka.read_capture_stats();

CREATE FUNCTION pglsn_kafka.accept_stale(source text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_accept_stale';

CREATE FUNCTION pglsn_kafka.snapshot_table(source text, condition text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_snapshot_table';

CREATE FUNCTION pglsn_kafka.verify(source text) RETURNS TABLE (key text, problem text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_verify';

CREATE FUNCTION pglsn_kafka.repair(source text) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_repair';

---- Privileges

-- ALTER DEFAULT PRIVILEGES may have granted the new objects to anyone.
DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT 'PUBLIC'
        UNION
        SELECT a.grantee::regrole::text FROM pg_default_acl d, aclexplode(d.defaclacl) a
        WHERE a.grantee NOT IN (0, (SELECT oid FROM pg_roles WHERE rolname = current_user))
    LOOP
        EXECUTE format('REVOKE ALL ON pglsn_kafka.capture_limits FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON pglsn_kafka.topic_extents FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.read_stats() FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.read_topic_stats() FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON pglsn_kafka.stale_marks, pglsn_kafka.mendings, '
                       'pglsn_kafka.left_topics, pglsn_kafka.capture_stats FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.read_capture_stats(), '
                       'pglsn_kafka.accept_stale(text), pglsn_kafka.snapshot_table(text, text) '
                       'FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON FUNCTION pglsn_kafka.verify(text), pglsn_kafka.repair(text) '
                       'FROM %s', grantee);
    END LOOP;
END
$$;

-- Each function itself asks for SELECT on its view.
GRANT EXECUTE ON FUNCTION pglsn_kafka.read_stats(), pglsn_kafka.read_topic_stats() TO PUBLIC;
GRANT EXECUTE ON FUNCTION pglsn_kafka.read_capture_stats() TO PUBLIC;
GRANT SELECT ON pglsn_kafka.capture_stats TO pg_monitor;

SELECT pglsn_kafka.complete_update();
DROP FUNCTION pglsn_kafka.complete_update();
