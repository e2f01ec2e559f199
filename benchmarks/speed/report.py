"""The stored cells as Markdown: the ratios, and the times that they are made of."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from benchmarks.record import Record, figure, table
from benchmarks.speed.cells import GROUPS, ISAS, Cell, Ratio, baseline, ratios
from benchmarks.speed.contestants import CONTESTANTS
from benchmarks.workspace import MODELS

MISSING = "–"


def sections(record: Record) -> list[str]:
    machine = record.figures("machine")
    titled = {
        **{f"Ratios: {title}": _ratios(record, isa) for isa, title in ISAS.items()},
        **{f"Milliseconds: {title}": _times(record, isa) for isa, title in ISAS.items()},
        "This version's time ÷ the baseline's": _baseline(record),
        "Versions": _versions(record),
    }
    note = "{cpu}, {threads} threads. OpenVINO and ONNX Runtime can't be limited to AVX2."
    return [
        note.format_map(machine) if machine else "",
        *(f"## {title}\n\n{body}" for title, body in titled.items() if body),
    ]


def fastest(record: Record, cells: Iterable[Cell]) -> float | None:
    return min((row["ms"] for cell in cells if (row := record.figures(cell.name))), default=None)


def value(record: Record, ratio: Ratio) -> str:
    """Starred if a contestant that might have been the fastest is not measured."""
    above, below = fastest(record, ratio.above), fastest(record, [ratio.below])
    if not (above and below):
        return ""
    return f"{above / below:.2f}" + "\\*" * (not all(record.figures(c.name) for c in ratio.above))


def _ratios(record: Record, isa: str) -> str:
    found = {}
    for model in MODELS:
        for ratio in ratios(isa, model):
            ours = ratio.below
            found[(ratio.wording, f"{ours.prompt:,}"), f"{model} {ours.weights}"] = value(
                record, ratio
            )
    note = "\n\n\\* Not every peer, or setting of one, was measured."
    return _pivot(["", "Prompt tokens"], found) + note * any("*" in v for v in found.values())


def _times(record: Record, isa: str) -> str:
    cells = sorted(_measured(record, isa), key=lambda c: (not c.beams, c.prompt, c.beams))
    found = {
        ((cell.model, cell.who, cell.weights), _column(cell)): figure(fastest(record, [cell]))
        for cell in cells
    }
    return _pivot(["Model", "", "Weights"], found)


def _baseline(record: Record) -> str:
    found = {}
    for isa, model in product(ISAS, MODELS):
        for cell in baseline(isa, model):
            if cell.who == "baseline":
                ratio = Ratio("", [replace(cell, who="beamchat")], cell)
                found[(isa, model), _column(cell)] = value(record, ratio)
    return _pivot(["", "Model"], found)


def _versions(record: Record) -> str:
    found = {}
    for isa, title in ISAS.items():
        for cell in _measured(record, isa):
            found[(cell.who,), title] = record.figures(cell.name)["version"]
        found[("llama.cpp's features",), title] = record.figures(f"{isa} build").get("features")
    return _pivot([""], found)


def _measured(record: Record, isa: str) -> list[Cell]:
    cells = {c: None for m, group in product(MODELS, GROUPS.values()) for c in group(isa, m)}
    ordered = sorted(cells, key=lambda c: ([*MODELS].index(c.model), CONTESTANTS.index(c.who)))
    found = [cell for cell in ordered if record.figures(cell.name)]
    return found if any(cell.isa == isa for cell in found) else []


def _column(cell: Cell) -> str:
    work = f"{cell.beams} beam{'s' * (cell.beams > 1)}" if cell.beams else "prefill"
    return f"{cell.prompt:,} tokens, {work}"


def _pivot(header: list[str], texts: dict[tuple[tuple[str, ...], str], str]) -> str:
    """A table of texts by (row, column), without the rows and columns that have none."""
    rows, columns = defaultdict(dict), {}
    for (row, column), text in texts.items():
        if text:
            rows[row][column] = columns[column] = text
    lines = ([*row, *(found.get(c, MISSING) for c in columns)] for row, found in rows.items())
    return table([*header, *columns], lines)
