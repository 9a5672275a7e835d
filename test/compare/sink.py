"""Debezium's JDBC sink, reading the relay's topics into a second database."""

from harness import Relay, relay_settings, wait_until

from .peers import Peers

_TABLES = """
CREATE TABLE orders (
    id bigint PRIMARY KEY, customer uuid NOT NULL, total numeric(12, 2), rate numeric,
        weight float8,
    paid boolean NOT NULL, due date, placed_at timestamptz, packed_at timestamp, slot time,
    note text, details jsonb, label bytea, tags text[]);
ALTER TABLE orders REPLICA IDENTITY FULL;
CREATE TABLE lines (order_id bigint, number int, quantity smallint, PRIMARY KEY (order_id, number));
"""
_FILL = """
INSERT INTO orders
SELECT n, gen_random_uuid(), n * -1.01, n / 8.0, n / 3.0, n % 2 = 0, date '2024-01-01' + n, now(),
       clock_timestamp(), '12:34:56', nullif(repeat('é"', n % 5), ''), jsonb_build_object('n', n),
       int4send(n), ARRAY['a', n::text]
FROM generate_series({0}, {1}) n;
INSERT INTO lines SELECT n, m, m FROM generate_series({0}, {1}) n, generate_series(1, 2) m;
"""
_CHANGES = """
UPDATE orders SET paid = true, total = NULL WHERE id % 3 = 0;
UPDATE orders SET id = -id WHERE id % 7 = 0;
UPDATE lines SET number = number + 2 WHERE order_id % 4 = 0;
DELETE FROM orders WHERE id % 5 = 0;
DELETE FROM lines WHERE order_id % 5 = 0;
"""
_ROWS = """SELECT (SELECT array_agg(to_jsonb(o) ORDER BY id) FROM orders o),
                  (SELECT array_agg(to_jsonb(l) ORDER BY order_id, number) FROM lines l)"""


def jdbc_sink(peers: Peers) -> None:
    """A snapshot with changes beside it, in each envelope."""
    topics = ["shop.public.orders", "shop.public.lines"]
    settings = relay_settings(peers.stage, peers.kafka.bootstrap, tables="", decoder=peers.decoder)
    names = {
        "topics": ",".join(topics),
        "transforms": "name",
        "transforms.name.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.name.regex": r"shop\.public\.(.*)",
        "transforms.name.replacement": "$1",
    }
    with peers.server(topics, settings) as server:
        server.create_database("warehouse")
        server.sql(_TABLES, database="warehouse")
        server.sql(f"CREATE EXTENSION pglsn_kafka; {_TABLES} {_FILL.format(1, 300)}")
        server.sql("""SELECT pglsn_kafka.capture('orders', format => 'connect_json'),
                             pglsn_kafka.capture('lines', format => 'connect_json',
                                 envelope => 'flat')""")
        server.psql(_FILL.format(301, 400) + _CHANGES)
        Relay(server).wait_snapshots()
        name = f"sink_{peers.decoder}"
        with peers.debezium.sink(name, server, "warehouse", names):

            def are_equal() -> bool:
                peers.debezium.check(name)
                return server.sql(_ROWS, database="warehouse") == server.sql(_ROWS)

            wait_until(are_equal, 90, lambda: f"equal tables:\n{peers.debezium.log()[-3000:]}")
