"""One run: load, faults, a last flush and the verdict."""

import functools
import math
import random
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from itertools import chain
from pathlib import Path

from harness import Kafka, Stage, relay_settings, wait_until

from .account_checker import check_accounts
from .accounts import TABLE, Accounts
from .checker import Verdict, check
from .cluster import RELAY_LISTENER, Cluster
from .faults import AIMED_AT_SERVER, FAILOVER_WEIGHTS, IN_TABLES, OF_MIRRORS, WEIGHTS, Faults, draw
from .mirrors import Mirrors, verified_differences
from .remote import REMOTE_WEIGHTS, RemoteFaults, RemoteServers
from .retained import Retained
from .servers import Servers, Witness
from .workload import Workload

_PATIENCE = 8  # seconds without a delivery, after which the next fault comes anyway
_FAR_BEHIND = timedelta(seconds=3)  # the writers slow down, or a busy machine never catches up
_STALL_LIMIT = 180  # seconds without a delivery, after which the run fails
_CHECKPOINT_EVERY = 40  # faults
_HASTY_EVERY = 5  # every so many faults, one does not wait for the relay to recover from the last
_RUNNING = "SELECT 1 FROM pglsn_kafka.snapshots WHERE state = 'running'"


@dataclass(frozen=True)
class Plan:
    faults: int
    seed: int
    delivery: str = "at_least_once"
    failover: bool = False
    minutes: float = math.inf  # after which no more faults come
    weights: Mapping[str, int] | None = None  # instead of the usual mix
    remote: str | None = None  # the decoder with which the relay reads another server

    @property
    def mix(self) -> Mapping[str, int]:
        usual = REMOTE_WEIGHTS if self.remote else FAILOVER_WEIGHTS if self.failover else WEIGHTS
        return self.weights or usual

    @property
    def has_mirrors(self) -> bool:
        return not OF_MIRRORS.keys().isdisjoint(self.mix)


@dataclass
class Tally:
    injected: Counter[str] = field(default_factory=Counter)
    in_flight: Counter[str] = field(default_factory=Counter)  # those that hit work in flight
    seconds: dict[str, float] = field(default_factory=dict)  # until the next fault could come
    leaders_moved: int = 0
    in_snapshot: int = 0  # faults that came while one was running
    snapshots: int = 0
    retried: int = 0  # dead letters of the captured table
    deleted: int = 0  # by retention, while the faults went on
    retention_stops: int = 0
    checkpoint_seconds: float = 0
    mirrors: Counter[str] = field(default_factory=Counter)  # how often each thing happened there


@dataclass(frozen=True)
class Result:
    tally: Tally
    verdict: Verdict
    flaws: Counter[str]  # the reasons why committed rows should be dead letters
    incidents: list[str]  # such as crashes that were not ours, and the loss of the witness

    def problems(self) -> list[str]:
        return self.incidents + [
            f"{name}: {offender}"
            for name, offenders in self.verdict.violations().items()
            for offender in offenders[:5]
        ]


def run(
    plan: Plan,
    stage: Stage,
    kafka: Kafka,
    log_path: Path,
    progress: Callable[[str], None] = print,
) -> Result:
    """The times of the faults and the servers' logs end up in log_path, whatever happens."""
    cluster = Cluster(kafka, f"chaos-{uuid.uuid4().hex[:8]}")
    cluster.create_topics()
    brokers = kafka.address(RELAY_LISTENER)
    settings = relay_settings(stage, brokers, delivery=plan.delivery)
    servers = (
        RemoteServers(stage, {**settings, "pglsn_kafka.decoder": plan.remote}, cluster.captured)
        if plan.remote
        else Servers(stage, settings)
    )
    workload = Workload(
        lambda: servers.written, cluster.topics, plan.seed, only_rows=bool(plan.remote)
    )
    accounts = Accounts(lambda: servers.primary, cluster.captured, plan.seed, workload.gate)
    retained = Retained(lambda: servers.primary, cluster.retained, plan.seed, workload.gate)
    mirrors = Mirrors(lambda: servers.primary, cluster, plan.seed)
    diary: list[str] = []
    with ExitStack() as cleanup:
        cleanup.callback(
            lambda: log_path.write_text("\n".join(["==== faults", *diary, *servers.logs]))
        )
        cleanup.callback(workload.stop)
        cleanup.callback(accounts.stop)
        cleanup.callback(retained.stop)
        cleanup.callback(mirrors.stop)
        cleanup.callback(servers.destroy)
        servers.start(with_standby=plan.failover)
        witness = cleanup.enter_context(closing(Witness(servers.primary)))
        if plan.has_mirrors:
            mirrors.start()
        workload.start()
        if not plan.remote:
            accounts.start()
            retained.start()
        tally, problems = _inject_all(
            plan, servers, cluster, workload, mirrors, witness, diary, progress
        )
        workload.stop()
        workload.raise_failure()
        if plan.remote:
            servers.flush(_STALL_LIMIT)
        else:
            accounts.stop()
            retained.stop()
            if plan.has_mirrors and not mirrors.verdict.violations():
                _checkpoint(mirrors, workload, tally, diary)
            _finish_accounts(accounts, servers, tally)
            _finish_retained(retained, servers, tally)
        witness.check("by the end")
        flaws = workload.flaws()
        verdict = _judge(plan, servers, cluster, workload, accounts, retained)
        if plan.has_mirrors:
            mirrors.finish(verdict)
            tally.mirrors = mirrors.counts
            if not verdict.stale and (found := verified_differences(servers.primary, TABLE)):
                verdict.misjudged.append(f"{TABLE}: verify() invents {sorted(found.items())[:3]}")
    return Result(tally, verdict, flaws, [*servers.log_problems, *witness.losses, *problems])


def _judge(
    plan: Plan,
    servers: Servers,
    cluster: Cluster,
    workload: Workload,
    accounts: Accounts,
    retained: Retained,
) -> Verdict:
    """With a remote server, the captured table's topic has backfilled rows instead."""
    rows, records = workload.committed_rows(), cluster.records()
    others = cluster.kafka.scan(cluster.captured)
    exactly_once = plan.delivery == "exactly_once"
    judge = functools.partial(
        check, exactly_once=exactly_once, remade_topic=cluster.topics.fleeting
    )
    if isinstance(servers, RemoteServers):
        all_rows = chain(rows, servers.backfilled_rows())
        return judge(all_rows, chain(records, others), servers.dead_letters())
    verdict = judge(rows, records, servers.dead_letters())
    check_accounts(accounts.history(), accounts.versions(), others, verdict)
    retained.check(cluster.kafka.scan(cluster.retained), verdict)
    return verdict


def _finish_accounts(accounts: Accounts, servers: Servers, tally: Tally) -> None:
    accounts.raise_failure()
    servers.flush(_STALL_LIMIT)
    servers.relay.wait_snapshots(_STALL_LIMIT)
    accounts.retry_dead_letters()
    servers.flush(_STALL_LIMIT)
    tally.snapshots, tally.retried = accounts.snapshots, accounts.retried


def _finish_retained(retained: Retained, servers: Servers, tally: Tally) -> None:
    retained.finish(_STALL_LIMIT)
    servers.flush(_STALL_LIMIT)
    tally.deleted, tally.retention_stops = retained.deleted, retained.stops


def _checkpoint(mirrors: Mirrors, workload: Workload, tally: Tally, diary: list[str]) -> bool:
    """The other writers rest too, or their events and snapshots would slow each of its steps."""
    started = time.monotonic()
    _note(diary, "checkpoint")
    with workload.gate.closed():
        has_passed = mirrors.checkpoint()
    tally.checkpoint_seconds += time.monotonic() - started
    return has_passed


def _note(diary: list[str], what: str) -> None:
    diary.append(f"{datetime.now(timezone.utc):%F %T.%f} UTC {what}")


def _inject_all(
    plan: Plan,
    servers: Servers,
    cluster: Cluster,
    workload: Workload,
    mirrors: Mirrors,
    witness: Witness,
    diary: list[str],
    progress: Callable[[str], None],
) -> tuple[Tally, list[str]]:
    chance = random.Random(plan.seed)
    kinds = draw(plan.mix, plan.faults, chance)
    watch = _Watch(servers, workload)
    faults = (
        RemoteFaults(servers, cluster, workload, mirrors, chance, watch.await_delivery)
        if isinstance(servers, RemoteServers)
        else Faults(servers, cluster, workload, mirrors, chance, watch.await_delivery)
    )
    tally = Tally()
    started = time.monotonic()
    try:
        watch.await_delivery()
        for number, kind in enumerate(kinds, 1):
            before = time.monotonic()
            if before - started > plan.minutes * 60:
                break
            faults.prepare(kind)
            tally.in_flight[kind] += watch.catch_in_flight()
            tally.in_snapshot += bool(servers.query(_RUNNING))
            _note(diary, f"{number} {kind}")
            witness.check(f"before fault {number}, {kind}")
            faults.inject(kind)
            if kind not in AIMED_AT_SERVER:
                witness.check(f"in fault {number}, {kind}")
            if kind in AIMED_AT_SERVER or kind.startswith("promote"):
                witness.move_to(servers.primary)
            tally.injected[kind] += 1
            next_kind = kinds[number] if number < len(kinds) else None
            if next_kind in IN_TABLES or (number + 1) % _HASTY_EVERY == 0:
                watch.skip_recovery()
            else:
                watch.await_recovery(kind)
            workload.raise_failure()
            tally.seconds[kind] = tally.seconds.get(kind, 0) + time.monotonic() - before
            if plan.has_mirrors and next_kind and number % _CHECKPOINT_EVERY == 0:
                faults.await_topics()
                if not _checkpoint(mirrors, workload, tally, diary):
                    break
            if number % 50 == 0:
                progress(f"{number} faults after {time.monotonic() - started:.0f} s")
    finally:
        faults.heal()
    watch.await_delivery()
    tally.leaders_moved = cluster.leaders_moved
    return tally, faults.problems


class _Watch:
    """Paces faults and writers by the relay's statistics, which play no part in the verdict."""

    def __init__(self, servers: Servers, workload: Workload) -> None:
        self._servers = servers
        self._workload = workload
        self._delivered_at = time.monotonic()
        self._delivering = False

    def await_delivery(self, timeout: float = _STALL_LIMIT) -> None:
        """Wait until one and the same relay process is seen to deliver more."""
        seen: dict[int, int] = {}

        def delivers() -> bool:
            stats = self._servers.stats()
            self._workload.slow = (stats.get("lag") or timedelta()) > _FAR_BEHIND
            if stats.get("state") != "streaming":
                return False
            delivered = stats["events_delivered"]
            return bool(delivered > seen.setdefault(stats["pid"], delivered))

        self._delivering = False
        wait_until(delivers, timeout, lambda: f"a delivery; stats: {self._servers.stats()}", 0.03)
        self._delivering = True
        self._delivered_at = time.monotonic()

    def skip_recovery(self) -> None:
        self._delivering = False

    def await_recovery(self, kind: str) -> None:
        try:
            self.await_delivery(_PATIENCE)
        except TimeoutError as error:
            if time.monotonic() - self._delivered_at > _STALL_LIMIT:
                raise TimeoutError(f"the relay has stalled; last fault {kind}: {error}") from None

    def catch_in_flight(self) -> bool:
        """Look for a moment when a relay that has been delivering has events that await Kafka."""
        deadline = time.monotonic() + 0.5
        while self._delivering and time.monotonic() < deadline:
            stats = self._servers.stats()
            if stats.get("state") == "streaming" and stats["events_in_flight"]:
                return True
            time.sleep(0.003)
        return False
