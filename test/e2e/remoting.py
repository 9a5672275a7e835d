"""Fixtures for a relay that reads a remote server."""

import functools
from contextlib import ExitStack, closing

import pytest

from harness.link import Link
from harness.remote import RemoteRelay, make_remote, plain_stage, remote_conninfo

SLOT = "pglsn_kafka_shop"
EXACTLY_ONCE = {"pglsn_kafka.delivery": "exactly_once"}
WAL2JSON = {"pglsn_kafka.decoder": "wal2json"}
# A host needs no logical decoding of its own.
HOST = {"wal_level": "replica", "pglsn_kafka.decoder": None}

each_decoder = pytest.mark.parametrize(
    "decoder",
    [
        pytest.param({}, id="pgoutput"),
        pytest.param(WAL2JSON, id="wal2json", marks=pytest.mark.both_decoders),
    ],
)
each_delivery = pytest.mark.parametrize(
    "delivery",
    [pytest.param({}, id="at_least_once"), pytest.param(EXACTLY_ONCE, id="exactly_once")],
)
own_version = functools.cache(plain_stage)


@pytest.fixture
def make_source():
    with ExitStack() as cleanup:

        def make(settings=None, *, stage=None, **options):
            server = make_remote(stage or own_version(), settings, **options)
            cleanup.callback(server.destroy)
            return server

        yield make


@pytest.fixture
def source(make_source):
    return make_source()


@pytest.fixture
def link(source):
    with closing(Link(source.port)) as made:
        yield made


@pytest.fixture
def make_host(make_postgres, topic):
    """Makes a relay of a source, before CREATE EXTENSION. It connects to `port`, if given."""

    def make(source, settings=None, *, port=None, **options):
        host = make_postgres({**HOST, **(settings or {})}, start=False, **options)
        if "pglsn_kafka.remote" not in (settings or {}):
            host.configure({"pglsn_kafka.remote": remote_conninfo(host, port or source.port)})
        host.start()
        return RemoteRelay(host, source, topic)

    return make


@pytest.fixture
def remote(source, make_host):
    """A streaming relay of the source."""
    return make_host(source).create()


def problems(relay):
    """check()'s errors, as text."""
    query = (
        "SELECT concat_ws(' ', name, detail, hint) FROM pglsn_kafka.check() WHERE status = 'error'"
    )
    return "\n".join(text for (text,) in relay.sql(query))
