"""A reader who follows the manual, changing only what the page says to change."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import Postgres, wait_until
from harness.paths import CHECKOUT
from harness.process import run

from .peers import Peers

_PAGE = CHECKOUT / "docs/from-debezium.md"
_RECIPES = CHECKOUT / "docs/recipes.md"
_BLOCK = re.compile(r"(.*?)^```(\w+)\n(.*?)^```", re.M | re.S)
_REPEAT = re.compile(r"Repeat this until [^.]*?gives `(\w)`")
_COLUMN = re.compile(r"(.*? AS (\w+),)\n", re.S)


def _blocks(page: Path, heading: str) -> list[tuple[str, str, str]]:
    """The prose before, the language and the text of each block, up to the next heading."""
    rest = page.read_text().partition(f"## {heading}\n")[2]
    blocks = _BLOCK.findall(re.split(r"^##+ ", rest, flags=re.M)[0])
    assert blocks, f"{page.name} has nothing to do under {heading!r}"
    return blocks


def recipe(heading: str) -> list[str]:
    """The SQL blocks under a heading of docs/recipes.md."""
    return [text for _, language, text in _blocks(_RECIPES, heading) if language.endswith("sql")]


def quarkus_recipe(*settings: str) -> tuple[str, str]:
    """The table, and its routed view with the columns that these headings put in."""
    table, view = recipe("Debezium's Quarkus outbox")
    for heading in settings:
        (block,) = recipe(heading)
        columns = _COLUMN.findall(block)
        assert columns, block
        for column, name in columns:
            (old,) = re.findall(rf"^(?:SELECT)? +(.* AS {name},)$", view, re.M)
            view = view.replace(old, column)
    return table, view


@dataclass(frozen=True)
class Reader:
    peers: Peers
    server: Postgres
    connector: str

    def follow(self, heading: str) -> list[str]:
        """Carry out each block under a heading, and return what they printed."""
        return [self._carry_out(*block) for block in _blocks(_PAGE, heading)]

    def _carry_out(self, prose: str, language: str, text: str) -> str:
        action = {"ini": self._configure, "pgsql": self._psql, "sh": self._shell}[language]
        if repeat := _REPEAT.search(prose):
            wait_until(lambda: repeat[1] in action(text).splitlines()[:2], 120, text)
            return repeat[1]
        return action(text)

    def _configure(self, text: str) -> str:
        text = text.replace("localhost:9092", self.peers.kafka.bootstrap)
        if self.peers.decoder == "native":
            text = text.replace("#pglsn_kafka.decoder", "pglsn_kafka.decoder")
        self.server.append_conf(text)
        self.server.restart()
        return ""

    def _psql(self, text: str) -> str:
        if self.peers.decoder == "native":
            text = text.replace("wal2json", "pglsn_kafka")
        return self.server.psql(text, "-At").stdout.strip()

    def _shell(self, text: str) -> str:
        env = {"CONNECTOR": self.peers.debezium.url(self.connector), "no_proxy": "*"}
        return run(["sh", "-ec", text], env=env).stdout
