"""A list of upgrade scenarios, and the steps that several of them share."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from manual import block_of

from .deployment import PAGE, Deployment

Steps = Callable[[Deployment], None]


class Scenario(NamedTuple):
    function: Steps
    delivery: str
    releases: Collection[str]  # that it starts from


class Scenarios(list[Scenario]):
    def __init__(self, *releases: str) -> None:
        self.releases = releases

    def add(self, *deliveries: str) -> Callable[[Steps], Steps]:
        def register(function: Steps) -> Steps:
            self.extend(Scenario(function, delivery, self.releases) for delivery in deliveries)
            return function

        return register


def leave_backlog(site: Deployment) -> str:
    """Pause and write. Return the payload of a send() in the prepared transaction 'old'."""
    site.write("delivered")
    site.check_delivery()
    site.relay.pause()
    site.write("backlog", rows=1000)
    with site.relay.connect() as session:
        session.execute("BEGIN")
        prepared = site.send_in(session, "prepared")
        session.execute("ALTER TABLE queue.events ALTER id SET STATISTICS 10")
        session.execute("PREPARE TRANSACTION 'old'")
    site.write("backlog")
    return prepared


def commit_prepared(site: Deployment, payload: str) -> None:
    site.relay.sql("COMMIT PREPARED 'old'")
    site.expect(payload)


def refused_update(site: Deployment) -> str:
    before = site.version()
    result = site.server.psql(block_of(PAGE, "ALTER EXTENSION").replace("5s", "200ms"), check=False)
    assert result.returncode != 0 and site.version() == before, "the update went through"
    return result.stderr
