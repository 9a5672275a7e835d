"""What the tests of captured tables share."""

import json

from harness import wait_until

ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL DEFAULT 'new', n int)"
EXACTLY_ONCE = {"pglsn_kafka.delivery": "exactly_once"}
TOAST = "__debezium_unavailable_value"
# Some 6 kB that do not compress.
LONG_TEXT = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 200) g)"


def capture_call(relay, table="orders", **arguments):
    """To the relay's own topic, unless another is named."""
    given = {"topic": relay.topic, **arguments}
    quoted = {name: str(value).replace("'", "''") for name, value in given.items()}
    listed = "".join(f", {name} => '{value}'" for name, value in quoted.items())
    return f"SELECT pglsn_kafka.capture('{table}'{listed})"


def capture(relay, table="orders", **arguments):
    relay.sql(capture_call(relay, table, **arguments))


def records_of(relay, kafka, topic=None):
    relay.wait_snapshots()
    return kafka.read_all(topic or relay.topic)


def brief(record):
    """Its operation, its key's values and its new row's; only the key for a tombstone."""
    key = record.key and tuple(json.loads(record.key).values())
    if record.value is None:
        return key
    value = json.loads(record.value)
    return value["op"], key, value["after"] and tuple(value["after"].values())


def changes(relay, kafka, topic=None):
    return [brief(record) for record in records_of(relay, kafka, topic)]


def operations(records):
    return [json.loads(record.value)["op"] for record in records if record.value]


def state_of(records):
    """The rows of a consumer that keeps the last record of each key."""
    last = {record.key: record.value and json.loads(record.value)["after"] for record in records}
    return sorted(filter(None, last.values()), key=repr)


def assert_topic_is_table(relay, kafka, query="SELECT * FROM orders"):
    """Returns the records."""
    records = records_of(relay, kafka)
    assert state_of(records) == sorted(relay.dicts(query), key=repr)
    return records


def wait_snapshot(relay, condition):
    def matching():
        return next(filter(condition, relay.snapshots()), None)

    return wait_until(matching, 60, lambda: f"a snapshot: {relay.snapshots()}, {relay.stats()}")
