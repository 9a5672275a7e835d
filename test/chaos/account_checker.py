"""Compares a captured table and its history with its topic. It does no I/O."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness import Record

from .checker import Verdict

PLACEHOLDER = "__debezium_unavailable_value"


@dataclass(frozen=True, slots=True)
class Change:
    id: int
    version: int  # rises with each change of a key
    op: str
    via: str  # 'stream' has a record, and 'quiet' is followed by a snapshot
    story: str | None = None  # its MD5


@dataclass(frozen=True, slots=True)
class _Seen:
    op: str
    version: int | None
    story: str | None
    is_read: bool  # by a snapshot or a retry
    is_reread: bool
    where: str


def digest(story: str | None) -> str | None:
    return story if story in (None, PLACEHOLDER) else hashlib.md5(str(story).encode()).hexdigest()


def is_reread(record: Record) -> bool:
    return "pglsn-reread" in record.headers


def story_fits(story: str | None, is_reread: bool, changes: Sequence[Change]) -> bool:
    """Whether a record of the first of a key's changes may have this long value.

    One that was read again may be a later change's. A placeholder needs the row to be gone.
    """
    if story == PLACEHOLDER:
        return any(change.op == "d" for change in changes)
    return any(
        each.op != "d" and each.story == story for each in changes[: None if is_reread else 1]
    )


def check_accounts(
    history: Iterable[Change],
    table: Mapping[int, int],
    records: Iterable[Record],
    verdict: Verdict,
) -> None:
    """`table` has the version of each row at the end."""
    changes: dict[int, list[Change]] = defaultdict(list)
    for change in sorted(history, key=lambda change: change.version):
        changes[change.id].append(change)
        verdict.changes += change.via == "stream"
    seen, last = _read(records, verdict)
    for key in sorted({*changes, *seen}):
        _check_key(changes[key], seen[key], verdict)
    verdict.stale += [
        f"key {key} ends at version {last.get(key)}, and its row at {table.get(key)}"
        for key in sorted({*table, *last})
        if last.get(key) != table.get(key)
    ]


def _read(
    records: Iterable[Record], verdict: Verdict
) -> tuple[dict[int, list[_Seen]], dict[int, int | None]]:
    """Each key's first deliveries, and the version of its last record, repeats included."""
    seen: dict[int, list[_Seen]] = defaultdict(list)
    last: dict[int, int | None] = {}
    ids: dict[str, int] = {}
    for record in records:
        where = f"{record.key!r}, partition {record.partition}, offset {record.offset}"
        key = json.loads(record.key or b"")["id"]
        value: dict[str, Any] = json.loads(record.value or b"{}")
        after = value.get("after") or {}
        last[key] = after.get("version")
        story = digest(after.pop("story", None))
        # A repeat reads a long value again, and may find another.
        is_fixed = not is_reread(record) and story != PLACEHOLDER
        content = hash((record.key, record.value if is_fixed else json.dumps(value)))
        if record.id in ids:
            verdict.duplicates.append(where)
            if ids[record.id] != content:
                verdict.wrong_ids.append(f"{where} has the id of another event")
        elif value:
            is_read = value["source"]["snapshot"] != "false"
            verdict.reads += is_read
            seen[key].append(
                _Seen(value["op"], last[key], story, is_read, is_reread(record), where)
            )
        ids[record.id] = content
    return seen, last


def _check_key(changes: list[Change], records: list[_Seen], verdict: Verdict) -> None:
    """Walk both lists. A read must be of the row as it was between the changes around it."""
    at = -1  # the last change that a record has shown
    shown = set()
    for record in records:
        found = _find(changes, at, record)
        if found is None:
            known = _find(changes, -1, record, anywhere=True) is not None
            (verdict.out_of_order if known else verdict.invented).append(str(record))
        else:
            shown.add(at := found)

    owed = None  # a change that a snapshot had to show, unless a later one was
    for number, change in enumerate(changes):
        if owed and change.via == "quiet":
            verdict.missing.append(f"a snapshot left out {owed}")
        owed = None if number in shown else change if change.via == "quiet" else owed
        if change.via == "stream" and number not in shown:
            verdict.missing.append(str(change))


def _find(changes: list[Change], at: int, record: _Seen, *, anywhere: bool = False) -> int | None:
    for number in range(max(at, 0) if record.is_read else at + 1, len(changes)):
        change = changes[number]
        is_next = number > at and change.via == "stream" and not anywhere
        if record.is_read and is_next:
            break
        if _shows(record, changes[number:]):
            return number
    return None


def _shows(record: _Seen, changes: Sequence[Change]) -> bool:
    """Whether it is a record of the first of these."""
    change = changes[0]
    if "d" in (record.op, change.op):
        return record.op == change.op
    if record.is_read:
        return (record.version, record.story) == (change.version, change.story)
    is_same = (record.op, record.version) == (change.op, change.version)
    return (
        is_same and change.via == "stream" and story_fits(record.story, record.is_reread, changes)
    )
