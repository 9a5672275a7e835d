"""The same inserts give the same records, except where the manual says that they differ."""

from collections.abc import Sequence

from harness import Record
from harness.debezium import BINARY_CONVERTER, router_options

from .peers import CONTEXT_HEADERS, DEFAULT_ROUTE, DEFAULT_TABLE, PARTITIONS, Peers, comparable

_ORDER = "outbox.event.order"
_INSERT = "INSERT INTO outboxevent (aggregatetype, aggregateid, payload)"


def assert_same(theirs: Sequence[Record], ours: Sequence[Record]) -> None:
    """The same topic, partition, key, value and headers, in the same order in each partition."""
    for their, our in zip(theirs, ours, strict=True):
        assert comparable(their) == comparable(our), (
            f"\nDebezium:    {str(their)[:1000]}\npglsn_kafka: {str(our)[:1000]}"
        )


def default_outbox(peers: Peers) -> None:
    script = rf"""
        {_INSERT} SELECT (ARRAY['order', 'customer'])[1 + n % 2], md5((n % 97)::text)::uuid,
                         jsonb_build_object('n', n) FROM generate_series(1, 1000) AS n;
        {_INSERT} VALUES
            ('order', 'zażółć 🐘', '{{"tags":[],"n":null,"m":[1,2.50],"s":"a\"b\\ \n é 🐘"}}'),
            ('order', '', '123456789012345678901234567890.000000000000000000001'),
            ('order', 'json null', 'null'),
            ('order', 'tombstone', NULL);
        {_INSERT} SELECT 'order', 'toast', jsonb_agg(md5(n::text)) FROM generate_series(1, 9000) n;
        BEGIN;
            {_INSERT} VALUES ('order', 'rolled back', '1');
        ROLLBACK;
        BEGIN;
            {_INSERT} VALUES ('order', 'deleted at once', '2');
            SAVEPOINT s;
            {_INSERT} VALUES ('order', 'rolled back to a savepoint', '3');
            ROLLBACK TO s;
            DELETE FROM outboxevent WHERE aggregateid = 'deleted at once';
        COMMIT;
        UPDATE outboxevent SET payload = '4' WHERE aggregateid = 'json null';
        TRUNCATE outboxevent;
        COPY outboxevent (aggregatetype, aggregateid, payload) FROM stdin (FORMAT csv);
customer,copied,5
customer,copied,6
\.
"""
    theirs, ours = peers.relay_both(
        table=DEFAULT_TABLE,
        route=DEFAULT_ROUTE,
        connector={},
        script=script,
        topics=[_ORDER, "outbox.event.customer"],
        count=1008,
    )
    assert_same(theirs, ours)
    assert {record.partition for record in ours} == set(range(PARTITIONS))


def binary_payloads_and_other_columns(peers: Peers) -> None:
    theirs, ours = peers.relay_both(
        table="""CREATE TABLE outboxevent (
                     event_id bigserial PRIMARY KEY, stream text, entity bigint, body bytea,
                     type text, trace text, urgent boolean, shard int, happened timestamp)""",
        route="""SELECT pglsn_kafka.add_route('outboxevent', topic => 'shop.${stream}.v1',
                     payload_column => 'body', key_column => 'entity',
                     header_columns => '{"id": "event_id", "eventType": "type",
                                         "trace": "trace", "urgent": "urgent"}',
                     partition_column => 'shard', timestamp_column => 'happened')""",
        connector={
            "value.converter": BINARY_CONVERTER,
            **router_options(
                {
                    "table.field.event.id": "event_id",
                    "table.field.event.key": "entity",
                    "table.field.event.payload": "body",
                    "table.field.event.timestamp": "happened",
                    "table.fields.additional.placement": "type:header:eventType,trace:header,"
                    "urgent:header,shard:partition",
                    "route.by.field": "stream",
                    "route.topic.replacement": "shop.${routedByValue}.v1",
                }
            ),
        },
        script="""
            INSERT INTO outboxevent (stream, entity, body, type, trace, urgent, shard, happened)
            SELECT 'stock', n * 1000003,
                   (SELECT coalesce(string_agg(set_byte('x', 0, b), ''), '')
                    FROM generate_series(0, n - 1) AS b),
                   'Moved "é"', CASE WHEN n % 3 > 0 THEN md5(n::text) END, n % 2 = 0,
                   CASE WHEN n % 5 > 0 THEN n % 7 END,
                   timestamp '2024-02-29 12:00:00.123456' + n * interval '1.0007 s'
            FROM generate_series(0, 256) AS n""",
        topics=["shop.stock.v1"],
        count=257,
    )
    assert_same(theirs, ours)
    assert [record.timestamp for record in theirs] == [record.timestamp for record in ours]
    assert {b"", bytes(range(256))} <= {record.value for record in ours}


def deliberate_differences(peers: Peers) -> None:
    """The rows of the manual's table that a record can show."""
    columns = "text, at timestamp, zoned timestamptz, amount numeric(10, 2)"
    headers = '"id": "id", "at": "at", "zoned": "zoned", "amount": "amount"'
    theirs, ours = peers.relay_both(
        table=DEFAULT_TABLE.replace("jsonb", columns),
        route=DEFAULT_ROUTE.replace('"id": "id"', headers),
        connector=router_options(
            {
                "route.tombstone.on.empty.payload": "true",
                "table.fields.additional.placement": "at:header,zoned:header,amount:header",
            }
        ),
        script="""
            INSERT INTO outboxevent (aggregatetype, aggregateid, payload, at, zoned, amount) VALUES
                ('order', NULL, NULL, NULL, NULL, NULL),
                ('order', 'blank', ' ', '2024-02-29 12:00:00', '2024-02-29 14:00:00+02', 12.50)""",
        topics=[_ORDER],
        count=2,
    )
    their, our = ({record.key: record for record in records} for records in (theirs, ours))
    seen = {
        "NULL without a key": (their[None].value, our[None].value),
        "blank payload": (their[b"blank"].value, our[b"blank"].value),
        "timestamp header": (their[b"blank"].headers["at"], our[b"blank"].headers["at"]),
        "timestamptz header": (their[b"blank"].headers["zoned"], our[b"blank"].headers["zoned"]),
        "numeric header": (their[b"blank"].headers["amount"], our[b"blank"].headers["amount"]),
        "context headers": tuple(
            any(name.startswith(CONTEXT_HEADERS) for name in side[None].headers)
            for side in (their, our)
        ),
    }
    assert seen == {
        "NULL without a key": (None, b"null"),
        "blank payload": (None, b" "),
        "timestamp header": (b"1709208000000000", b"2024-02-29 12:00:00"),
        "timestamptz header": (b"2024-02-29T12:00:00.000000Z", b"2024-02-29 12:00:00+00"),
        "numeric header": (b"12.50", b"12.50"),
        "context headers": (True, False),
    }, seen
