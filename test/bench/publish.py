"""Writing results into the marked regions of the manual and its chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from harness.paths import CHECKOUT

from .contenders import LABELS, RELAYS
from .report import TARGET_COLUMNS, number, table
from .results import Outcome, Results

PAGE = CHECKOUT / "docs/performance.md"
METHOD = CHECKOUT / "docs/benchmark.md"
CHART = CHECKOUT / "docs/performance.svg"
PANELS = {"rows-100": "100 rows a transaction", "rows-1": "1 row a transaction"}

_LIMITS = ("wal2json-ceiling", "pgoutput-ceiling", "direct")
_CHARTED = (*RELAYS, "debezium", "one-at-a-time", *_LIMITS)
_WIDTH = 760
_PANEL_HEIGHT = 244
_ROW_HEIGHT = 24
_BAR_LEFT = 240
_BAR_ROOM = 440


def write_setup(results: Results) -> None:
    """The page says which invocation each figure is from, so one of some sections adds a line."""
    source = f"`{results.command}`, on {results.setup}."
    if results.is_whole:
        write_region("setup", f"All figures are from one {source}")
    else:
        write_region("setup", f"{read_region('setup')}\nSome were then replaced by {source}")
    write_region("tuning", results.tuning, METHOD)


def write_outcome(outcome: Outcome, order: Sequence[str]) -> None:
    write_region(outcome.section, outcome.figures)
    write_targets(outcome.section, outcome.targets, order)
    rates = {name: each for name, each in outcome.rates.items() if name in _CHARTED}
    if rates and outcome.section in PANELS:
        draw_panel(outcome.section, rates)


def write_region(name: str, text: str, path: Path = PAGE) -> None:
    before, _, after = _split(name, path)
    path.write_text(f"{before}\n{text}\n{after}")


def read_region(name: str) -> str:
    return _split(name, PAGE)[1].strip()


def write_targets(section: str, rows: Sequence[Sequence[str]], order: Sequence[str]) -> None:
    """Replace one section's rows in the table of all targets."""
    lines = read_region("targets").splitlines()[2:]
    present = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    kept = [row for row in present if row[0] != section and row[0] in order]
    merged = sorted([*kept, *rows], key=lambda row: order.index(row[0]))
    write_region("targets", table(["section", *TARGET_COLUMNS], merged))


def _split(name: str, path: Path) -> tuple[str, str, str]:
    """The file up to and with the region's opening, the region, and the rest."""
    opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
    text = path.read_text()
    if (text.count(opening), text.count(closing)) != (1, 1):
        raise RuntimeError(f"{path} must have {opening} and {closing}, once")
    start, end = text.index(opening) + len(opening), text.index(closing)
    return text[:start], text[start:end], text[end:]


def draw_panel(section: str, rates: Mapping[str, Sequence[float]]) -> None:
    """A bar for each contender's median, and a line from its lowest run to its highest."""
    if not CHART.exists():
        CHART.write_text(_empty_chart())
    pixels = _BAR_ROOM / max(map(max, rates.values()))
    title = f"Events a second: 200 bytes each, {PANELS[section]}"
    shapes = [f'<text x="16" y="28" font-weight="bold">{title}</text>']
    for row, name in enumerate(sorted(rates, key=lambda name: -median(rates[name]))):
        middle, y = median(rates[name]), 54 + row * _ROW_HEIGHT
        low, high = (_BAR_LEFT + pick(rates[name]) * pixels for pick in (min, max))
        colour = "#2f6db5" if name in RELAYS else "#ccc" if name in _LIMITS else "#d9904a"
        shapes += [
            f'<text x="{_BAR_LEFT - 8}" y="{y + 4}" text-anchor="end">{LABELS[name]}</text>',
            f'<rect x="{_BAR_LEFT}" y="{y - 8}" width="{middle * pixels:.1f}" height="16" '
            f'fill="{colour}"/>',
            f'<path d="M{low:.1f} {y}H{high:.1f}" stroke="#222"/>',
            f'<text x="{high + 6:.1f}" y="{y + 4}">{number(middle)}</text>',
        ]
    write_region(section, "\n".join(shapes), CHART)


def _empty_chart() -> str:
    panels = "".join(
        f'<g transform="translate(0 {index * _PANEL_HEIGHT})">\n'
        f"<!-- bench:{name} --><!-- /bench:{name} -->\n</g>\n"
        for index, name in enumerate(PANELS)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" '
        f'height="{len(PANELS) * _PANEL_HEIGHT}" font-family="sans-serif" font-size="13" '
        f'fill="#222">\n<rect width="100%" height="100%" fill="#fff"/>\n{panels}</svg>\n'
    )
