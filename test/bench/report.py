"""A section's figures and targets, as Markdown."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

TARGET_COLUMNS = ("target", "figure", "goal", "result")


@dataclass(frozen=True)
class Target:
    what: str
    ratio: float
    limit: float
    at_most: bool

    @property
    def met(self) -> bool:
        return self.ratio <= self.limit if self.at_most else self.ratio >= self.limit

    def cells(self) -> list[str]:
        bound = f"{'at most' if self.at_most else 'at least'} {self.limit:.3g}"
        return [self.what, f"{self.ratio:.3g}", bound, "met" if self.met else "MISSED"]


@dataclass
class Report:
    caption: str
    columns: Sequence[str]
    rows: list[list[str]] = field(default_factory=list)
    unpublished_rows: list[list[str]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    rates: dict[str, list[float]] = field(default_factory=dict)  # by contender, for the chart

    def at_least(self, limit: float, what: str, top: float | None, bottom: float | None) -> None:
        """Add a target on top / bottom, unless a contender that it needs did not run."""
        if top is not None and bottom is not None:
            self.targets.append(Target(what, top / bottom, limit, at_most=False))

    def at_most(self, limit: float, what: str, top: float | None, bottom: float | None = 1) -> None:
        if top is not None and bottom is not None:
            self.targets.append(Target(what, top / bottom, limit, at_most=True))

    def figures(self) -> str:
        """What the manual shows."""
        return f"{self.caption}\n\n{table(self.columns, self.rows)}"

    def markdown(self) -> str:
        parts = [self.caption, table(self.columns, self.rows + self.unpublished_rows)]
        if self.targets:
            rows = [target.cells() for target in self.targets]
            parts.append(table(TARGET_COLUMNS, rows))
        return "\n\n".join(parts)


def number(value: float) -> str:
    """About three significant digits, without an exponent."""
    if abs(value) >= 100:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def percentile_99(values: Sequence[float]) -> float:
    return sorted(values)[len(values) * 99 // 100]


def spread(values: Iterable[float]) -> str:
    """The median, then the lowest and the highest."""
    ordered = sorted(values)
    middle = number(statistics.median(ordered))
    return f"{middle} ({number(ordered[0])} to {number(ordered[-1])})" if ordered[1:] else middle


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it reads as well in a terminal."""
    widths = [max(map(len, cells)) for cells in zip(columns, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        first, *rest = zip(cells, widths, strict=True)
        padded = [first[0].ljust(first[1]), *(cell.rjust(width) for cell, width in rest)]
        return f"| {' | '.join(padded)} |"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(map(line, [columns, rule, *rows]))
