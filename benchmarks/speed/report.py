"""The stored rows as Markdown: the figures, and the ratios between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.contestants import CONTESTANTS, Contestant
from benchmarks.record import Record, figure, table
from benchmarks.speed import startup
from benchmarks.speed.cells import BEAMS, PROMPTS, Cell, grid
from benchmarks.workspace import MODELS, shape

COMMAND = "command: "  # begins the name of a whole command's row
UNITS = {"step_ms": "ms", "prefill_s": "s", "peak_mb": "MB", "seconds": "s"}

Filter = Callable[[Contestant], bool]


@dataclass(frozen=True)
class Reading:
    who: str
    value: float
    unit: str

    def __str__(self) -> str:
        return f"{self.who}, {figure(self.value)} {self.unit}"


@dataclass(frozen=True)
class Ratio:
    wording: str
    above: Reading | None
    below: Reading | None


def sections(record: Record) -> list[str]:
    titled = {
        "Ratios": _ratio_table(record),
        "Decode step (ms)": _figures(record, "step_ms"),
        "Prefill (s)": _figures(record, "prefill_s"),
        "Peak memory (MB)": _figures(record, "peak_mb"),
        "Whole commands": _commands(record),
        "The machine's limits": _limits(record),
        "Versions": _versions(record),
    }
    return [f"## {title}\n\n{body}" for title, body in titled.items() if body]


def least(
    record: Record, model: str, key: str, beams: int, prompt: int, among: Filter
) -> Reading | None:
    """The lowest Reading among some contestants; None if none of them was measured."""
    readings = [
        Reading(cell.who.name, row[key], UNITS[key])
        for cell in grid(filter(among, CONTESTANTS.values()), [model], [beams], [prompt])
        if (row := record.figures(cell.name))
    ]
    return min(readings, key=lambda reading: reading.value, default=None)


def ratios(record: Record, model: str) -> Iterator[Ratio]:
    def step(among: Filter, prompt: int, beams: int = 5) -> Reading | None:
        return least(record, model, "step_ms", beams, prompt, among)

    def memory(among: Filter, beams: int) -> Reading | None:
        return least(record, model, "peak_mb", beams, 1024, among)

    def command(name: str) -> Reading | None:
        row = record.figures(COMMAND + name)
        return Reading(name, row["seconds"], "s") if row else None

    def named(prefix: str) -> Filter:
        return lambda who: who.name == prefix or (not who.ours and who.name.startswith(prefix))

    def wide_peer(who: Contestant) -> bool:
        return not who.ours and not who.int8

    def int8_peer(who: Contestant) -> bool:
        return not who.ours and who.int8

    us, transformers = named("beamchat"), named("transformers")
    for prompt in PROMPTS:
        for wording, peer, ours in [
            ("fastest 16- or 32-bit beam search ÷ ours", wide_peer, us),
            ("CTranslate2 fp32 ÷ ours", named("ctranslate2-fp32"), us),
            ("transformers ÷ ours", transformers, us),
            ("fastest int8 beam search ÷ our int8", int8_peer, named("beamchat-int8")),
            ("transformers ÷ our torch fallback", transformers, named("beamchat-torch")),
        ]:
            wording = f"Step, {prompt:,}-token prompt: {wording}"
            yield Ratio(wording, step(peer, prompt), step(ours, prompt))
    wording = "Step, 64-token prompt: fastest 16- or 32-bit greedy ÷ our 5 beams"
    yield Ratio(wording, step(wide_peer, 64, beams=1), step(us, 64))
    yield Ratio("Step, 64-token prompt: our 5 beams ÷ our greedy", step(us, 64), step(us, 64, 1))

    for wording, peers in [("peer", lambda who: not who.ours), ("16- or 32-bit peer", wide_peer)]:
        prefills = filter(None, (least(record, model, "prefill_s", b, 1024, peers) for b in BEAMS))
        yield Ratio(
            f"Prefill of 1,024 tokens: fastest {wording}, at any width ÷ ours",
            min(prefills, key=lambda reading: reading.value, default=None),
            least(record, model, "prefill_s", 5, 1024, us),
        )

    wording = "Peak memory, 1,024-token prompt, 16 beams"
    yield Ratio(
        f"{wording}: leanest 16- or 32-bit peer ÷ ours", memory(wide_peer, 16), memory(us, 16)
    )
    yield Ratio(f"{wording}: ours ÷ ours at 1 beam", memory(us, 16), memory(us, 1))

    if model == startup.MODEL:
        for peer in ("transformers-fp32", "ctranslate2-fp32", "ctranslate2-int8"):
            wording = f"Whole process, {startup.NEW_TOKENS} new tokens: {peer} ÷ ours"
            yield Ratio(wording, command(f"{peer} script"), command("beamchat generate"))
        wording = "Start-up: our help ÷ importing click"
        yield Ratio(wording, command("beamchat --help"), command("python -c 'import click'"))


def _ratio_table(record: Record) -> str:
    rows = [
        [model, r.wording, f"**{r.above.value / r.below.value:.2f}×**", r.above, r.below]
        for model in MODELS
        for r in ratios(record, model)
        if r.above and r.below
    ]
    return table(["Model", "At 5 beams unless stated", "Ratio", "This", "Over this"], rows)


def _figures(record: Record, key: str) -> str:
    """A row for each model and contestant; a column for each width and prompt length."""

    def text(cell: Cell) -> str:
        row = record.rows.get(cell.name, {})
        reasons = [reason for reason in ("skipped", "failed") if reason in row]
        return figure(row[key]) if key in row else "".join(reasons)

    lines = [(model, who) for model in MODELS for who in CONTESTANTS.values()]
    columns = {
        f"{prompt:,} tokens, {beams} beam{'s' * (beams > 1)}": texts
        for prompt in PROMPTS
        for beams in BEAMS
        if any(texts := [text(Cell(who, model, beams, prompt)) for model, who in lines])
    }
    rows = [
        [model, who.name, *texts]
        for (model, who), *texts in zip(lines, *columns.values(), strict=True)
        if any(texts)
    ]
    return table(["Model", "", *columns], rows)


def _commands(record: Record) -> str:
    rows = [
        [name.removeprefix(COMMAND), figure(row["seconds"]), figure(row["peak_mb"])]
        for name in record.rows
        if name.startswith(COMMAND) and (row := record.figures(name))
    ]
    return table(["Command", "Seconds", "Peak memory (MB)"], rows)


def _limits(record: Record) -> str:
    if not (machine := record.figures("machine")):
        return ""
    read, peak = machine["read_gb_per_s"], machine["peak_gflops"]
    rows = []
    for model in MODELS:
        size = shape(model)
        for beams in BEAMS:
            if row := record.figures(Cell(CONTESTANTS["beamchat"], model, beams, 64).name):
                rate = 2 * size.weights / row["step_ms"] / 1e6  # two bytes for each weight
                work = f"Step, width {beams}: weights read"
                rows.append([model, work, f"{figure(rate)} GB/s", f"{rate / read:.0%}"])
        if row := record.figures(Cell(CONTESTANTS["beamchat"], model, 5, 1024).name):
            rate = size.prefill_operations(1024) / row["prefill_s"] / 1e9
            work = "Prefill of 1,024 tokens"
            rows.append([model, work, f"{figure(rate)} GFLOP/s", f"{rate / peak:.0%}"])
    return (
        f"{machine['cpu']}, {machine['threads']} threads: reads {figure(read)} GB/s "
        f"and multiplies and adds at {figure(peak)} GFLOP/s in fp32.\n\n"
        + table(["Model", "Our work", "Rate", "Share of the limit"], rows)
    ).strip()


def _versions(record: Record) -> str:
    cells = grid(CONTESTANTS.values(), MODELS)
    found = {c.who.name: row["version"] for c in cells if (row := record.figures(c.name))}
    return table(["Contestant", "Version"], found.items())
