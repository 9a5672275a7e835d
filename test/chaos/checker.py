"""Compares what was committed with what came out. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from harness import Record

# An event is its topic, key and payload, so one that was changed on the way is missing and
# invented at once. No two rows have the same payload.
Event = tuple[str | None, bytes | None, bytes | None]


@dataclass(frozen=True, slots=True)
class Row:
    event: Event
    commit: int  # its transaction's place in commit order
    index: int  # its place in the transaction
    bad: bool = False  # Kafka cannot take it
    skipped: bool = False  # it waited for its topic when skip_topic() was called
    partition: int | None = None  # if the row names one


@dataclass
class Verdict:
    """The lists hold a description of each offender."""

    exactly_once: bool
    rows: int = 0
    transactions: int = 0
    records: int = 0
    dead_letters: int = 0
    changes: int = 0  # of the captured table
    reads: int = 0  # its rows that snapshots sent
    retained: int = 0  # rows of the table with retention
    duplicates: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    invented: list[str] = field(default_factory=list)
    out_of_order: list[str] = field(default_factory=list)
    torn: list[str] = field(default_factory=list)
    wrong_dead_letters: list[str] = field(default_factory=list)
    wrong_ids: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    deleted_unsent: list[str] = field(default_factory=list)
    wrong_deletes: list[str] = field(default_factory=list)
    unmarked: list[str] = field(default_factory=list)
    unmended: list[str] = field(default_factory=list)
    misjudged: list[str] = field(default_factory=list)

    def findings(self) -> dict[str, list[str]]:
        return {
            "duplicates": self.duplicates,
            "missing": self.missing,
            "invented": self.invented,
            "out of order": self.out_of_order,
            "torn transactions": self.torn,
            "wrong dead letters": self.wrong_dead_letters,
            "wrong ids": self.wrong_ids,
            "stale keys": self.stale,
            "deleted unsent": self.deleted_unsent,
            "wrong deletes": self.wrong_deletes,
            "unmarked tables": self.unmarked,
            "unmended tables": self.unmended,
            "misjudged tables": self.misjudged,
        }

    def violations(self) -> dict[str, list[str]]:
        """The findings that break a promise."""
        return {
            name: offenders
            for name, offenders in self.findings().items()
            if offenders and (self.exactly_once or name != "duplicates")
        }


def check(
    rows: Iterable[Row],
    records: Iterable[Record],
    dead_letters: Iterable[Event],
    *,
    exactly_once: bool,
    remade_topic: str | None = None,
) -> Verdict:
    """records are those of a read_committed consumer, in offset order within each partition.

    In a topic that is made anew, a record may come late if those that passed it come again.
    """
    committed = {row.event: row for row in rows}
    verdict = Verdict(exactly_once, rows=len(committed))
    verdict.transactions = len({row.commit for row in committed.values()})
    delivered = _check_records(committed, records, verdict, remade_topic)
    dead = _check_dead_letters(committed, dead_letters, verdict)

    absent = [row for row in committed.values() if row not in delivered and row not in dead]
    verdict.wrong_dead_letters += [
        f"{_describe(row.event)} was skipped, and is not stored"
        for row in committed.values()
        if row.skipped and row not in dead
    ]
    verdict.missing = [_describe(row.event) for row in absent]
    torn = {row.commit for row in absent if not (row.bad or row.skipped)} & {
        row.commit for row in delivered
    }
    if exactly_once:
        torn |= _split_commits(delivered)
    verdict.torn = [f"commit {commit}" for commit in sorted(torn)]
    return verdict


@dataclass(frozen=True, slots=True)
class _Delivery:
    partition: tuple[str, int]
    offset: int
    id: str


def _check_records(
    committed: Mapping[Event, Row],
    records: Iterable[Record],
    verdict: Verdict,
    remade_topic: str | None,
) -> dict[Row, _Delivery]:
    """Return the first delivery of each row."""
    first: dict[Row, _Delivery] = {}
    ids: set[str] = set()
    latest: dict[tuple[str, int], tuple[int, int]] = {}
    owed: dict[Row, str] = {}  # the rows that must come again, and the record that each passed
    for record in records:
        verdict.records += 1
        row = committed.get((record.topic, record.key, record.value))
        if row is None or row.bad or row.partition not in (None, record.partition):
            verdict.invented.append(_locate(record))
            continue
        if row.skipped:
            verdict.duplicates.append(f"{_locate(record)} came after it was skipped")
            continue
        delivery = _Delivery((record.topic, record.partition), record.offset, record.id)
        if row in first:
            verdict.duplicates.append(_locate(record))
            owed.pop(row, None)
            if first[row].id != delivery.id:
                verdict.wrong_ids.append(f"{_locate(record)} first came as {first[row].id}")
            continue
        first[row] = delivery
        if delivery.id in ids:
            verdict.wrong_ids.append(f"{_locate(record)} has the id of another event")
        ids.add(delivery.id)
        place = (row.commit, row.index)
        if place >= latest.get(delivery.partition, place):
            latest[delivery.partition] = place
        elif record.topic != remade_topic:
            verdict.out_of_order.append(_locate(record))
        else:
            for other, came in first.items():
                if came.partition == delivery.partition and (other.commit, other.index) > place:
                    owed[other] = _locate(record)
    verdict.out_of_order += sorted(set(owed.values()))
    return first


def _check_dead_letters(
    committed: Mapping[Event, Row], dead_letters: Iterable[Event], verdict: Verdict
) -> set[Row]:
    dead: set[Row] = set()
    for event in dead_letters:
        verdict.dead_letters += 1
        row = committed.get(event)
        if row is None:
            verdict.invented.append(f"dead letter {_describe(event)}")
            continue
        if row in dead:
            verdict.wrong_dead_letters.append(f"{_describe(event)} is stored twice")
        elif not (row.bad or row.skipped):
            verdict.wrong_dead_letters.append(f"{_describe(event)} is a good row")
        dead.add(row)
    return dead


def _split_commits(delivered: Mapping[Row, _Delivery]) -> set[int]:
    """The commits that came in more than one Kafka transaction.

    The marker that ends a Kafka transaction takes up an offset in each of its partitions, so the
    records of a commit that was kept whole have consecutive offsets there.
    """
    offsets: dict[tuple[int, tuple[str, int]], list[int]] = defaultdict(list)
    for row, delivery in delivered.items():
        offsets[row.commit, delivery.partition].append(delivery.offset)
    return {commit for (commit, _), run in offsets.items() if max(run) - min(run) >= len(run)}


def _describe(event: Event) -> str:
    topic, _key, payload = event
    return f"{(payload or b'')[:40].decode(errors='replace')} for {topic}"


def _locate(record: Record) -> str:
    what = _describe((record.topic, record.key, record.value))
    return f"{what}, partition {record.partition}, offset {record.offset}, id {record.id}"
