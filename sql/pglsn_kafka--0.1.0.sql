\echo Use "CREATE EXTENSION pglsn_kafka" to load this file. \quit

-- Whoever owns the schema could replace what is in it.
DO $$
BEGIN
    IF NOT (SELECT r.rolsuper
            FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
            WHERE n.nspname = 'pglsn_kafka') THEN
        RAISE EXCEPTION 'schema "pglsn_kafka" is not owned by a superuser'
            USING ERRCODE = 'insufficient_privilege',
                  HINT = 'Drop the schema; CREATE EXTENSION makes its own.';
    END IF;
END
$$;

---- Monitoring

CREATE FUNCTION read_stats(
    OUT database text, OUT pid integer, OUT state text, OUT slot text, OUT decoder text,
    OUT received_lsn pg_lsn, OUT confirmed_lsn pg_lsn, OUT lag_bytes bigint, OUT lag interval,
    OUT retained_wal_bytes bigint, OUT events_received bigint, OUT events_delivered bigint,
    OUT bytes_delivered bigint, OUT events_in_flight bigint, OUT buffer_bytes bigint,
    OUT dead_letters bigint, OUT errors bigint, OUT heartbeats bigint, OUT restarts bigint,
    OUT last_delivery_at timestamptz, OUT blocked_event_id text, OUT last_error text,
    OUT last_error_at timestamptz, OUT stats_reset timestamptz)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_stats';

CREATE FUNCTION read_topic_stats(
    OUT database text, OUT topic text, OUT events_delivered bigint, OUT bytes_delivered bigint,
    OUT dead_letters bigint, OUT last_delivery_at timestamptz)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_topic_stats';

CREATE FUNCTION read_broker_stats(
    OUT database text, OUT address text, OUT node_id integer, OUT state text, OUT rtt interval,
    OUT errors bigint)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_read_broker_stats';

CREATE VIEW stats AS SELECT * FROM read_stats();
CREATE VIEW topic_stats AS SELECT * FROM read_topic_stats();
CREATE VIEW broker_stats AS SELECT * FROM read_broker_stats();

CREATE FUNCTION metrics() RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_metrics';

CREATE FUNCTION reset_stats() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_reset_stats';

CREATE FUNCTION "check"(OUT name text, OUT status text, OUT detail text, OUT hint text)
RETURNS SETOF record LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'pglsn_kafka_check';

---- Control

CREATE FUNCTION flush(timeout interval DEFAULT '30s') RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pglsn_kafka_flush';

CREATE FUNCTION restart() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_restart';

CREATE FUNCTION skip(event_id text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_skip';

CREATE FUNCTION reset_slot() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_reset_slot';

CREATE FUNCTION drop_slot() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_drop_slot';

---- Sending

CREATE FUNCTION send(topic text, payload text, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send';

CREATE FUNCTION send(topic text, payload json, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send';

CREATE FUNCTION send(topic text, payload jsonb, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send_jsonb';

CREATE FUNCTION send(topic text, payload bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_send_bytea';

CREATE FUNCTION backfill(source regclass, condition text DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_backfill';

---- Dead letters

CREATE TABLE dead_letters (
    event_id    text COLLATE "C" PRIMARY KEY,
    failed_at   timestamptz NOT NULL DEFAULT now(),
    source      text NOT NULL,
    topic       text,
    key         bytea,
    payload     bytea,
    headers     jsonb,
    error       text NOT NULL,
    partition   integer,
    "timestamp" timestamptz,
    -- The headers with their order, repeats and binary values; used unless headers was edited.
    raw_headers bytea
);
SELECT pg_extension_config_dump('dead_letters', '');

CREATE FUNCTION retry_dead_letters(event_ids text[] DEFAULT NULL) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_retry_dead_letters';

---- Routes

CREATE TABLE routes (
    source           regclass PRIMARY KEY,
    topic            text NOT NULL DEFAULT '${topic}',
    payload_column   name NOT NULL DEFAULT 'payload',
    key_column       name,
    headers_column   name,
    header_columns   jsonb,
    partition_column name,
    timestamp_column name,
    -- Added to follow a table in pglsn_kafka.tables after it or one of its columns was renamed.
    automatic        boolean NOT NULL DEFAULT false
);
SELECT pg_extension_config_dump('routes', '');

-- The route of a table that was renamed or dropped, kept for the next table to take its name.
CREATE TABLE vacant_routes (
    schema_name name,
    table_name  name,
    route       jsonb NOT NULL,
    left_by     regclass, -- null once that table is dropped
    PRIMARY KEY (schema_name, table_name)
);
SELECT pg_extension_config_dump('vacant_routes', '');

CREATE FUNCTION add_route(
    source regclass, topic text DEFAULT '${topic}', payload_column name DEFAULT 'payload',
    key_column name DEFAULT NULL, headers_column name DEFAULT NULL,
    header_columns jsonb DEFAULT NULL, partition_column name DEFAULT NULL,
    timestamp_column name DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_add_route';

CREATE FUNCTION drop_route(source regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_drop_route';

CREATE FUNCTION on_route_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_on_route_change';

CREATE TRIGGER route_change AFTER INSERT OR UPDATE OR DELETE ON routes
FOR EACH ROW EXECUTE FUNCTION on_route_change();
CREATE TRIGGER route_truncate AFTER TRUNCATE ON routes EXECUTE FUNCTION on_route_change();
ALTER TABLE routes ENABLE ALWAYS TRIGGER route_change, ENABLE ALWAYS TRIGGER route_truncate;

---- The relay's own tables. They describe this cluster's WAL, so none is dumped.

CREATE TABLE installation (
    id                bigint NOT NULL,
    secret            bytea NOT NULL, -- proves that a logical message came from send()
    status            text NOT NULL
                      CHECK (status IN ('new', 'restored', 'adopted', 'active', 'dropped')),
    promised          boolean NOT NULL, -- CREATE EXTENSION found a slot in place
    system_identifier bigint NOT NULL,
    database          oid NOT NULL,
    timeline          bigint NOT NULL,
    start_lsn         pg_lsn NOT NULL, -- nothing that commits before this is sent
    applied_start_lsn pg_lsn NOT NULL DEFAULT '0/0', -- the last pglsn_kafka.start_lsn obeyed
    slot              name NOT NULL, -- in use
    default_slot      name NOT NULL,
    transactional_id  text NOT NULL, -- the default one
    take_over         boolean NOT NULL DEFAULT false -- reset_slot() outranks the position in Kafka
);

-- Each table that is or could be an outbox, as it is now. The relay reads the inserts from the
-- slot, which tells it of each change in order with the rows.
CREATE SEQUENCE source_versions;
CREATE TABLE sources (
    relid       oid PRIMARY KEY,
    version     bigint NOT NULL DEFAULT nextval('source_versions'),
    description jsonb
);
CREATE INDEX ON sources ((description->'parent'));

-- Those changes once the relay has read them, so that it can resume at any commit.
CREATE TABLE source_history (
    relid       oid,
    version     bigint,
    commit_lsn  pg_lsn NOT NULL,
    read_at     timestamptz NOT NULL DEFAULT now(),
    description jsonb,
    PRIMARY KEY (relid, version)
);

CREATE FUNCTION on_ddl_start() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_on_ddl_start';
CREATE FUNCTION on_ddl_end() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_on_ddl_end';
CREATE FUNCTION on_sql_drop() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_on_sql_drop';

CREATE FUNCTION install() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pglsn_kafka_install';
SELECT install();
DROP FUNCTION install();

---- Privileges. ALTER DEFAULT PRIVILEGES may have granted these objects to anyone.

DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT 'PUBLIC'
        UNION
        SELECT a.grantee::regrole::text
        FROM pg_default_acl d, aclexplode(d.defaclacl) a
        WHERE a.grantee NOT IN (0, (SELECT oid FROM pg_roles WHERE rolname = current_user))
    LOOP
        EXECUTE format('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pglsn_kafka FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA pglsn_kafka FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON ALL SEQUENCES IN SCHEMA pglsn_kafka FROM %s', grantee);
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA pglsn_kafka TO PUBLIC;
GRANT EXECUTE ON FUNCTION flush(interval) TO PUBLIC;
-- These three check for SELECT on their view, so that one GRANT on the view is enough.
GRANT EXECUTE ON FUNCTION read_stats(), read_topic_stats(), read_broker_stats() TO PUBLIC;
GRANT SELECT ON stats, topic_stats, broker_stats TO pg_monitor;
GRANT EXECUTE ON FUNCTION metrics() TO pg_monitor;

---- Following DDL

CREATE EVENT TRIGGER pglsn_kafka_ddl_start ON ddl_command_start
WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED') EXECUTE FUNCTION on_ddl_start();
CREATE EVENT TRIGGER pglsn_kafka_ddl_end ON ddl_command_end EXECUTE FUNCTION on_ddl_end();
CREATE EVENT TRIGGER pglsn_kafka_sql_drop ON sql_drop EXECUTE FUNCTION on_sql_drop();
ALTER EVENT TRIGGER pglsn_kafka_ddl_start ENABLE ALWAYS;
ALTER EVENT TRIGGER pglsn_kafka_ddl_end ENABLE ALWAYS;
ALTER EVENT TRIGGER pglsn_kafka_sql_drop ENABLE ALWAYS;
