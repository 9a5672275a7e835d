"""The sections that drain the changes of captured tables."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from harness import Postgres, Relay
from harness.debezium import table_settings
from harness.registry import Registry

from . import contenders, direct
from .contenders import Session
from .drain import Backlog, drain_backlog
from .figures import COLUMNS, add_rate_target, add_runs
from .lab import Lab
from .orders import PREFIX, STEM, TRANSACTION, Orders
from .report import Report
from .stopwatch import Run
from .throughput import repeats_of
from .tuning import debezium_table_tuning
from .turns import Entrant, Runs, jvm_warm_up_seconds, take_turns
from .workload import KEYS, Workload

_MIX = f"{TRANSACTION} a transaction: 50 inserts, 35 updates and 15 deletes"
_BYTES_FOR_A_CHANGE = 600  # about, as JSON of ten columns
_connector_names = (f"capture_{number}" for number in itertools.count(1))


def one_table(lab: Lab) -> Report:
    report = Report(f"Changes to a table of ten columns, {_MIX}; over 12 partitions.", COLUMNS)
    runs = _compare(lab, Orders(), ("native", "debezium"), ("wal2json", "avro"))
    add_runs(report, runs)
    add_rate_target(report, runs, 6, "native", "debezium")
    return report


def tables_200(lab: Lab) -> Report:
    report = Report(
        f"Changes to 200 such tables, {_MIX}; each table has a topic of 6 partitions.", COLUMNS
    )
    runs = _compare(lab, Orders(tables=200, partitions=6), ("native", "debezium"), ("direct",))
    add_runs(report, runs)
    add_rate_target(report, runs, 4, "native", "debezium")
    return report


def wide_rows(lab: Lab) -> Report:
    return _cases(lab, "With more columns", {"100 columns": Orders(columns=100)})


def large_jsonb(lab: Lab) -> Report:
    cases = {f"{size} kB": Orders(jsonb_size=1000 * size) for size in (1, 10)}
    return _cases(lab, "With a larger `jsonb` in the tenth column", cases)


def connect_json(lab: Lab) -> Report:
    cases = {f"{n} columns": Orders(columns=n, format="connect_json") for n in (10, 100)}
    return _cases(lab, "As `connect_json`, with the schema in every record", cases)


def _cases(lab: Lab, caption: str, cases: Mapping[str, Orders]) -> Report:
    report = Report(f"{caption}: the same changes to one table, over 12 partitions.", COLUMNS)
    for case, orders in cases.items():
        add_runs(report, _compare(lab, orders, (), ("native", "debezium")), case)
    return report


def _compare(lab: Lab, orders: Orders, main: Sequence[str], others: Sequence[str]) -> Runs:
    repeats = repeats_of(lab, main, others)
    if not repeats:
        return {}
    with lab.named_topics(orders.topics, orders.partitions), ExitStack() as stack:
        entrants = {
            name: stack.enter_context(_entrant(lab, name, orders, count))
            for name, count in repeats.items()
        }
        return take_turns(lab, entrants)


@contextmanager
def _entrant(lab: Lab, name: str, orders: Orders, repeats: int) -> Iterator[Entrant]:
    turns = orders.turns()
    least = 2 * orders.group * len(turns)
    if name == "direct":
        workload = Workload(
            size=_BYTES_FOR_A_CHANGE,
            topics=orders.tables,
            partitions=orders.partitions,
            stem=STEM,
            topic_of_key=tuple(turns[key * len(turns) // KEYS] for key in range(KEYS)),
        )
        with direct.producer(lab, workload, orders.topics) as produce:
            yield Entrant(produce, least, TRANSACTION, repeats)
        return

    if name == "avro":
        orders = replace(orders, format="avro")
    next_id = 0

    def time_changes(changes: int) -> Run:
        nonlocal next_id
        first, rows = next_id, changes // 2
        next_id += rows
        backlog = Backlog(
            changes,
            changes * 115 // 100,
            orders.topics,
            lambda: orders.change(session.server, first, changes),
            lambda offsets: orders.verify(lab, offsets, first, rows)[1],
        )
        return drain_backlog(lab, session, backlog)

    with _capturing(lab, name, orders) as session:
        warm_up_seconds = jvm_warm_up_seconds(lab, name, "changes")
        yield Entrant(time_changes, least, TRANSACTION, repeats, warm_up_seconds)
        session.check()


@contextmanager
def _capturing(lab: Lab, name: str, orders: Orders) -> Iterator[Session]:
    if name == "debezium":
        with lab.server() as server:
            orders.create(server)
            with debezium_connector(lab, server, orders) as connector:
                worker, reader = lab.debezium, contenders.slot_reader(server)
                yield Session(server, (worker.pid,), reader, lambda: worker.check(connector))
        return
    with ExitStack() as stack:
        settings = {"topic_prefix": PREFIX}
        if name == "avro":
            name, settings["schema_registry"] = "native", stack.enter_context(Registry()).url
        relay = stack.enter_context(contenders.start_relay(lab, name, **settings))
        orders.create(relay.server)
        capture(relay, orders)
        yield contenders.relay_session(relay)


def capture(relay: Relay, orders: Orders) -> None:
    """Without a snapshot. The relay's topic_prefix must be PREFIX."""
    tables = ["finish", *(f"orders{table}" for table in range(orders.tables))]
    call = """SELECT pglsn_kafka.capture(name, format => %s, snapshot => false)
              FROM unnest(%s::regclass[]) AS name"""
    relay.sql(call, [orders.format, tables])
    relay.flush()


@contextmanager
def debezium_connector(
    lab: Lab, server: Postgres, orders: Orders, *, snapshot: bool = False
) -> Iterator[str]:
    """Gives its name: once it streams, or at once if it takes a snapshot first."""
    name = next(_connector_names)
    settings = {
        **debezium_table_tuning(orders.tables * orders.partitions, orders.has_large_rows),
        **table_settings(schemas=orders.format == "connect_json"),
        "topic.prefix": PREFIX,
        "snapshot.mode": "initial" if snapshot else "no_data",
        **lab.options.debezium_options,
    }
    tables = "public.orders[0-9]+,public.finish"
    with lab.debezium.connector(name, server, tables, settings, wait=not snapshot):
        yield name
