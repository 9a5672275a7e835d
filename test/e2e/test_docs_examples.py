"""The manual's SQL runs, and the manual names everything that is public.

The ```sql blocks of a page run in order, in a fresh database shop that has the extension and
queue.events. manual.py says how the other blocks are run.
"""

import re

import pytest

from manual import PAGES, all_blocks, prose_of, select

PUBLIC_TABLES = ["dead_letters", "routes", "retention", "captures"]

# What a page takes for granted: SQL that runs just before the block which has the fragment, or
# before the first block under the heading.
SETUP = {}


def sql_blocks(page):
    return [block for block in all_blocks(page) if block.language == "sql"]


@pytest.mark.parametrize("page", [page for page in PAGES if sql_blocks(page)])
def test_examples_run(request, postgres, page):
    blocks = sql_blocks(page)
    setup = {select(page, where)[0]: script for where, script in SETUP.get(page, {}).items()}
    assert setup.keys() <= set(blocks)
    # A page that begins by installing the extension does its own setting up.
    if not re.search(r"^CREATE EXTENSION pglsn_kafka", blocks[0].text, re.M):
        request.getfixturevalue("relay")

    for block in blocks:
        postgres.psql(setup.get(block, "") + ";\n" + block.text)


def is_named(name, text):
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)


def test_everything_public_is_documented(relay):
    relay.emit(1)
    relay.flush()
    prose = [prose_of(page) for page in PAGES]
    quoted = [" ".join(re.findall(r"`([^`]+)`", page)) for page in prose]
    everywhere = " ".join(quoted)

    settings = relay.sql(r"SELECT substr(name, 13) FROM pg_settings WHERE name ~ '^pglsn_kafka\.'")
    # The read_ functions are the insides of the views.
    functions = relay.sql("""
        SELECT DISTINCT proname FROM pg_proc
        WHERE pronamespace = 'pglsn_kafka'::regnamespace AND proname !~ '^read_'
          AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)""")
    columns = relay.sql(
        """SELECT relname, attname FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
           WHERE relnamespace = 'pglsn_kafka'::regnamespace AND attnum > 0
             AND (relkind = 'v' OR relname = ANY (%s))""",
        [PUBLIC_TABLES],
    )
    series = re.findall(r"^# TYPE (\S+)", relay.value("SELECT pglsn_kafka.metrics()"), re.M)
    assert settings and functions and columns and series

    missing = [f"setting {name}" for (name,) in settings if not is_named(name, everywhere)]
    missing += [f"series {name}" for name in series if not is_named(name, everywhere)]
    missing += [
        f"function {name}" for (name,) in functions if not re.search(rf"\b{name}\(", everywhere)
    ]
    missing += [
        f"column {relation}.{column}"
        for relation, column in columns
        if not any(is_named(relation, page) and is_named(column, page) for page in quoted)
    ]
    assert missing == []
