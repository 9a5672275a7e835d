"""The section on trouble: what missing topics, rejected records and a huge row cost."""

import os
import random
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness import Relay, wait_until
from harness.process import run

from .contenders import MEMORY_LIMIT_MB, relay_session, start_relay
from .drain import drain, freeze_reader
from .lab import Lab, socket_conninfo
from .meter import Meter, SharedMemory, highest_private_mb, private_mb
from .programs import program
from .report import Report, number, percentile_99, spread
from .workload import Workload

_BROKER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": True,
    "broker.session.timeout.ms": 6000,  # once killed, it cannot come back any sooner
}
_TIMEOUT = 600
_KEPT_LIMIT_MB = 8
_COMPACTED = {"cleanup.policy": "compact"}  # such a topic rejects a record that has no key
_SIZE = 200
_WIDE = """
CREATE TABLE wide (topic text, key text, payload text, part int);
ALTER TABLE wide ALTER payload SET STORAGE EXTERNAL;
SELECT pglsn_kafka.add_route('wide', key_column => 'key', partition_column => 'part');
"""


@dataclass(frozen=True)
class Rejection:
    what: str
    rows: int
    every: int
    bad_partition: bool = False  # otherwise a rejected row has no key
    config_denied: bool = False


_REJECTIONS = (
    Rejection("1 in 100 rejected", 20_000, every=100),
    Rejection("all rejected", 20_000, every=1),
    Rejection("1 in 100 for no partition", 20_000, every=100, bad_partition=True),
    Rejection("1 in 100 rejected, no DescribeConfigs", 2000, every=100, config_denied=True),
)


def trouble(shared: Lab) -> Report:
    options = replace(shared.options, repeats=shared.options.few_repeats)
    report = Report(
        "With the native decoder and `at_least_once`, unless a row says otherwise.",
        ["", "figure"],
    )
    # The other sections' broker should neither check ACLs nor be killed. The case that kills this
    # one is last, because its JVM comes back cold.
    with Lab(shared.installation, options, _BROKER) as lab:
        for case, names in (
            (_topic_for_each_row, ["native"]),
            (_latency_beside_rejections, ["native"]),
            (_rejected_rows, ["native", "exactly-once"]),
            (_drain_beside_small_limit, ["native"]),
            (_huge_row, ["native", "wal2json"]),
            (_fast_stop, ["native"]),
        ):
            if chosen := lab.chosen(names):
                started = time.monotonic()
                what = case.__name__.replace("_", " ").strip()
                shared.attempt(what, partial(case, lab, report, chosen))
                print(f"  {what}: took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return report


def _topic_for_each_row(lab: Lab, report: Report, names: Sequence[str]) -> None:
    (name,) = names
    few = lab.scaled(4000, least=2)
    seconds = []
    for rows in (few, 10 * few):
        what = f"a missing topic for each of {rows:,} rows"
        cores, peak_mb = _cost_of_waiting(lab, name, rows)
        with _relay(lab, name, missing_topic_timeout="100ms") as relay:
            seconds.append(_time_delivery(relay, _insert(rows, "'missing.' || n")))
            _check_letters(relay, "missing.%", _payloads(range(1, rows + 1)))
            _check_healthy(lab, relay)
        report.rows += [
            [f"{what}: CPU once settled", f"{cores:.1%} of a core"],
            [f"{what}: peak MB", f"{peak_mb:.1f}"],
            [f"{what}: seconds to dead letters", number(seconds[-1])],
        ]
        report.at_most(0.05, f"{what}: cores once settled", cores)
        report.at_most(1, f"{what}: peak memory / (max_buffer + 32 MB)", peak_mb, MEMORY_LIMIT_MB)
    report.at_most(12, "missing topics: time, ten times the rows", seconds[1], seconds[0])


def _cost_of_waiting(lab: Lab, name: str, rows: int) -> tuple[float, float]:
    """The cores in use once every topic is known to be missing, and the peak memory."""
    seconds = lab.scaled(2)
    with _relay(lab, name) as relay:
        session = relay_session(relay)
        with Meter(*session.pids) as whole:
            relay.sql(_insert(rows, "'missing.' || n"))
            relay.wait_state("retrying", f"In all, {rows} topics", _TIMEOUT)
            time.sleep(lab.scaled(2))
            with Meter(*session.pids) as settled:
                time.sleep(seconds)
            _check_healthy(lab, relay)
        session.check()
    return settled.cpu_seconds / seconds, whole.peak_mb


def _latency_beside_rejections(lab: Lab, report: Report, names: Sequence[str]) -> None:
    (name,) = names
    alone, beside = [], []
    with _relay(lab, name) as relay:
        for _ in range(lab.options.repeats):
            alone.append(_latencies(lab, relay))
            strict = lab.new_topic(_COMPACTED)
            with _trickle(relay, strict, rows=1) as sent:
                beside.append(_latencies(lab, relay))
            _check_letters(relay, strict, sent)
            _check_records(lab, strict, [])
    for figure, pick in (("median", median), ("99th percentile", percentile_99)):
        calm, troubled = ([pick(each) for each in runs] for runs in (alone, beside))
        what = f"{figure} ms at 5,000 a second"
        report.rows += [
            [f"{what}, alone", spread(calm)],
            [f"{what}, beside 5 rejected a second", spread(troubled)],
        ]
        report.at_most(2, f"{figure}, beside rejections / alone", median(troubled), median(calm))


def _latencies(lab: Lab, relay: Relay) -> list[float]:
    """Milliseconds for each event of a healthy topic, after its first second."""
    rate = 5000
    events = rate * (1 + lab.scaled(3))
    command = [program("latency"), lab.kafka.bootstrap, lab.new_topic(), rate, events]
    lines = run([*map(str, command), socket_conninfo(relay.server)]).stdout.splitlines()
    return [int(line.split()[1]) / 1000 for line in lines[rate:]]


def _rejected_rows(lab: Lab, report: Report, names: Sequence[str]) -> None:
    modes = {"native": "at_least_once", "exactly-once": "exactly_once"}
    with ExitStack() as stack:
        relays = {modes[name]: stack.enter_context(_relay(lab, name)) for name in names}
        for rejection in _REJECTIONS:
            rejection = replace(rejection, rows=lab.scaled(rejection.rows, least=rejection.every))
            what = f"{rejection.rows:,} rows, {rejection.what}"
            runs: dict[str, list[tuple[float, int]]] = {mode: [] for mode in relays}
            for _ in range(lab.options.repeats):
                for mode, relay in relays.items():
                    runs[mode].append(_reject(lab, relay, rejection))
            middle = {}
            for mode, each in runs.items():
                times = [1000 * seconds for seconds, _ in each]
                middle[mode] = median(times)
                report.rows.append([f"{what}: ms, {mode}", spread(times)])
            ratio = f"{what}: time, exactly_once / at_least_once"
            report.at_most(5, ratio, middle.get("exactly_once"), middle.get("at_least_once"))
            restarts = sum(count for each in runs.values() for _, count in each)
            report.at_most(0, f"{what}: restarts", restarts)


def _reject(lab: Lab, relay: Relay, rejection: Rejection) -> tuple[float, int]:
    """The seconds that the rows took, and the restarts of the relay or else of its sender."""
    topic = lab.new_topic(None if rejection.bad_partition else _COMPACTED)
    if rejection.config_denied:
        _deny_config(lab, topic)
    relay.sql(_insert(1, f"'{topic}'"))  # so that finding the topic is not timed
    relay.flush(_TIMEOUT)
    bad = f"n % {rejection.every} = 0"
    if rejection.bad_partition:
        insert = _insert(rejection.rows, f"'{topic}'", part=f"CASE WHEN {bad} THEN 7 ELSE 0 END")
    else:
        insert = _insert(rejection.rows, f"'{topic}'", key=f"CASE WHEN NOT {bad} THEN n END")
    restarts, sender = relay.stats()["restarts"], relay.sender_pid()

    seconds = _time_delivery(relay, insert)

    numbers = range(1, rejection.rows + 1)
    _check_records(lab, topic, _payloads([1, *(n for n in numbers if n % rejection.every)]))
    _check_letters(relay, topic, _payloads([n for n in numbers if n % rejection.every == 0]))
    return seconds, max(relay.stats()["restarts"] - restarts, int(relay.sender_pid() != sender))


def _deny_config(lab: Lab, topic: str) -> None:
    rules = {
        AclOperation.ALL: AclPermissionType.ALLOW,
        AclOperation.DESCRIBE_CONFIGS: AclPermissionType.DENY,
    }
    whom = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, "User:*", "*")
    acls = [AclBinding(*whom, *rule) for rule in rules.items()]
    for future in lab.admin.create_acls(acls).values():
        future.result()

    def is_denied() -> bool:
        try:
            lab.kafka.topic_config(topic)
        except KafkaException as error:
            return bool(error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED)
        return False

    wait_until(is_denied, 30, "the broker to apply the ACL")


def _drain_beside_small_limit(lab: Lab, report: Report, names: Sequence[str]) -> None:
    (name,) = names
    workload = Workload(lab.scaled(400_000), writers=2)
    calm, troubled = [], []
    # Two relays, because one would remember the limit in its runs alone.
    with lab.topics(1) as topics, _relay(lab, name) as first, _relay(lab, name) as second:
        alone, beside = relay_session(first), relay_session(second)
        for session in (alone, beside):
            drain(lab, session, replace(workload, events=workload.events // 5), topics)
        for _ in range(lab.options.repeats):
            calm.append(drain(lab, alone, workload, topics).rate)
            small = lab.new_topic({"max.message.bytes": 1000})
            with _trickle(second, small, rows=50) as sent:
                troubled.append(drain(lab, beside, workload, topics).rate)
            _check_records(lab, small, sent, may_repeat=True)
        alone.check()
        beside.check()
    what = f"events a second, {workload.events:,} for a healthy topic"
    report.rows += [
        [f"{what}, alone", spread(calm)],
        [f"{what}, beside a small max.message.bytes", spread(troubled)],
    ]
    what = "events a second, beside a small max.message.bytes / alone"
    report.at_least(0.8, what, median(troubled), median(calm))


def _huge_row(lab: Lab, report: Report, names: Sequence[str]) -> None:
    size_mb = lab.scaled(200, least=2)
    for name in names:
        peak_mb, kept_mb = _cost_of_row(lab, name, size_mb)
        what = f"one row of {size_mb} MB, {name}"
        report.rows += [
            [f"{what}: peak MB", f"{peak_mb:.1f}"],
            [f"{what}: MB kept afterwards", f"{kept_mb:.1f}"],
        ]
        report.at_most(3, f"{what}: peak memory / its size", peak_mb, size_mb)
        report.at_most(_KEPT_LIMIT_MB, f"{what}: MB kept afterwards", kept_mb)


def _cost_of_row(lab: Lab, name: str, size_mb: int) -> tuple[float, float]:
    """How far the row raised the memory of relay and sender: at the peak, and for good."""
    megabyte = random.Random(1).randbytes(1 << 19).hex()
    topic = lab.new_topic()
    with _relay(lab, name) as relay:
        pids = relay_session(relay).pids
        shared = SharedMemory(pids)
        private_before = {pid: private_mb(pid) for pid in pids}
        before = sum(private_before.values()) + shared.mb()

        def kept_mb() -> float:
            return sum(map(private_mb, pids)) + shared.mb() - before

        with Meter(*pids) as meter:
            insert = "INSERT INTO wide VALUES (%s, 'k', repeat(%s, %s))"
            relay.sql(insert, [topic, megabyte, size_mb])
            relay.flush(_TIMEOUT)
        # Samples can miss a short peak. The kernel's records cannot, but to add them up would count
        # the shared pages that each process had mapped at its peak once for each.
        highest = (highest_private_mb(pid) - private_before[pid] for pid in pids)
        peak_mb = max(meter.peak_mb - before, *highest)
        with suppress(TimeoutError):
            wait_until(lambda: kept_mb() < _KEPT_LIMIT_MB, 10)
        intact = "SELECT md5(d.payload) = md5(w.payload) FROM pglsn_kafka.dead_letters d, wide w"
        if relay.sql(intact) != [(True,)]:
            raise RuntimeError("the large row is not the one dead letter, byte for byte")
        _check_healthy(lab, relay)
        return peak_mb, kept_mb()


def _fast_stop(lab: Lab, report: Report, names: Sequence[str]) -> None:
    (name,) = names
    topics = 30
    with _relay(lab, name, missing_topic_timeout="3s") as relay:
        relay.sql(_insert(topics, "'missing.' || n"))
        relay.wait_state("retrying", "does not exist")
        lab.kafka.kill()
        relay.wait_state("retrying", "no Kafka broker")
        wait_until(lambda: relay.stats()["lag"].total_seconds() > 4, 30, "the timeout to pass")
        start = time.monotonic()
        relay.server.stop("fast", _TIMEOUT)
        seconds = time.monotonic() - start

        lab.kafka.start()
        relay.server.start()
        wait_until(lambda: relay.stats().get("pid"), 60, "the relay")
        relay.flush(_TIMEOUT)
        _check_letters(relay, "missing.%", _payloads(range(1, topics + 1)))
    what = f"fast stop with {topics} missing topics and the broker down: seconds"
    report.rows.append([what, number(seconds)])
    report.at_most(5, what, seconds)


@contextmanager
def _relay(lab: Lab, name: str, **settings: object) -> Iterator[Relay]:
    """One that has delivered something, and also relays `wide`, with a key and a partition."""
    with start_relay(lab, name, **settings) as relay:
        relay.sql(_WIDE)
        _check_healthy(lab, relay)
        relay.flush(_TIMEOUT)
        yield relay


def _insert(rows: int, topic: str, key: str = "n", part: str = "NULL::int") -> str:
    """A statement for the rows n = 1 and on. The other arguments are SQL expressions."""
    return f"""INSERT INTO wide SELECT {topic}, {key}, lpad(n::text, {_SIZE}, '0'), {part}
               FROM generate_series(1, {rows}) AS n"""


def _payloads(numbers: Sequence[int]) -> list[bytes]:
    return [b"%0*d" % (_SIZE, n) for n in numbers]


def _time_delivery(relay: Relay, insert: str) -> float:
    """Seconds from letting the reader go until each row is in Kafka or a dead letter."""
    session = relay_session(relay)
    with relay.connect() as connection:
        freeze_reader(session)
        connection.execute(insert)
        start = time.monotonic()
        os.kill(session.reader, signal.SIGCONT)
        flush = "SELECT pglsn_kafka.flush(make_interval(secs => %s))"
        if connection.execute(flush, [_TIMEOUT]).fetchone() != (True,):
            raise TimeoutError(f"the rows were not delivered: {relay.stats()}")
        return time.monotonic() - start


@contextmanager
def _trickle(relay: Relay, topic: str, rows: int) -> Iterator[list[bytes]]:
    """Commit some rows without a key five times a second. Gives their payloads, once flushed."""
    sent: list[bytes] = []
    done = threading.Event()

    def write() -> None:
        insert = "INSERT INTO wide (topic, payload) SELECT %s, unnest(%s::text[])"
        due = time.monotonic()
        with relay.connect() as connection:
            while not done.wait(max(due - time.monotonic(), 0)):
                payloads = _payloads(range(len(sent), len(sent) + rows))
                connection.execute(insert, [topic, [each.decode() for each in payloads]])
                sent.extend(payloads)
                due += 0.2

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield sent
        finally:
            done.set()
        writer.result()
    relay.flush(_TIMEOUT)


def _check_healthy(lab: Lab, relay: Relay) -> None:
    topic = lab.new_topic()
    sent = relay.emit(5, topic)
    lab.kafka.consume(topic, len(sent), _TIMEOUT)
    _check_records(lab, topic, sent)


def _check_records(lab: Lab, topic: str, sent: Sequence[bytes], may_repeat: bool = False) -> None:
    lab.await_commit([topic])
    values = [record.value for record in lab.kafka.read_all(topic)]
    _compare(f"records in {topic}", list(dict.fromkeys(values)) if may_repeat else values, sent)


def _check_letters(relay: Relay, topic_pattern: str, sent: Sequence[bytes]) -> None:
    query = "SELECT payload FROM pglsn_kafka.dead_letters WHERE topic LIKE %s ORDER BY event_id"
    letters = [payload for (payload,) in relay.sql(query, [topic_pattern])]
    _compare(f"dead letters for {topic_pattern}", letters, sent)


def _compare(what: str, found: Sequence[bytes | None], wanted: Sequence[bytes]) -> None:
    if found != wanted:
        pairs = enumerate(zip(found, wanted, strict=False))
        first = next((at for at, (a, b) in pairs if a != b), min(len(found), len(wanted)))
        raise RuntimeError(f"{len(found)} {what} for {len(wanted)}; they differ from index {first}")
