"""The sections that drain the changes of captured tables."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from harness import Postgres, Relay
from harness.debezium import table_settings
from harness.registry import Registry

from . import contenders, direct
from .contenders import DEBEZIUMS, Session
from .drain import Backlog, drain_backlog
from .figures import COLUMNS, add_rate_target, add_runs
from .lab import Lab
from .orders import PREFIX, STEM, TRANSACTION, Orders
from .report import Report
from .stopwatch import Run
from .throughput import repeats_of
from .tuning import CACHED_ROWS, debezium_reselect_tuning, debezium_table_tuning
from .turns import Entrant, Runs, jvm_warm_up_seconds, take_turns
from .workload import KEYS, Workload

_MIX = f"{TRANSACTION} a transaction: 50 inserts, 35 updates and 15 deletes"
_BYTES_FOR_A_CHANGE = 600  # about, as JSON of ten columns
_PLACEHOLDERS = {"unavailable.value.mode": "placeholder"}
_DEBEZIUMS_BACKENDS = """SELECT pid FROM pg_stat_activity
                         WHERE backend_type = 'client backend' AND application_name ~ '^Debezium'"""
_connector_names = (f"capture_{number}" for number in itertools.count(1))


def one_table(lab: Lab) -> Report:
    report = Report(f"Changes to a table of ten columns, {_MIX}; over 12 partitions.", COLUMNS)
    runs = _compare(lab, Orders(), ("native", "placeholder", "debezium"), ("wal2json", "avro"))
    add_runs(report, runs)
    add_rate_target(report, runs, 6, "native", "debezium")
    add_rate_target(report, runs, 0.95, "native", "placeholder")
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
    """Debezium sends a placeholder for a long value here, so the relay is told to do the same."""
    cases = {f"{size} kB": Orders(jsonb_size=1000 * size) for size in (1, 10)}
    return _cases(lab, "With a larger `jsonb` in the tenth column", cases, "placeholder")


def long_values(lab: Lab) -> Report:
    orders = Orders(jsonb_size=10_000, cycle=TRANSACTION * lab.scaled(100))
    report = Report(
        f"Updates that leave a `jsonb` of 10 kB as it is, {TRANSACTION} a transaction, to each of "
        f"{orders.cycle:,} rows in turn; over 12 partitions. Every record has the value.",
        COLUMNS,
    )
    runs = _compare(lab, orders, ("native", "debezium"), ("debezium-cache",))
    add_runs(report, runs)
    for debezium in DEBEZIUMS:
        add_rate_target(report, runs, 3, "native", debezium)
    return report


def connect_json(lab: Lab) -> Report:
    cases = {f"{n} columns": Orders(columns=n, format="connect_json") for n in (10, 100)}
    return _cases(lab, "As `connect_json`, with the schema in every record", cases)


def _cases(lab: Lab, caption: str, cases: Mapping[str, Orders], ours: str = "native") -> Report:
    report = Report(f"{caption}: the same changes to one table, over 12 partitions.", COLUMNS)
    for case, orders in cases.items():
        add_runs(report, _compare(lab, orders, (), (ours, "debezium"), case), case)
    return report


def _compare(
    lab: Lab, orders: Orders, main: Sequence[str], others: Sequence[str], case: str = ""
) -> Runs:
    repeats = repeats_of(lab, main, others)
    if not repeats:
        return {}
    with lab.named_topics(orders.topics, orders.partitions):
        entrants = {name: _entrant(lab, name, orders, count) for name, count in repeats.items()}
        return take_turns(lab, entrants, case)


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
    next_number = 0  # of a row, or with a cycle of an update

    def time_changes(changes: int) -> Run:
        nonlocal next_number
        first, numbers = next_number, changes if orders.cycle else changes // 2
        next_number += numbers
        write = orders.update if orders.cycle else orders.change
        backlog = Backlog(
            changes,
            changes if orders.cycle else changes * 115 // 100,
            orders.topics,
            lambda: write(session.server, first, changes),
            lambda offsets: orders.verify(lab, offsets, first, numbers)[1],
        )
        return drain_backlog(
            lab, _with_readers_of_values(session) if orders.cycle else session, backlog
        )

    if name == "debezium-cache":
        least = orders.cycle  # which fills the cache
    with _capturing(lab, name, orders) as session:
        warm_up_seconds = jvm_warm_up_seconds(lab, name, "changes")
        yield Entrant(time_changes, least, TRANSACTION, repeats, warm_up_seconds)
        session.check()


def _with_readers_of_values(session: Session) -> Session:
    """Debezium reads long values through a backend, which is its cost. The relay reads its own."""
    backends = [pid for (pid,) in session.server.sql(_DEBEZIUMS_BACKENDS)]
    return replace(session, pids=(*session.pids, *backends))


@contextmanager
def _capturing(lab: Lab, name: str, orders: Orders) -> Iterator[Session]:
    if name in DEBEZIUMS:
        cached_rows = CACHED_ROWS if name == "debezium-cache" else 0
        more = debezium_reselect_tuning(cached_rows) if orders.cycle else {}
        with lab.server() as server:
            orders.create(server)
            with debezium_connector(lab, server, orders, more=more) as connector:
                worker, reader = lab.debezium, contenders.slot_reader(server)
                yield Session(server, (worker.pid,), reader, lambda: worker.check(connector))
        return
    with ExitStack() as stack:
        settings, options = {"topic_prefix": PREFIX}, {}
        if name == "avro":
            name, settings["schema_registry"] = "native", stack.enter_context(Registry()).url
        elif name == "placeholder":
            name, options = "native", _PLACEHOLDERS
        relay = stack.enter_context(contenders.start_relay(lab, name, **settings))
        orders.create(relay.server)
        capture(relay, orders, options)
        yield contenders.relay_session(relay)


def capture(relay: Relay, orders: Orders, options: Mapping[str, str] | None = None) -> None:
    """Without a snapshot. The relay's topic_prefix must be PREFIX."""
    tables = ["finish", *(f"orders{table}" for table in range(orders.tables))]
    call = """SELECT pglsn_kafka.capture(name, format => %s, snapshot => false, options => %s)
              FROM unnest(%s::regclass[]) AS name"""
    relay.sql(call, [orders.format, json.dumps(options) if options else None, tables])
    relay.flush()


@contextmanager
def debezium_connector(
    lab: Lab,
    server: Postgres,
    orders: Orders,
    *,
    snapshot: bool = False,
    more: Mapping[str, object] | None = None,
) -> Iterator[str]:
    """Gives its name: once it streams, or at once if it takes a snapshot first."""
    name = next(_connector_names)
    settings = {
        **debezium_table_tuning(orders.tables * orders.partitions, orders.has_large_rows),
        **table_settings(schemas=orders.format == "connect_json"),
        "topic.prefix": PREFIX,
        # Two connectors with one prefix would wait minutes for each other's JMX names.
        "custom.metric.tags": f"connector={name}",
        "snapshot.mode": "initial" if snapshot else "no_data",
        **(more or {}),
        **lab.options.debezium_options,
    }
    tables = "public.orders[0-9]+,public.finish"
    with lab.debezium.connector(name, server, tables, settings, wait=not snapshot):
        yield name
