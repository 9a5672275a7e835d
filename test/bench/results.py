"""What an invocation has measured so far, kept in a file from which it can be published later."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .report import Report


@dataclass(frozen=True)
class Outcome:
    """Of one section."""

    section: str
    figures: str  # as the manual shows them
    targets: list[list[str]]  # the rows for the table of all targets, failures included
    rates: dict[str, list[float]]
    failures: list[str]

    @staticmethod
    def of(section: str, report: Report | None, failures: list[str]) -> "Outcome":
        parts = [report.figures()] if report and report.rows else []
        if failures:
            parts.append(f"No figures for: {'; '.join(failures)}.")
        targets = [[section, *target.cells()] for target in (report.targets if report else [])]
        targets += [[section, failure, "", "", "FAILED"] for failure in failures]
        rates = report.rates if report else {}
        return Outcome(section, "\n\n".join(parts), targets, rates, failures)


@dataclass
class Results:
    command: str
    setup: str
    tuning: str
    is_whole: bool  # every section was asked for
    outcomes: list[Outcome] = field(default_factory=list)

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self), indent=1))
        partial.rename(path)

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        return Results(**{**fields, "outcomes": [Outcome(**each) for each in fields["outcomes"]]})
