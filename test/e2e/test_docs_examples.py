"""The manual's SQL runs, and the manual names everything that is public.

The ```sql blocks of a page run in order, in a fresh database shop that has the extension and
queue.events. A block that cannot run there is fenced ```pgsql instead.
"""

import re
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
}
PUBLIC_TABLES = ["dead_letters", "routes", "retention", "captures"]


def sql_blocks(page):
    return [dedent(block) for block in re.findall(r"^ *```sql\n(.*?)^ *```", page, re.M | re.S)]


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if sql_blocks(page)])
def test_examples_run(request, postgres, name):
    blocks = sql_blocks(PAGES[name])
    # A page that begins by installing the extension does its own setting up.
    if not re.search(r"^CREATE EXTENSION pglsn_kafka", blocks[0], re.M):
        request.getfixturevalue("relay")

    for block in blocks:
        postgres.psql(block)


def is_named(name, text):
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)


def test_everything_public_is_documented(relay):
    relay.emit(1)
    relay.flush()
    prose = [re.sub(r"^ *```.*?^ *```", "", page, flags=re.M | re.S) for page in PAGES.values()]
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
