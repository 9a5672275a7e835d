"""The manual's links lead somewhere, and a test runs each of its SQL blocks. Needs no server."""

import ast
import functools
import os
import re

import pytest

import manual
from harness import postgres
from harness.paths import CHECKOUT

STATEMENT = re.compile(
    r"^(SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP|GRANT|REVOKE|BEGIN|WITH|SET|CALL)\b[^;]*;",
    re.M,
)


@functools.cache
def uses_of_the_manual():
    """The function's name and the leading constant arguments, for each call of manual.py's.

    The tests are parsed and not imported, so this also covers those that take minutes to run.
    """
    uses = []
    for path in CHECKOUT.glob("test/*/*.py"):
        if "\nfrom manual import " not in (source := path.read_text()):
            continue
        tree = ast.parse(source)
        constants = {
            node.targets[0].id: node.value
            for node in tree.body
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }
        for node in ast.walk(tree):
            name = isinstance(node, ast.Call) and getattr(node.func, "id", None)
            if name in ("runs", "block_of", "blocks_of"):
                arguments = node.args if name == "runs" else node.args[:2]
                values = [constants.get(getattr(each, "id", None), each) for each in arguments]
                if all(isinstance(value, ast.Constant) for value in values):
                    uses.append((name, [value.value for value in values]))
    return uses


def test_each_sql_block_is_run():
    claims = [arguments for name, arguments in uses_of_the_manual() if name == "runs"]
    claimed = {block for arguments in claims for block in manual.claimed(*arguments)}
    unrun = [
        str(block)
        for page in manual.PAGES
        for block in manual.all_blocks(page)
        if block.language != "sql" and block not in claimed
        if "sql" in block.language.lower() or STATEMENT.search(block.text)
    ]
    assert unrun == [], "fence each as sql, or as pgsql with a test that has @runs for it"


def test_each_block_that_a_test_reads_is_there():
    for _, (page, *selectors) in uses_of_the_manual():
        for selector in selectors:
            manual.select(page, selector)


def test_a_claim_fails_unless_the_block_is_run():
    block = next(
        block
        for page in manual.PAGES
        for block in manual.all_blocks(page)
        if block.language == "pgsql" and block.text.count("\n") > 1
    )

    @manual.runs(block.page, block.text)
    def send(script):
        for listener in postgres.script_listeners:
            listener(script)

    send(block.text)
    with pytest.raises(AssertionError, match="never ran"):
        send(block.text.splitlines()[0])


@functools.cache
def anchors(page):
    """As GitHub makes them: a repeated one gets -1, -2 and so on."""
    found = []
    for title in re.findall(r"^#+ (.*)", manual.prose_of(page), re.M):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", title)
        found.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {f"{each}-{n}" if n else each for each in found for n in range(found.count(each))}


def resolves(target):
    path, _, anchor = target.partition("#")
    return (CHECKOUT / path).exists() and (not anchor or anchor in anchors(path))


def test_each_link_resolves():
    broken = []
    for page in ["CHANGELOG.md", *manual.PAGES]:
        prose = re.sub(r"`[^`\n]*`", "", manual.prose_of(page))
        for link in re.findall(r'(?:\]\(|^\[[^]]+\]: |(?:src|href)=")([^)\s"]+)', prose, re.M):
            path, _, anchor = link.partition("#")
            path = os.path.normpath(os.path.join(os.path.dirname(page), path)) if path else page
            if not re.match(r"\w+:", link) and not resolves(f"{path}#{anchor}"):
                broken.append(f"{page}: {link}")
    assert broken == []


def test_each_page_that_the_product_names_exists():
    patterns = ["src/**/*.[ch]", "sql/*.sql", "docs/monitoring/*.yml"]
    named = {
        target
        for pattern in patterns
        for path in CHECKOUT.glob(pattern)
        for target in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert named and [target for target in sorted(named) if not resolves(target)] == []


def test_each_source_file_that_is_named_exists():
    """In the developers' pages and in comments, by its path from src/ or its last parts."""
    files = [f"/{path}" for top in ("src", "test") for path in (CHECKOUT / top).rglob("*.[ch]")]
    texts = {page: manual.text_of(page) for page in manual.PAGES}
    for path in (CHECKOUT / "src").rglob("*.[ch]"):
        texts[str(path.relative_to(CHECKOUT))] = "\n".join(
            re.findall(r"/\*.*?\*/", path.read_text(), re.S)
        )
    named = {
        (where, name)
        for where, text in texts.items()
        for name in re.findall(r"(?<![\w/*])(?:\w+/)+\w+\.[ch]\b", text)
    }
    missing = [each for each in named if not any(file.endswith(f"/{each[1]}") for file in files)]
    assert named
    assert sorted(missing) == []
