"""Driving retention, and waiting for it."""

from harness import wait_until

EVENTS = "queue.events"
UNSENT = "was not sent, because the table was not relayed"


def retain(relay, table=EVENTS, keep="0", column=None, **options):
    query = "SELECT pglsn_kafka.set_retention(%s, %s, %s)"
    return relay.value(query, [table, keep, column], **options)


def status(relay, table=EVENTS):
    query = "SELECT * FROM pglsn_kafka.retention_stats WHERE source = %s::regclass"
    return relay.dicts(query, [table])[0]


def wait_status(relay, condition, table=EVENTS):
    def matching():
        row = status(relay, table)
        return row if condition(row) else None

    return wait_until(matching, 60, lambda: f"a condition on {status(relay, table)}")


def wait_reason(relay, state, reason, table=EVENTS):
    return wait_status(relay, lambda row: row["state"] == state and reason in row["reason"], table)


def now(relay):
    return relay.value("SELECT clock_timestamp()")


def _wait_past(relay, column, moment, table):
    wait_status(relay, lambda row: row[column] and row[column] > moment, table)


def catch_up(relay, *tables):
    """Wait until retention has dealt with all that has been committed."""
    moment = now(relay)
    for table in tables or [EVENTS]:
        _wait_past(relay, "caught_up_to", moment, table)


def whole_pass(relay, table=EVENTS):
    """Wait for a pass that began after this call."""
    for _ in range(2):
        _wait_past(relay, "last_pass_at", now(relay), table)


def payloads(relay, table=EVENTS):
    return [text for (text,) in relay.sql(f"SELECT payload::text FROM {table} ORDER BY 1")]


def wait_payloads(relay, wanted, table=EVENTS):
    wait_until(
        lambda: payloads(relay, table) == wanted,
        60,
        lambda: f"{wanted}, not {payloads(relay, table)[:20]}: {status(relay, table)}",
    )


def outbox(name, columns="", rest=""):
    """Statements that make a routed table whose rows need only a payload."""
    return f"""
        CREATE TABLE {name} (payload text{columns and ", "}{columns}) {rest};
        SELECT pglsn_kafka.add_route('{name}', 'retained');"""


def workers(relay):
    query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka retention'"
    return [pid for (pid,) in relay.sql(query)]
