"""Each problem that can stop a relay has a code, and a heading in the manual. Needs no server."""

import re
from dataclasses import dataclass

import manual
from harness.paths import CHECKOUT

PAGE = "docs/troubleshooting.md"
TABLES = [CHECKOUT / f"src/common/{name}_codes.h" for name in ("problem", "refusal")]
STATES = {
    "RETRYING": "`retrying`",
    "BLOCKED": "`blocked`",
    "NEEDS_CALL": "`blocked`",
    "BY_SQLSTATE": "`retrying` or `blocked`",
}
STRING = r'"(?:[^"\\]|\\.)*"'


@dataclass(frozen=True)
class Code:
    effect: str
    format: str


def codes() -> dict[str, Code]:
    lists = [table.read_text().partition("_CODES(X) \\")[2] for table in TABLES]
    text = "".join(lists).replace("\\\n", "")
    rows = re.findall(rf"\bX\((\w+),\s*(\w+),\s*\w+,((?:\s*{STRING})+),", text)
    assert len(rows) == len(re.findall(r"\sX\(", text))
    return {
        name: Code(effect, "".join(part[1:-1] for part in re.findall(STRING, parts)))
        for name, effect, parts in rows
    }


def sections() -> list[tuple[str, list[tuple[str, str]]]]:
    """Each message that is a heading, with the codes and states that its text gives."""
    found = re.findall(r"^### `(.*)`\n((?:(?!#).*\n)*)", manual.prose_of(PAGE), re.M)
    mention = r"Code `(\w+)`, (`\w+`(?: or `\w+`)?)\."
    return [(message, re.findall(mention, " ".join(text.split()))) for message, text in found]


def sources() -> dict[str, str]:
    paths = (CHECKOUT / "src").rglob("*.[ch]")
    return {
        str(path.relative_to(CHECKOUT)): path.read_text() for path in paths if path not in TABLES
    }


def can_print(code: Code, message: str) -> bool:
    fixed = re.split(r"%X/%X|%l*[sdu]", code.format.replace('\\"', '"'))
    return bool(re.fullmatch(".*".join(map(re.escape, fixed)), message))


def test_each_code_that_stops_a_relay_has_a_heading_and_no_other_has() -> None:
    stopping = {
        name: STATES[code.effect] for name, code in codes().items() if code.effect in STATES
    }
    documented = {mention for _, mentions in sections() for mention in mentions}

    assert documented == set(stopping.items())


def test_each_heading_is_a_message_of_its_codes() -> None:
    table = codes()
    wrong = [
        message
        for message, mentions in sections()
        if not mentions or not all(can_print(table[name], message) for name, _ in mentions)
    ]

    assert wrong == []


def test_each_code_is_used() -> None:
    text = "".join(sources().values())
    words = {word.removeprefix("PROBLEM_") for word in re.findall(r"\b[A-Z][A-Z0-9_]+\b", text)}

    assert sorted(codes().keys() - words) == []


def test_only_a_problem_makes_a_relay_blocked_or_retrying() -> None:
    """report_problem() names the two states. Everyone else only compares with them."""
    setters = [
        name
        for name, text in sources().items()
        if re.search(r"(?<![=!]= )(?<!case )(?<!\[)\bRELAY_(BLOCKED|RETRYING)\b", text)
    ]

    assert sorted(setters) == ["src/server/shared.h", "src/worker/report.c"]


def test_each_error_and_warning_is_a_problem() -> None:
    """A level that is computed may be either, so only these literal ones pass."""
    other_level = r"\b(?:ereport|elog)\((?!\)|\s*(?:DEBUG\d|LOG|NOTICE),)"
    raisers = [name for name, text in sources().items() if re.search(other_level, text)]

    assert raisers == ["src/server/problem.c"]
