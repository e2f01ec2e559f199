"""Whole commands, timed from their start to their exit."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks.processes import BEAMCHAT, run_command
from benchmarks.record import Row
from benchmarks.workspace import Workspace, checkpoint

MODEL = "135m"
PROMPT = "Explain how a rainbow forms."
BEAMS = 5
NEW_TOKENS = 64
MIN_RUNS, MAX_RUNS = 2, 20  # the first fills the caches on disk


def commands(work: Workspace, threads: int) -> dict[tuple[str, str], list[object]]:
    """Each command, by its contestant's name and its own."""

    def minimal(library: str, folder: Path) -> list[object]:
        script = Path(__file__).parent / "minimal" / f"with_{library}.py"
        return [work.program(library), script, folder, PROMPT, BEAMS, NEW_TOKENS, threads]

    generate = [BEAMCHAT, "generate", PROMPT, "-m", MODEL, "--threads", threads, "-b", BEAMS]
    generate += ["--device", "cpu", "--min-new-tokens", NEW_TOKENS, "--max-new-tokens", NEW_TOKENS]
    return {
        ("beamchat", "beamchat --help"): [BEAMCHAT, "--help"],
        ("beamchat", "python -c 'import click'"): [sys.executable, "-c", "import click"],
        ("beamchat", "beamchat generate"): generate,
        ("transformers-fp32", "transformers-fp32 script"): minimal(
            "transformers", checkpoint(MODEL)
        ),
        **{
            (form, f"{form} script"): minimal("ctranslate2", work.converted(MODEL, form))
            for form in ("ctranslate2-fp32", "ctranslate2-int8")
        },
    }


def best_run(command: list[object], variables: Mapping[str, str], budget_s: float) -> Row:
    runs: list[Row] = []
    deadline = time.perf_counter() + budget_s
    while len(runs) < MIN_RUNS or (len(runs) < MAX_RUNS and time.perf_counter() < deadline):
        runs.append(run_command(command, variables))
        if "failed" in runs[-1]:
            return runs[-1]
    return min(runs, key=lambda run: run["seconds"]) | {"all_s": [run["seconds"] for run in runs]}
