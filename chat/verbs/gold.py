"""Comparing an output with the right answers, as figures and as tables."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.table import Table
from rich.text import Text

from beamchat.chat.batch.records import fold
from beamchat.chat.display import messages
from beamchat.chat.display.terminal import stderr_console

THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)
CONFUSIONS = 5
BINS = 10
Z = 1.96  # margins are for 95%


@dataclass(frozen=True)
class Comparison:
    gold: str
    given: str | None  # None if the row failed, which is never right
    field: str = ""
    probability: float = 0.0

    @property
    def right(self) -> bool:
        return self.given is not None and fold(self.given) == fold(self.gold)


def label_figures(compared: Sequence[Comparison]) -> dict[str, Any]:
    thresholds = []
    for least in THRESHOLDS:
        kept = [each for each in compared if each.probability >= least]
        thresholds.append({"min_probability": least, "rows": len(kept), "accuracy": _share(kept)})
    return _figures(compared, len(compared)) | {
        "calibration_error": calibration_error(compared),
        "thresholds": thresholds,
    }


def field_figures(compared: Sequence[Comparison]) -> dict[str, Any]:
    names = list(dict.fromkeys(each.field for each in compared))
    absent = [each for each in compared if not each.gold]
    return _figures(compared, len(compared) // len(names)) | {
        "fields": {name: _share([e for e in compared if e.field == name]) for name in names},
        "absent": len(absent),
        "absent_left_empty": _share(absent),
    }


def calibration_error(compared: Sequence[Comparison]) -> float:
    """How far probabilities are from the share that is right, over bins of equal width."""
    gaps = [0.0] * BINS
    for each in compared:
        gaps[min(int(each.probability * BINS), BINS - 1)] += each.probability - each.right
    return round(sum(map(abs, gaps)) / len(compared), 4)


def show_figures(figures: Mapping[str, Any]) -> None:
    rows, what = figures["rows"], "Fields" if "fields" in figures else "Labels"
    messages.report(
        f"{what} right: {figures['accuracy']:.1%} ± {100 * figures['margin']:.1f}, "
        f"in {messages.counted(rows, 'row')}."
    )
    if figures.get("absent"):
        share = figures["absent_left_empty"]
        messages.report(f"Of {figures['absent']:,} absent fields, {share:.1%} were left empty.")
    console = stderr_console(highlight=False)
    for table in _tables(figures):
        if table.row_count:
            console.print(table)


def _figures(compared: Sequence[Comparison], rows: int) -> dict[str, Any]:
    share = sum(each.right for each in compared) / len(compared)
    # Wilson's interval, which is not empty at 100%. A row's fields count as one trial.
    spread = Z * math.sqrt(share * (1 - share) / rows + (Z / rows / 2) ** 2) / (1 + Z**2 / rows)
    wrong = Counter((e.field, e.gold, e.given) for e in compared if not e.right)
    return {
        "rows": rows,
        "accuracy": round(share, 4),
        "margin": round(spread, 4),
        "confusions": [
            ({"field": field} if field else {}) | {"gold": gold, "given": given, "rows": count}
            for (field, gold, given), count in wrong.most_common(CONFUSIONS)
        ],
    }


def _share(compared: Sequence[Comparison]) -> float | None:
    return round(sum(each.right for each in compared) / len(compared), 4) if compared else None


def _tables(figures: Mapping[str, Any]) -> Iterator[Table]:
    by_field = figures.get("fields", {})
    yield _table(["Field", "Right"], ([name, _percent(by_field[name])] for name in by_field))
    header = ["Field"] * bool(by_field) + ["Right answer", "Taken for", "Rows"]
    yield _table(header, (each.values() for each in figures["confusions"]))
    kept = (
        [
            t["min_probability"],
            f"{t['rows']:,} ({t['rows'] / figures['rows']:.0%})",
            _percent(t["accuracy"]),
        ]
        for t in figures.get("thresholds", ())
    )
    yield _table(["--min-probability", "Rows kept", "Of them, right"], kept)


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    table = Table(*header)
    for row in rows:
        cells = ("(failed)" if cell is None else str(cell) or "(empty)" for cell in row)
        table.add_row(*(Text(messages.excerpt(cell, 60)) for cell in cells))
    return table


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
