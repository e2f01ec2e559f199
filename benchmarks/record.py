"""Measurements kept on disk as they are made, and the tables made from them."""

import argparse
import json
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from beamchat.models.files import replacing

VERSION = 1
RESULTS = Path(__file__).parent / "results"

Row = dict[str, Any]  # figures by name; or "failed", with the reason


class Failure(Exception):
    """A measurement could not be made. It is recorded, and the others go on."""

    def row(self) -> Row:
        lines = str(self).splitlines()
        return {"failed": lines[-1], "stderr": lines[-30:]}


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser with the flags that every benchmark has."""
    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks.{name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for results")
    parser.add_argument("--again", action="store_true", help="measure what is already stored, too")
    parser.add_argument("--threads", type=int, default=_cores(), help="threads for everyone")
    return parser


class Record:
    """One benchmark's rows by name. A row is measured once, so an interrupted run resumes."""

    def __init__(self, path: Path, again: bool = False) -> None:
        self.path = path
        self.again = again
        self.rows: dict[str, Row] = json.loads(path.read_bytes())["rows"] if path.exists() else {}

    def figures(self, name: str) -> Row:
        """The row of that name; empty if it failed or was never tried."""
        row = self.rows.get(name, {})
        return {} if "failed" in row else row

    def measure(self, name: str, take: Callable[[], Row]) -> Row:
        if self.again or not self.figures(name):
            try:
                self.store(name, take())
            except Failure as failure:
                self.store(name, failure.row())
        return self.figures(name)

    def store(self, name: str, row: Row) -> None:
        self.rows[name] = row | {"at": datetime.now(UTC).isoformat(timespec="seconds")}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as scratch:
            scratch.write_text(json.dumps({"version": VERSION, "rows": self.rows}, indent=1))
        print(f"{name:<60}", *map(" ".join, shown(row).items()), sep="  ", flush=True)

    def publish(self, *sections: str) -> None:
        """Print the Markdown `sections`, and save them beside the raw results."""
        text = "\n\n".join(filter(None, sections)) + "\n"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.with_suffix(".md").write_text(text, encoding="utf-8")
        print("\n" + text, end="")


def run_benchmark(
    name: str,
    flags: argparse.Namespace,
    measure: Callable[[Record, argparse.Namespace], None],
    sections: Callable[[Record, argparse.Namespace], Sequence[str]],
) -> None:
    """Measure what `flags` select, and publish the tables, even after Ctrl-C."""
    record = Record(flags.out / f"{name}.json", flags.again)
    try:
        measure(record, flags)
    finally:
        record.publish(*sections(record, flags))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table; nothing at all if there are no rows."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    head = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join(head + lines) if lines else ""


def ratio(wording: str, above: float | None, below: float | None) -> list[list[str]]:
    """A table's row; none if either figure is missing."""
    return [[wording, f"**{above / below:.2f}×**"]] if above and below else []


def figure(value: float) -> str:
    """Three significant digits, never in exponent form."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def shown(row: Row) -> dict[str, str]:
    """A row's single figures as text, without the raw data that is stored with them."""
    return {
        name: figure(value) if isinstance(value, float) else str(value)
        for name, value in row.items()
        if name != "at" and not isinstance(value, list | dict)
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0))
