"""The manual's own text, for the tests that run it as written. Pages are named from the root.

Every SQL block is run, and its fence says by whom:

- ```sql: by e2e/test_docs_examples.py, which runs a page's blocks in order on one server.
- ```pgsql: by a test that claims it with @runs. That is for a block which needs more, such as a
  second server or other software.

test_manual.py fails on a block that is neither, and @runs if the block never reached a server.
"""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from textwrap import dedent
from typing import ParamSpec, TypeVar

from harness import postgres
from harness.paths import CHECKOUT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in CHECKOUT.glob("docs/*.md"))]

_HEADING_OR_BLOCK = re.compile(r"^(#+ [^\n]*)$|^ *```(\w*)\n(.*?)^ *```", re.M | re.S)

Replacements = Mapping[str, object] | None
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    headings: tuple[str, ...]  # those above it, outermost first, each with its #s
    prose: str  # since the last heading or block
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"


def text_of(page: str) -> str:
    return (CHECKOUT / page).read_text()


def prose_of(page: str) -> str:
    """The page without its blocks."""
    return _HEADING_OR_BLOCK.sub(lambda found: found[1] or "", text_of(page))


@functools.cache
def all_blocks(page: str) -> list[Block]:
    text, blocks, end = text_of(page), [], 0
    headings: tuple[str, ...] = ()
    for found in _HEADING_OR_BLOCK.finditer(text):
        if heading := found[1]:
            outer = (each for each in headings if each.index(" ") < heading.index(" "))
            headings = (*outer, heading)
        else:
            line, prose = text.count("\n", 0, found.start()) + 1, text[end : found.start()]
            blocks.append(Block(page, line, headings, prose, found[2], dedent(found[3])))
        end = found.end()
    return blocks


def select(page: str, selector: str) -> list[Block]:
    """The blocks under a heading such as "## Routes", or the one block that has this fragment."""
    if re.match("#+ ", selector):
        found = [block for block in all_blocks(page) if selector in block.headings]
        assert found, f"{page} has no block under {selector!r}"
    else:
        found = [block for block in all_blocks(page) if selector in block.text]
        assert len(found) == 1, f"{page} has {len(found)} blocks with {selector!r}"
    return found


def directly_under(page: str, title: str) -> list[Block]:
    """The blocks between the heading of this title, at any level, and the next heading."""
    found = [block for block in all_blocks(page) if block.headings[-1].lstrip("# ") == title]
    assert found, f"{page} has no block under {title!r}"
    return found


def blocks_of(page: str, selector: str, replacements: Replacements = None) -> list[str]:
    """The text of the blocks that select() finds. Each replacement must apply to one of them."""
    texts = [block.text for block in select(page, selector)]
    for theirs, ours in (replacements or {}).items():
        assert any(theirs in text for text in texts), f"no {theirs!r} in {page}, {selector!r}"
        texts = [text.replace(theirs, str(ours)) for text in texts]
    return texts


def block_of(page: str, selector: str, replacements: Replacements = None) -> str:
    (text,) = blocks_of(page, selector, replacements)
    return text


def claimed(page: str, *selectors: str) -> list[Block]:
    found = [block for selector in selectors for block in select(page, selector)]
    return [block for block in found if block.language == "pgsql"]


def _lines(script: str) -> list[str]:
    """Without what is in quotes, where a test puts its own hosts, passwords and topics."""
    return [re.sub("'[^']*'", "''", line).strip() for line in script.splitlines()]


def runs(
    page: str, *selectors: str
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Claim the ```pgsql blocks that these headings or fragments select.

    The function fails unless it has given each of their lines to a server's sql() or psql().
    """

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(function)
        def checked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            scripts: set[str] = set()
            postgres.script_listeners.append(scripts.add)
            try:
                result = function(*arguments, **options)
            finally:
                postgres.script_listeners.remove(scripts.add)
            sent = "\n".join(line for script in list(scripts) for line in _lines(script))
            for block in claimed(page, *selectors):
                missing = [line for line in _lines(block.text) if line not in sent]
                assert not missing, f"{function.__name__} claims {block}, but never ran {missing}"
            return result

        return checked

    return decorate
