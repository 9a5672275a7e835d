"""Decides which tests run, with which decoder, and in which of xdist's workers.

Running every test with both decoders would take twice the time, though few tests depend on the
decoder. So `--suite=quick` gives each test one of the two, by a hash of its name, and `--suite=all`
gives it the other. Without `--suite`, or with DECODER set, all tests have the same decoder.

CI runs the native decoder on other servers too. So after `quick` it runs `rest`, which is `all`
less the quick tests that would have that decoder.

PYTEST_DONT_REWRITE
"""

import functools
import os
import zlib

import pytest

from harness import Installation

DECODERS = ("wal2json", "native")
CURRENT_LIBRDKAFKA = (2, 6, 1)  # the first that can use SCRAM with Kafka 4

# Fixtures that start a broker. All tests of one go to the same worker, so that it starts once.
SPECIAL_BROKERS = (
    "private_cluster",
    "secure_cluster",
    "site",
    "started_cluster",
    "strict_cluster",
    "three_brokers",
)


@functools.cache
def installation(decoder=None):
    return Installation(decoder=decoder)


def is_mixed(config):
    return config.getoption("suite") and installation().has_wal2json and not os.getenv("DECODER")


def installation_for(item):
    """The installation under test, with this test's decoder."""
    if not is_mixed(item.config):
        return installation()
    for decoder in DECODERS:
        if item.get_closest_marker(decoder):
            return installation(decoder)
    if item.get_closest_marker("slow"):
        return installation("wal2json")
    turn = zlib.crc32(item.name.encode()) + (item.config.getoption("suite") != "quick")
    return installation(DECODERS[turn % 2])


@functools.cache
def has_current_librdkafka():
    return installation().librdkafka_version >= CURRENT_LIBRDKAFKA


def applies(item):
    """False if a marker says that the test is for another suite, server, decoder or librdkafka."""
    target = installation_for(item)
    rules = {
        "slow": lambda: item.config.getoption("suite") != "quick",
        "min_pg": lambda major: target.major >= major,
        "max_pg": lambda major: target.major <= major,
        "wal2json": lambda: target.decoder == "wal2json",
        "native": lambda: target.decoder == "native",
        "both_decoders": lambda: target.has_wal2json,
        "debian_server": lambda: target.bindir.is_relative_to("/usr/lib/postgresql"),
        "current_librdkafka": has_current_librdkafka,
        "old_librdkafka": lambda: not has_current_librdkafka(),
        "unsanitized": lambda: not target.sanitize,
    }
    is_repeat = target.decoder == "native" or item.get_closest_marker("wal2json")
    if (
        item.config.getoption("suite") == "rest"
        and is_repeat
        and not item.get_closest_marker("slow")
    ):
        return False
    return all(rules[mark.name](*mark.args) for mark in item.iter_markers() if mark.name in rules)


def pytest_addoption(parser):
    parser.addoption("--suite", choices=["quick", "all", "rest"], help="see e2e/selection.py")


def pytest_report_header(config):
    decoder = "both decoders" if is_mixed(config) else f"decoder {installation().decoder}"
    sanitizers = ", with sanitizers" if installation().sanitize else ""
    return f"{installation().version}, {decoder}{sanitizers}"


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in the same hook
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
    for item in items:
        if broker := next((name for name in SPECIAL_BROKERS if name in item.fixturenames), None):
            item.add_marker(pytest.mark.xdist_group(broker))
