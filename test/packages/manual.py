"""The manual's recipes, so that tests run them from the page's own text."""

import re
from textwrap import dedent

from harness.paths import CHECKOUT


def recipe(page: str, fragment: str) -> str:
    """The one fenced block of docs/<page> that has this fragment."""
    text = (CHECKOUT / "docs" / page).read_text()
    blocks = re.findall(r"^ *```\w+\n(.*?)^ *```", text, re.M | re.S)
    found = [dedent(block) for block in blocks if fragment in block]
    assert len(found) == 1, f"{page} has {len(found)} blocks with {fragment!r}"
    return found[0]
