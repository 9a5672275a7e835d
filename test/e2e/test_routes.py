"""Tables of other shapes, relayed through add_route()."""

import threading

from observe import delivered, notices, own_headers, refusal, values

from harness import wait_until

ORDER_ID = "354afe16-939a-4ea8-8e17-8bb0840b6886"


def add_route(relay, table, topic, **columns):
    named = "".join(f", {name} => '{column}'" for name, column in columns.items())
    relay.sql(f"SELECT pglsn_kafka.add_route('{table}', '{topic}'{named})")


def test_debeziums_table_beside_a_plain_one(relay, kafka, topic):
    relay.sql("""
        CREATE TABLE outboxevent (
            id uuid PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255),
            type varchar(255), payload jsonb)""")
    add_route(
        relay,
        "outboxevent",
        topic + ".${aggregatetype}",
        key_column="aggregateid",
        header_columns='{"id": "id"}',
    )
    relay.sql(f"""
        INSERT INTO outboxevent VALUES ('{ORDER_ID}', 'order', '7', 'created', '{{"total":1}}');
        INSERT INTO queue.events (topic, payload) VALUES ('{topic}.order', '2')""")

    routed, plain = delivered(relay, kafka, f"{topic}.order")

    assert (routed.key, routed.value) == (b"7", b'{"total": 1}')
    assert own_headers(routed) == [("id", ORDER_ID.encode())]
    assert plain.value == b"2"


def test_any_column_in_any_role(relay, kafka, topic):
    name = kafka.create_topic(f"{topic}.eu-7", partitions=3)
    relay.sql("""
        CREATE TABLE wide (
            "Region" text, shard int, body bytea, owner int8, meta jsonb, sig bytea, note text,
            part int2, at timestamptz, topic text, payload text, key text, headers jsonb)""")
    add_route(
        relay,
        "wide",
        topic + ".${Region}-${shard}",
        payload_column="body",
        key_column="owner",
        headers_column="meta",
        header_columns='{"s": "sig", "no": "note", "own": "owner"}',
        partition_column="part",
        timestamp_column="at",
    )
    relay.sql("""
        INSERT INTO wide VALUES ('eu', 7, '\\x00ff', 42, '{"m": "1"}', '\\x0001', NULL, 2,
                                 '2024-03-04 05:06:07.089+02', 'no', 'no', 'no', '{"no": "no"}')""")

    (record,) = delivered(relay, kafka, name)

    assert (record.key, record.value, record.partition) == (b"42", b"\x00\xff", 2)
    assert own_headers(record) == [("m", b"1"), ("s", b"\x00\x01"), ("no", None), ("own", b"42")]
    assert record.timestamp == 1709521567089


def test_timestamp_columns(relay, kafka, topic):
    cases = [
        ("timestamp", "'2024-03-04 03:06:07.089'"),
        ("timestamptz", "'2024-03-03 22:06:07.089999-05'"),
        ("int8", "1709521567089"),
        ("timestamptz", "NULL"),
    ]
    now = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)"
    before = relay.value(now)
    for number, (kind, literal) in enumerate(cases):
        relay.sql(f"CREATE TABLE t{number} (payload int, at {kind})")
        add_route(relay, f"t{number}", topic, timestamp_column="at")
        relay.sql(f"SET TimeZone = 'Asia/Tokyo'; INSERT INTO t{number} VALUES (1, {literal})")

    *given, null = [record.timestamp for record in delivered(relay, kafka)]

    assert given == [1709521567089] * 3
    assert before <= null <= relay.value(now)


def test_values_that_cannot_fill_their_role_make_dead_letters(relay, kafka, topic):
    kafka.create_topic(f"{topic}.a", partitions=2)
    relay.sql("CREATE TABLE t (payload text, kind text, part int8, at timestamptz)")
    add_route(relay, "t", topic + ".${kind}", partition_column="part", timestamp_column="at")
    relay.sql("""
        INSERT INTO t VALUES
            ('first', 'a', 1, NULL),
            ('topic', NULL, 1, NULL),
            ('topic', 'a b', 1, NULL),
            ('partition', 'a', 2, NULL),
            ('partition', 'a', -1, NULL),
            ('partition', 'a', 4294967297, NULL),
            ('timestamp', 'a', 1, '1969-12-31'),
            ('timestamp', 'a', 1, 'epoch'),
            ('timestamp', 'a', 1, 'infinity'),
            ('timestamp', 'a', 1, '0044-03-15 BC'),
            ('last', 'a', 1, NULL),
            ('anywhere', 'a', NULL, NULL)""")

    arrived = values(delivered(relay, kafka, f"{topic}.a"))

    assert sorted(arrived) == [b"anywhere", b"first", b"last"]
    assert arrived.index(b"first") < arrived.index(b"last")
    letters = relay.dead_letters()
    assert len(letters) == 9
    for letter in letters:
        assert letter["payload"].decode() in letter["error"].lower()


def test_wrong_routes_are_refused_at_the_call(relay):
    relay.sql("""
        CREATE TABLE t (topic text, payload text, n int, note text);
        CREATE SEQUENCE s""")
    for arguments, named in [
        ("'t', payload_column => 'absent'", "absent"),
        ("'t', key_column => 'absent'", "absent"),
        ("'t', key_column => 'ctid'", "ctid"),
        ("'t', headers_column => 'n'", '"n"'),
        ("'t', partition_column => 'note'", "note"),
        ("'t', timestamp_column => 'note'", "note"),
        ("""'t', header_columns => '{"h": "absent"}'""", "absent"),
        ("""'t', header_columns => '["n"]'""", "header_columns"),
        ("'t', 'a.${absent}'", "absent"),
        ("'t', 'a.${n'", "topic"),
        ("'t', 'a b.${n}'", "topic"),
        ("'t', ''", "topic"),
        ("'s'", "table"),
        ("'pglsn_kafka.dead_letters'", "dead_letters"),
    ]:
        assert named in refusal(relay, f"SELECT pglsn_kafka.add_route({arguments})").text, arguments
    edit = "INSERT INTO pglsn_kafka.routes (source, key_column) VALUES ('t', 'absent')"
    assert "absent" in refusal(relay, edit).text

    assert relay.sql("TABLE pglsn_kafka.routes") == []


def test_a_backlog_is_sent_under_the_routes_of_its_time(relay, kafka, topic):
    relay.sql("CREATE TABLE t (a text, b text)")
    relay.pause()
    relay.server.psql(f"""
        INSERT INTO t VALUES ('before', 'before');
        SELECT pglsn_kafka.add_route('t', '{topic}', 'a');
        INSERT INTO t VALUES ('a1', 'b1');
        BEGIN; SELECT pglsn_kafka.drop_route('t'); ROLLBACK;
        INSERT INTO t VALUES ('a2', 'b2');
        UPDATE pglsn_kafka.routes SET payload_column = 'b';
        INSERT INTO t VALUES ('a3', 'b3');
        SELECT pglsn_kafka.drop_route('t');
        INSERT INTO t VALUES ('between', 'between');
        BEGIN;
        SELECT pglsn_kafka.add_route('t', '{topic}', 'a');
        INSERT INTO t VALUES ('a4', 'b4');
        COMMIT;
        TRUNCATE pglsn_kafka.routes;
        INSERT INTO t VALUES ('after', 'after');
    """)
    relay.server.restart()
    relay.resume(wait=False)

    assert values(delivered(relay, kafka)) == [b"a1", b"a2", b"b3", b"a4"]


def test_a_replay_uses_the_same_routes_as_the_first_reading(relay, kafka, topic):
    relay.set(on_error="stop")
    relay.sql("CREATE TABLE t (a text, b text)")
    add_route(relay, "t", topic, payload_column="a")
    relay.flush()
    relay.server.psql("""
        INSERT INTO queue.events (topic) VALUES ('not a topic');
        INSERT INTO t VALUES ('a1', 'b1');
        UPDATE pglsn_kafka.routes SET payload_column = 'b';
        INSERT INTO t VALUES ('a2', 'b2');
    """)
    relay.wait_state("blocked")
    relay.server.restart("immediate")

    relay.set(on_error="dead_letter")

    assert values(delivered(relay, kafka)) == [b"a1", b"b2"]


def test_no_row_is_missed_after_a_route_is_added(relay, kafka, topic):
    relay.sql("CREATE TABLE t (payload serial)")
    stop = threading.Event()

    def write():
        with relay.connect() as connection:
            while not stop.is_set():
                connection.execute("INSERT INTO t DEFAULT VALUES")

    def last():
        return relay.value("SELECT coalesce(max(payload), 0) FROM t")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        before = wait_until(last)
        add_route(relay, "t", topic)
        after = last()
        wait_until(lambda: last() > after + 200)
    finally:
        stop.set()
        writer.join()

    numbers = [int(value) for value in values(delivered(relay, kafka))]
    assert before < numbers[0] <= after + 1
    assert numbers == [*range(numbers[0], last() + 1)]


def test_a_route_covers_a_transaction_that_was_open_when_it_was_added(relay, kafka, topic):
    relay.sql("CREATE TABLE t (payload text)")
    with relay.connect(autocommit=False) as open_transaction:
        open_transaction.execute("INSERT INTO t VALUES ('written before, committed after')")
        relay.sql(f"SET lock_timeout = '10s'; SELECT pglsn_kafka.add_route('t', '{topic}')")

    assert values(delivered(relay, kafka)) == [b"written before, committed after"]


def test_a_route_outranks_the_tables_setting(relay, kafka, topic):
    add_route(relay, "queue.events", topic, key_column="topic")
    relay.insert("1", "ignored")
    assert notices(relay, "SELECT pglsn_kafka.drop_route('queue.events')").count("WARNING") == 0
    relay.insert("2")

    records = delivered(relay, kafka)

    assert [(record.key, record.value) for record in records] == [(b"ignored", b"1"), (None, b"2")]
