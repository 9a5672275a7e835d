"""A reader who follows docs/from-debezium.md, changing only what the page says to change."""

import re
from dataclasses import dataclass

from harness import Postgres, wait_until
from harness.paths import CHECKOUT
from harness.process import run

from .peers import Peers

_PAGE = CHECKOUT / "docs/from-debezium.md"
_BLOCK = re.compile(r"(.*?)^```(\w+)\n(.*?)^```", re.M | re.S)
_REPEAT = re.compile(r"Repeat this until [^.]*?gives `(\w)`")


@dataclass(frozen=True)
class Reader:
    peers: Peers
    server: Postgres
    connector: str

    def follow(self, heading: str) -> list[str]:
        """Carry out each block under a heading, and return what they printed."""
        rest = _PAGE.read_text().partition(f"\n### {heading}\n")[2]
        blocks = _BLOCK.findall(re.split(r"^##+ ", rest, flags=re.M)[0])
        assert blocks, f"{_PAGE.name} has nothing to do under {heading!r}"
        return [self._carry_out(*block) for block in blocks]

    def _carry_out(self, prose: str, language: str, text: str) -> str:
        action = {"ini": self._configure, "pgsql": self._psql, "sh": self._shell}[language]
        if repeat := _REPEAT.search(prose):
            wait_until(lambda: action(text).splitlines()[0] == repeat[1], 120, text)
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
