"""Whole commands on a 4-bit file, from their start to their exit: time and peak memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.processes import BEAMCHAT, time_command
from benchmarks.record import Record, Row, figure, table
from benchmarks.workspace import Workspace

WEIGHTS = "Q4_K_M"
PROMPT = "Explain how a rainbow forms."
ANSWER_TOKENS = 32
OURS = "beamchat generate"
# Without repacking it starts sooner and holds the weights once, but its steps are slower.
PEERS = {"llama-completion": [], "llama-completion --no-repack": ["--no-repack"]}
RUNS = 3  # the first fills the caches on disk


def commands(work: Workspace, model: str, threads: int) -> Iterator[tuple[str, list[object]]]:
    common = ["-m", work.gguf(model, WEIGHTS), "--threads", threads]
    yield OURS, [BEAMCHAT, "generate", PROMPT, *common, "--device", "cpu"]
    peer = [work.llama_tool("completion"), "-p", PROMPT, *common, "--jinja", "--single-turn"]
    for name, more in PEERS.items():
        yield name, [*peer, "-c", 512, "--temp", 0, "--no-warmup", "-fit", "off", *more]


def measure(record: Record, work: Workspace, model: str, threads: int) -> None:
    for name, command in commands(work, model, threads):
        record.measure(f"{model} {name}", partial(_figures, command, work.gguf(model, WEIGHTS)))


def _figures(command: list[object], file: Path) -> Row:
    times = [time_command([*command, "-n", 1])["seconds"] for _ in range(RUNS)]
    return {
        "seconds": min(times),
        "peak_mb": time_command([*command, "-n", ANSWER_TOKENS])["peak_mb"],
        "file_mb": file.stat().st_size / 1e6,
        "all_s": times,
    }


def section(record: Record, model: str) -> str:
    rows = {name: row for name in (OURS, *PEERS) if (row := record.figures(f"{model} {name}"))}
    ours = rows.get(OURS, {}).get("seconds")
    lines = [
        [
            f"`{name}`",
            figure(row["seconds"]),
            f"{ours / row['seconds']:.2f}" if ours else "",
            figure(row["peak_mb"]),
            f"{row['peak_mb'] - row['file_mb']:+,.0f}",
        ]
        for name, row in rows.items()
    ]
    header = ["First token (s)", "Ours ÷ this", "Peak memory (MB)", "Over the file's size (MB)"]
    return table([f"{model} {WEIGHTS}", *header], lines)
