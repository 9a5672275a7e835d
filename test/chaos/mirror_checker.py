"""Judges the mirrored tables against their topics. It does no I/O, and does not use verify()."""

import base64
import enum
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from harness import Record

from .account_checker import Change, digest, is_reread, story_fits
from .checker import Verdict

Differences = Mapping[int, str]  # missing, different or extra, by key


class Cause(enum.Enum):
    """What has happened to a table since its topic was last seen to equal it."""

    DDL = enum.auto()
    NEW_TOPIC = enum.auto()
    GAP = enum.auto()
    TRUNCATION = enum.auto()
    SUPPRESSION = enum.auto()


SELF_MENDING = {Cause.DDL, Cause.NEW_TOPIC}


@dataclass(frozen=True, slots=True)
class Sighting:
    """What the checker keeps of a record."""

    id: str
    key: int
    version: int | None  # None in a delete or a tombstone
    story: str | None
    is_reread: bool


def decode(record: Record) -> tuple[int, dict[str, Any] | None]:
    """The key and the row, from JSON with or without a schema and an envelope."""

    def payload(text: bytes | None) -> Any:
        value = json.loads(text or b"null")
        return value["payload"] if value and "schema" in value else value

    value = payload(record.value)
    return payload(record.key)["id"], value["after"] if value and "op" in value else value


def sight(record: Record) -> Sighting:
    key, row = decode(record)
    row = row or {}
    story = digest(row.get("story", row.get("tale")))
    return Sighting(record.id, key, row.get("version"), story, is_reread(record))


def differences(rows: Iterable[Mapping[str, Any]], records: Iterable[Record]) -> Differences:
    """The records are all that the topic has, in offset order within each partition."""
    last = dict(map(decode, records))
    table = {row["id"]: {name: _spell(value) for name, value in row.items()} for row in rows}
    return {
        key: "extra" if key not in table else "different" if last.get(key) else "missing"
        for key in {*table, *last}
        if table.get(key) != last.get(key)
    }


def _spell(value: object) -> object:
    """A decimal is the bytes of its digits, so one with an earlier scale is another number."""
    if not isinstance(value, Decimal):
        return value
    digits = int(str(value).replace(".", ""))
    return base64.b64encode(digits.to_bytes(digits.bit_length() // 8 + 1, "big")).decode()


def judge(causes: Set[Cause], state: str, found: Differences, verified: Differences) -> Verdict:
    """Of a table that nobody writes to, once the relay has caught up."""
    verdict = Verdict(exactly_once=False)
    after = f"after {sorted(cause.name for cause in causes)}"
    unsent = {key: problem for key, problem in found.items() if problem != "extra"}
    if state != "stale" and found:
        verdict.unmarked.append(f"it is {state} {after}, with {_some(found)}")
    elif state != "streaming" and causes <= SELF_MENDING:
        verdict.unmended.append(f"it is {state} {after}")
    elif unsent and Cause.SUPPRESSION not in causes:
        verdict.unmended.append(f"no snapshot has mended {_some(unsent)} {after}")
    if verified != found:
        invented, overlooked = verified.items() - found.items(), found.items() - verified.items()
        verdict.misjudged.append(
            f"verify() invents {_some(dict(invented))}, and overlooks {_some(dict(overlooked))}"
        )
    return verdict


def _some(found: Differences) -> str:
    return f"{len(found)} keys, such as {sorted(found.items())[:3]}" if found else "none"


def check_sightings(
    name: str, history: Iterable[Change], sightings: Iterable[Sighting], verdict: Verdict
) -> None:
    """The sightings are in the order in which a consumer got them, over all lives of the topic."""
    changes: dict[int, list[Change]] = defaultdict(list)
    for change in sorted(history, key=lambda change: change.version):
        changes[change.id].append(change)
    by_key: dict[int, list[Sighting]] = defaultdict(list)
    for sighting in sightings:
        by_key[sighting.key].append(sighting)
    for key, each in sorted(by_key.items()):
        _check_rows(name, changes[key], each, verdict)
        _check_deletes(name, changes[key], _without_replays(each), verdict)


def _check_rows(
    name: str, changes: list[Change], sightings: list[Sighting], verdict: Verdict
) -> None:
    places = {change.version: at for at, change in enumerate(changes) if change.op != "d"}
    for each in sightings:
        if each.version is not None and not (
            each.version in places
            and story_fits(each.story, each.is_reread, changes[places[each.version] :])
        ):
            verdict.invented.append(f"{name}: {each}")


def _without_replays(sightings: list[Sighting]) -> list[Sighting]:
    """A relay that restarts may go back in the stream. Ids of one timeline sort in its order."""
    latest: dict[str, str] = {}
    kept = []
    for each in sightings:
        timeline = each.id.partition("-")[0]
        if each.id > latest.get(timeline, ""):
            latest[timeline] = each.id
            kept.append(each)
    return kept


def _check_deletes(
    name: str, changes: list[Change], sightings: list[Sighting], verdict: Verdict
) -> None:
    """The row must have been removed between the versions that come before and after a delete.

    For example, a row of version 2 is truncated as 3, inserted again as 4, updated as 5 and deleted
    as 6. Then `2 delete 4 5 delete` is right. In `2 4 delete 5 delete`, the first delete took a
    live row from the consumer, even though the topic equals the table in the end.
    """
    removals = [change.version for change in changes if change.op == "d"]
    before, delete = 0, None

    def check(after: float) -> None:
        if delete and not any(before < removal < after for removal in removals):
            verdict.wrong_deletes.append(f"{name}: {delete} came after version {before}")

    for each in sightings:
        if each.version is None:
            delete = delete or each
        else:
            check(each.version)
            before, delete = each.version, None
    check(float("inf"))
