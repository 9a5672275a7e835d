"""Short chaos runs, and evidence that their checker notices what it should."""

import shutil
from dataclasses import replace

import pytest

from chaos.checker import Row, check
from chaos.run import Plan, make_kafka, run
from harness import Record
from harness.paths import cache_dir, locked, source_dir


@pytest.fixture(scope="module")
def started_cluster():
    with make_kafka() as cluster:
        yield cluster


@pytest.fixture
def run_chaos(started_cluster, stage, tmp_path):
    def run_plan(plan, stage=stage):
        started_cluster.start()
        log_path = tmp_path / "servers.log"
        try:
            return run(plan, stage, started_cluster, log_path)
        finally:
            print(*log_path.read_text().splitlines()[-300:], sep="\n")

    return run_plan


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "plan",
    [
        pytest.param(Plan(20, seed=1), id="at_least_once"),
        pytest.param(Plan(20, seed=2, delivery="exactly_once"), id="exactly_once"),
        pytest.param(
            Plan(15, seed=3, delivery="exactly_once", failover=True),
            id="failover",
            marks=pytest.mark.min_pg(17),
        ),
    ],
)
def test_promises_hold_under_faults(plan, run_chaos):
    result = run_chaos(plan)
    assert result.problems() == []
    assert result.tally.in_flight.total() > 0
    assert result.verdict.records > 0
    assert result.verdict.dead_letters > 0


@pytest.fixture
def hasty_stage(stage):
    """A build whose ledger yields a commit's LSN on receipt, before Kafka has its events."""
    copy = cache_dir() / "hasty-source"
    with locked(copy):
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(source_dir(), copy, ignore=shutil.ignore_patterns(".*", "test"))
        (copy / "test").symlink_to(source_dir() / "test")
        ledger = copy / "src/relay/ledger.c"
        careful = "ledger->tail ? &ledger->tail->mark : &ledger->confirmable"
        assert ledger.read_text().count(careful) == 1, "ledger_mark() changed; mutate it anew"
        ledger.write_text(ledger.read_text().replace(careful, "&ledger->confirmable"))
        return stage.installation.stage(source=copy)


@pytest.mark.timeout(600)
def test_a_relay_that_confirms_early_is_caught(run_chaos, hasty_stage):
    result = run_chaos(Plan(2, seed=4, weights={"terminate_in_outage": 1}), hasty_stage)
    assert "missing" in result.verdict.violations()


# The checker, on made-up data: two commits of two rows each, then one bad row.

A1, A2, B1, B2 = (Row(("t", None, b"%d" % n), commit=n // 2, index=n % 2) for n in range(4))
BAD = Row(("a b", None, b"bad"), commit=2, index=0, bad=True)
ROWS = [A1, A2, B1, B2, BAD]
MARKER = None  # takes up an offset, like the end of a Kafka transaction


def partition(*rows, number=0):
    return [
        Record("t", number, offset, None, row.event[2], [("pglsn-id", b"id" + row.event[2])], 0)
        for offset, row in enumerate(rows)
        if row is not MARKER
    ]


def violations(records, dead=(BAD,), exactly_once=False):
    verdict = check(ROWS, records, [row.event for row in dead], exactly_once=exactly_once)
    return {name: len(offenders) for name, offenders in verdict.violations().items()}


@pytest.mark.parametrize("exactly_once", [False, True])
def test_checker_accepts_a_faultless_delivery(exactly_once):
    assert violations(partition(A1, A2, MARKER, B1, B2), exactly_once=exactly_once) == {}


def test_checker_orders_each_partition_by_itself():
    assert violations(partition(B1, B2) + partition(A1, A2, number=1)) == {}


def test_checker_allows_a_replay_only_at_least_once():
    records = partition(A1, A2, B1, B2, A1, A2, B1, B2)
    assert violations(records) == {}
    assert violations(records, exactly_once=True) == {"duplicates": 4}


def test_checker_finds_missing_rows():
    assert violations(partition(B1, B2)) == {"missing": 2}
    assert violations(partition(A1, A2, B1, B2), dead=[]) == {"missing": 1}
    assert violations(partition(A1, B1, B2)) == {"missing": 1, "torn transactions": 1}


def test_checker_finds_what_was_never_committed():
    rolled_back = Row(("t", None, b"rolled back"), 9, 0)
    assert violations(partition(A1, A2, B1, B2, rolled_back)) == {"invented": 1}
    assert violations(partition(A1, A2, B1, B2), dead=[BAD, rolled_back]) == {"invented": 1}


@pytest.mark.parametrize("change", [{"topic": "other"}, {"key": b"k"}, {"value": b"3 "}])
def test_checker_finds_a_changed_record(change):
    *rest, last = partition(A1, A2, B1, B2)
    assert {"missing", "invented"} <= violations([*rest, replace(last, **change)]).keys()


def test_checker_finds_first_deliveries_out_of_order():
    assert violations(partition(A2, A1, B1, B2)) == {"out of order": 1}
    assert violations(partition(B1, B2, A1, A2, B1, B2)) == {"out of order": 2}


def test_checker_finds_a_commit_in_two_kafka_transactions():
    records = partition(A1, MARKER, A2, B1, B2)
    assert violations(records, exactly_once=True) == {"torn transactions": 1}


def test_checker_finds_wrong_dead_letters():
    assert violations(partition(A1, A2, B1), dead=[BAD, B2]) == {"wrong dead letters": 1}
    assert violations(partition(A1, A2, B1, B2), dead=[BAD, BAD]) == {"wrong dead letters": 1}


def test_checker_finds_wrong_ids():
    records = partition(A1, A2, B1, B2)
    renamed = replace(records[0], offset=4, header_list=[("pglsn-id", b"new")])
    assert violations([*records, renamed]) == {"wrong ids": 1}
    namesake = replace(records[3], header_list=records[0].header_list)
    assert violations([*records[:3], namesake]) == {"wrong ids": 1}
