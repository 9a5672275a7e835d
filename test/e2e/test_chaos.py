"""Short chaos runs, and evidence that their checker notices what it should."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import pytest

from chaos.account_checker import PLACEHOLDER, Change, check_accounts
from chaos.checker import Row, Verdict, check
from chaos.cluster import make_kafka
from chaos.faults import FAILOVER_WEIGHTS, WEIGHTS
from chaos.mirror_checker import Cause, check_sightings, differences, judge, sight
from chaos.remote import REMOTE_WEIGHTS
from chaos.run import Plan, run
from chaos.servers import Witness, sender_bugs
from harness import Postgres, Record
from harness.paths import source_dir

pytestmark = pytest.mark.slow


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


def once_each(weights: Mapping[str, int], *but: str) -> dict[str, int]:
    return {kind: 1 for kind in weights if kind not in but}


# The slow faults are shared out. test_sender.py has a sender that hangs, in both modes.
# A gap makes every table stale, so the run that shows tables mending by themselves has none.
AT_LEAST_ONCE = once_each(WEIGHTS, "hang_sender", "kill_broker", "recreate_topic", "open_gap")
EXACTLY_ONCE = once_each(
    WEIGHTS, "hang_sender", "terminate_in_outage", "skip_topic", "remake_captured_topic"
)
FAILOVER = once_each(
    FAILOVER_WEIGHTS,
    *("hang_sender", "kill_broker", "terminate_in_outage", "restart_server"),
    *("forbid_topic", "recreate_topic", "skip_topic", "remake_captured_topic"),
)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "plan",
    [
        pytest.param(Plan(len(AT_LEAST_ONCE), 1, weights=AT_LEAST_ONCE), id="at_least_once"),
        pytest.param(
            Plan(len(EXACTLY_ONCE), 2, "exactly_once", weights=EXACTLY_ONCE),
            id="exactly_once",
            marks=pytest.mark.native,
        ),
        pytest.param(
            Plan(len(FAILOVER), 3, "exactly_once", failover=True, weights=FAILOVER),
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
    assert result.verdict.changes > 0
    assert result.verdict.retained > 0
    assert result.tally.in_snapshot > 0
    mirrors = result.tally.mirrors
    assert mirrors["records compacted away"] > 0
    assert mirrors["records followed: with a value read again"] > 0
    assert mirrors["table: stale, and differed"] + mirrors["repair() amid faults: keys sent"] > 0
    if plan.weights == AT_LEAST_ONCE:
        assert mirrors["table: mended by itself"] > 0


REMOTE = once_each(
    REMOTE_WEIGHTS,
    *("hang_sender", "kill_broker", "terminate_in_outage", "lose_link", "move_leaders"),
    *("forbid_topic", "recreate_topic", "skip_topic", "freeze_broker"),
)


@pytest.mark.timeout(600)
def test_promises_hold_with_a_remote_server(run_chaos):
    result = run_chaos(Plan(len(REMOTE), 5, "exactly_once", weights=REMOTE, remote="pgoutput"))
    assert result.problems() == []
    assert result.tally.in_flight.total() > 0
    assert result.verdict.records > 0


@pytest.fixture
def hasty_stage(stage):
    """A build whose ledger yields a commit's LSN on receipt, before Kafka has its events."""
    name = "src/relay/deliver/ledger.c"
    ledger = (source_dir() / name).read_text()
    careful = "stretch_after(ledger, ledger->unsettled.last), lsn,"
    assert ledger.count(careful) == 1, "ledger_add_resume_point() changed; mutate it anew"
    return stage.installation.stage(replaced={name: ledger.replace(careful, "&ledger->done, lsn,")})


@pytest.mark.timeout(600)
def test_a_relay_that_confirms_early_is_caught(run_chaos, hasty_stage):
    result = run_chaos(Plan(2, seed=4, weights={"terminate_in_outage": 1}), hasty_stage)
    assert "missing" in result.verdict.violations()


def test_the_witness_notices_a_cut(postgres: Postgres) -> None:
    with closing(Witness(postgres)) as witness:
        witness.check("at first")
        postgres.restart()
        witness.check("in a restart")
        witness.check("afterwards")

    (loss,) = witness.losses
    assert "in a restart" in loss


def test_a_senders_own_crash_is_told_from_a_kill() -> None:
    lines = [f"the sender process was ended by signal {number} (...)" for number in (9, 10, 6, 11)]
    assert sender_bugs("\n".join(lines)) == lines[2:]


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


def violations(records, dead=(BAD,), exactly_once=False, rows=ROWS, **more):
    verdict = check(rows, records, [row.event for row in dead], exactly_once=exactly_once, **more)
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


def test_checker_lets_a_record_of_a_remade_topic_be_late_if_the_later_ones_follow():
    assert violations(partition(A2, A1, A2, B1, B2), remade_topic="t") == {}
    assert violations(partition(A2, B1, A1, A2, B2), remade_topic="t") == {"out of order": 1}


def test_checker_finds_first_deliveries_out_of_order():
    assert violations(partition(A2, A1, B1, B2)) == {"out of order": 1}
    assert violations(partition(B1, B2, A1, A2, B1, B2)) == {"out of order": 2}


def test_checker_finds_a_commit_in_two_kafka_transactions():
    records = partition(A1, MARKER, A2, B1, B2)
    assert violations(records, exactly_once=True) == {"torn transactions": 1}


def test_checker_finds_wrong_dead_letters():
    assert violations(partition(A1, A2, B1), dead=[BAD, B2]) == {"wrong dead letters": 1}
    assert violations(partition(A1, A2, B1, B2), dead=[BAD, BAD]) == {"wrong dead letters": 1}


def test_checker_finds_a_bad_row_that_was_delivered() -> None:
    records = partition(A1, A2, B1, B2, BAD)
    records[-1] = replace(records[-1], topic=BAD.event[0])
    assert violations(records) == {"invented": 1}


def test_checker_finds_a_record_outside_the_partition_it_named() -> None:
    rows = [replace(A1, partition=1), BAD]
    assert violations(partition(A1, number=1), rows=rows) == {}
    assert violations(partition(A1), rows=rows) == {"invented": 1, "missing": 1}


def test_checker_wants_a_skipped_row_as_a_dead_letter() -> None:
    rows = [replace(A1, skipped=True), A2]
    assert violations(partition(A2), [A1], True, rows) == {}
    assert violations(partition(A2), [], True, rows) == {"missing": 1, "wrong dead letters": 1}
    assert violations(partition(A2, A1), [A1], True, rows) == {"duplicates": 1}


def test_checker_finds_wrong_ids():
    records = partition(A1, A2, B1, B2)
    renamed = replace(records[0], offset=4, header_list=[("pglsn-id", b"new")])
    assert violations([*records, renamed]) == {"wrong ids": 1}
    namesake = replace(records[3], header_list=records[0].header_list)
    assert violations([*records[:3], namesake]) == {"wrong ids": 1}


# The captured table's checker. Key 1 is there before a snapshot, is updated, changes unseen before
# another snapshot, and is updated again.

HISTORY = [
    Change(1, 1, "c", "quiet"),
    Change(1, 2, "u", "stream"),
    Change(1, 3, "u", "quiet"),
    Change(1, 4, "u", "stream"),
]


def captured(events, history=HISTORY, table=None):
    """Each event is an operation and a version, and its text is its id."""
    records = []
    for offset, event in enumerate(events.split()):
        source = {"snapshot": "incremental" if event[0] == "r" else "false"}
        after = None if event[0] == "d" else {"version": int(event[1])}
        value = json.dumps({"op": event[0], "after": after, "source": source}).encode()
        headers = [("pglsn-id", event.encode())]
        records.append(Record("t", 0, offset, b'{"id":1}', value, headers, 0))
    verdict = Verdict(exactly_once=False)
    check_accounts(history, {1: 4} if table is None else table, records, verdict)
    return {name: len(offenders) for name, offenders in verdict.violations().items()}


def test_checker_judges_a_captured_table():
    for right in ("r1 u2 r3 u4", "u2 u4", "u2 r2 u4 r4", "r1 u2 u4 u2 u4"):
        assert captured(right) == {}
    assert captured("r1 u4") == {"missing": 1}
    assert captured("u2 r1 u4") == {"out of order": 1}
    assert captured("r3 u2 u4") == {"out of order": 1}
    assert captured("u2 u3 u4") == {"invented": 1}
    assert captured("u2 u4 u2") == {"stale keys": 1}
    assert captured("r3", HISTORY[:3:2], {1: 3}) == {"missing": 1}
    deleted = [*HISTORY, Change(1, 5, "d", "stream")]
    assert captured("u2 u4 d", deleted, {}) == {}
    assert captured("u2 u4 d r4", deleted, {}) == {"out of order": 1, "stale keys": 1}


# The mirrored tables' checker. Row 1 is truncated, inserted again, updated and deleted.


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


LIVES = [
    Change(1, 2, "u", "stream", md5("two")),
    Change(1, 3, "d", "stream"),
    Change(1, 4, "u", "stream", md5("four")),
    Change(1, 5, "u", "stream", md5("five")),
    Change(1, 6, "d", "stream"),
]
STORIES = {2: "two", 4: "four", 5: "five"}


def flat_record(key, row, id=0, reread=False):
    headers = [("pglsn-id", b"0-%04d" % id), *[("pglsn-reread", b"story")] * reread]
    value = row and json.dumps({"id": key, **row}).encode()
    return Record("t", 0, 0, b'{"id":%d}' % key, value, headers, 0)


def followed(records, history=LIVES):
    verdict = Verdict(exactly_once=False)
    check_sightings("t", history, map(sight, records), verdict)
    return {name: len(offenders) for name, offenders in verdict.violations().items()}


def versions(text, ids=range(99)):
    rows = [None if word == "d" else int(word) for word in text.split()]
    return [
        flat_record(1, row and {"version": row, "story": STORIES[row]}, id)
        for row, id in zip(rows, ids, strict=False)
    ]


def test_checker_finds_a_delete_of_a_live_row():
    for right in ("2 d d 4 5 d", "2 4 5 d", "d 4", "2 d 5", "2 d"):
        assert followed(versions(right)) == {}
    assert followed(versions("2 4 d 5 d")) == {"wrong deletes": 1}
    assert followed(versions("2 d 2")) == {"wrong deletes": 1}
    assert followed(versions("2 d 4 5 d"), LIVES[:-1]) == {"wrong deletes": 1}
    assert followed(versions("d"), LIVES[:1]) == {"wrong deletes": 1}
    replayed = versions("2 d 4 d 4 5", ids=[1, 2, 3, 2, 3, 4])
    assert followed(replayed) == {}


def test_checker_finds_a_long_value_that_the_row_did_not_have():
    def found(version, story, reread, history=LIVES):
        return followed([flat_record(1, {"version": version, "story": story}, 0, reread)], history)

    assert found(4, "five", reread=True) == found(4, PLACEHOLDER, reread=False) == {}
    assert found(4, "five", reread=False) == {"invented": 1}
    assert found(4, "two", reread=True) == {"invented": 1}
    assert found(7, "five", reread=False) == {"invented": 1}
    assert found(4, PLACEHOLDER, reread=False, history=LIVES[:-1]) == {"invented": 1}


def test_checker_compares_a_table_with_its_topic():
    rows = [{"id": id, "amount": Decimal("1.5000")} for id in (1, 2, 3, 4, 5)]
    right, old_scale = {"amount": "Opg="}, {"amount": "AJY="}
    records = [
        *(flat_record(1, old_scale), flat_record(1, right)),
        *(flat_record(2, right), flat_record(2, old_scale)),
        *(flat_record(3, right), flat_record(3, None)),
        flat_record(5, {**right, "dropped": 1}),
        flat_record(6, right),
        *(flat_record(7, right), flat_record(7, None)),
    ]
    expected = {2: "different", 3: "missing", 4: "missing", 5: "different", 6: "extra"}
    assert differences(rows, records) == expected


def test_checker_judges_a_tables_state():
    def broken(causes, state, found, verified=None):
        verdict = judge(set(causes), state, found, found if verified is None else verified)
        return [name.split()[0] for name in verdict.violations()]

    extra, missing = {1: "extra"}, {1: "missing"}
    assert broken([Cause.DDL, Cause.NEW_TOPIC], "streaming", {}) == []
    assert broken([Cause.GAP], "stale", extra) == []
    assert broken([Cause.SUPPRESSION], "stale", missing) == []
    assert broken([Cause.TRUNCATION], "streaming", extra) == ["unmarked"]
    assert broken([Cause.DDL], "stale", {}) == broken([], "stale", {}) == ["unmended"]
    assert broken([Cause.GAP], "stale", missing) == ["unmended"]
    assert broken([Cause.GAP], "stale", extra, verified={}) == ["misjudged"]
    assert broken([], "streaming", {}, verified=missing) == ["misjudged"]
