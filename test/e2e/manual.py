"""The manual's own text, for tests that run it as written."""

import re

from harness.paths import CHECKOUT


def blocks_of(page, heading, replacements=None):
    """The code blocks under a heading, its subsections' too. Each replacement must apply."""
    section = (CHECKOUT / page).read_text().split(f"\n{heading}\n")[1]
    section = re.split(rf"\n#{{2,{heading.count('#')}}} ", section)[0]
    for theirs, ours in (replacements or {}).items():
        assert theirs in section
        section = section.replace(theirs, str(ours))
    return re.findall(r"^```\w+\n(.*?)^```", section, re.M | re.S)
