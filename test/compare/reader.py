"""A reader who follows the manual, changing only what the page says to change."""

import re
from dataclasses import dataclass

from harness import Postgres, wait_until
from harness.process import run
from manual import Block, directly_under

from .peers import Peers

_REPEAT = re.compile(r"Repeat this until [^.]*?gives `(\w)`")
_COLUMN = re.compile(r"(.*? AS (\w+),)\n", re.S)


def recipe(heading: str) -> list[str]:
    """The SQL blocks under a heading of docs/recipes.md."""
    blocks = directly_under("docs/recipes.md", heading)
    return [block.text for block in blocks if block.language.endswith("sql")]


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
        return [
            self._carry_out(block) for block in directly_under("docs/from-debezium.md", heading)
        ]

    def _carry_out(self, block: Block) -> str:
        text = block.text
        action = {"ini": self._configure, "pgsql": self._psql, "sh": self._shell}[block.language]
        if repeat := _REPEAT.search(block.prose):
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
