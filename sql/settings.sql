-- The syntax of the settings, as ALTER ROLE checks it. The role is never used.
LOAD 'pglsn_kafka';
CREATE ROLE regress_pglsn_settings;

CREATE FUNCTION pg_temp.try(setting text, value text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    detail text;
BEGIN
    EXECUTE format('ALTER ROLE regress_pglsn_settings SET pglsn_kafka.%I = %L', setting, value);
    RETURN value || ' => ok';
EXCEPTION WHEN invalid_parameter_value THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RETURN value || ' => ' || detail;
END
$$;
\pset format unaligned
\pset tuples_only on

SELECT name, boot_val, unit, context FROM pg_settings WHERE name LIKE 'pglsn\_kafka.%'
ORDER BY name COLLATE "C";

SELECT pg_temp.try('tables', value) FROM unnest(ARRAY[
    '', 'events', ' Queue . Events , "a ""b"".c" ,', '*', '*.*, *.outbox, audit.*', '"*"',
    'a b', 'a,,b', 'a.', '.a', 'shop.queue.events', 'out*', '"open', '""', 'a;b']) AS value;

SELECT pg_temp.try('brokers', value) FROM unnest(ARRAY[
    '', 'kafka-1.example:9092, 10.0.0.1:1,', '[::1]:9092', 'SASL_SSL://kafka:9093',
    'kafka', 'kafka:', 'kafka:65536', '::1:9092', '[::1:9092', 'a:1 b:2', 'http://a:1']) AS value;

SELECT pg_temp.try('start_lsn', value) FROM unnest(ARRAY[
    '', ' 16/b374D848 ', '16', '1/', '123456789/0', '0/0/0']) AS value;

SELECT pg_temp.try('slot', value) FROM unnest(ARRAY['', 'a_1', 'A', repeat('a', 64)]) AS value;

SELECT pg_temp.try('position_topic', value) FROM unnest(ARRAY['a.b-C_1', '', '..']) AS value;

SELECT pg_temp.try('conninfo', value) FROM unnest(ARRAY[
    'user=relay passfile=pgpass', 'postgresql://relay@/shop', 'usr=relay', 'password=x',
    'sslpassword=x']) AS value;

SELECT pg_temp.try('kafka_options', value) FROM unnest(ARRAY[
    $$linger.ms = 5 client.id='a \' b' client.rack="c d"$$,
    'compression.type=zstd topic.request.timeout.ms=9 topic.metadata.refresh.interval.ms=9',
    'acks=ALL request.required.acks=-1 enable.idempotence=true key.serializer=x',
    'client.id= acks=1', 'linger.ms', $$client.id='a$$, $$client.id='a'b$$, 'lingr.ms=5',
    'topic.acks=0', 'retries=3', 'delivery.timeout.ms=1000', 'enable.idempotence=false',
    'test.mock.num.brokers=1', 'plugin.library.paths=x', 'ssl.engine.location=x',
    'ssl.providers=x', 'sasl.kerberos.kinit.cmd=x', 'sasl.mechanism=GSSAPI', 'debug=all',
    'bootstrap.servers=a:1', 'transactional.id=x', 'partitioner=random', 'sasl.password=x',
    $$sasl.jaas.config='a.ScramLoginModule required password="x";'$$]) AS value;

SELECT pg_temp.try('new_topics', value) FROM unnest(ARRAY[
    '', 'partitions=6 replication.factor=3 retention.ms=604800000', '6', 'partitions 6',
    'partitions=', 'partitions= replicas=3', 'partitions=6replicas=3', '--partitions --replicas 3',
    'partitions=0', 'partitions=6.0', 'replicas=99999999999999999999', 'max_per_day=-1',
    'partitions=6 num.partitions=3', 'a.b=1 A_B=2', 'partition=6', 'retention.ms=7d',
    'retention.ms=604,800,000', 'segment.bytes=1GB', 'a.b="c', 'a.b="c"d', 'partitions=“6”',
    '--create --topic orders', '{"partitions": 6}', 'replicas=1 min.insync.replicas=2']) AS value;

-- The whole message, once.
ALTER SYSTEM SET pglsn_kafka.new_topics = 'partitions=many';
ALTER ROLE regress_pglsn_settings SET pglsn_kafka.tables = 'queue events';
ALTER SYSTEM SET pglsn_kafka.databases = 'a,,b';

-- A session's own value would do nothing.
SET pglsn_kafka.enabled = off;

DROP ROLE regress_pglsn_settings;
