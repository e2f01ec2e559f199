"""A step and the prefill on a GPU, beside transformers there and the native kernels on the CPU."""

import argparse
import shutil
import statistics
import tempfile
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any

from beamchat.models.checkpoint.find import find_checkpoint
from benchmarks.processes import call
from benchmarks.record import Record, Row, figure, parser_for, run_benchmark, table
from benchmarks.runners.jobs import token_ids, warmed_up
from benchmarks.speed.cells import BEAMS, PROMPTS
from benchmarks.workspace import USUAL_MODELS

CONTESTANTS = ("beamchat", "transformers", "beamchat-cpu")


def parse() -> argparse.Namespace:
    parser = parser_for("speed.gpu", __doc__)
    add = parser.add_argument
    add("--models", nargs="+", default=USUAL_MODELS, help="aliases, hub ids or folders")
    add("--random-weights", action="store_true", help="take only a model's config and tokenizer")
    add("--who", nargs="*", choices=CONTESTANTS, default=CONTESTANTS, help="none: only the tables")
    add("--device", default="cuda", help="for all but beamchat-cpu")
    add("--prompts", nargs="+", type=int, default=PROMPTS[:2], help="their tokens")
    add("--steps", type=int, default=16, help="steps timed in a run")
    add("--repeats", type=int, default=5, help="runs, of which the median counts")
    return parser.parse_args()


def save_random_weights(model: str, folder: str, device: str) -> Row:
    """Beside a copy of the model's other files. Time hardly depends on the weights' values."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    for file in Path(model).glob("*token*"):
        shutil.copy(file, folder)
    torch.manual_seed(0)
    with torch.device(device):
        AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model)).save_pretrained(folder)
    return {}


def time_runs(runner: dict[str, Any], prompts: list[int], steps: int, repeats: int) -> Row:
    """Milliseconds of each run. Every one has a new prompt, so that none is reused."""
    model, seeds, runs = warmed_up(**runner), count(1), {}
    for length, beams in product(prompts, BEAMS):
        timed = [model.time(token_ids(length, next(seeds)), beams, steps) for _ in range(repeats)]
        runs.setdefault(f"{length} prefill", [1000 * prefill for prefill, _ in timed])
        runs[f"{length} beams={beams}"] = [1000 * step for _, step in timed]
    return {"ms": runs, "version": model.version}


def measure(record: Record, flags: argparse.Namespace) -> None:
    sizes = {"prompts": flags.prompts, "steps": flags.steps, "repeats": flags.repeats}
    for model in flags.models if flags.who else []:
        checkpoint = find_checkpoint(model)
        with tempfile.TemporaryDirectory() as folder:
            if flags.random_weights:
                where = {"model": str(checkpoint.path), "folder": folder, "device": flags.device}
                call("benchmarks.speed.gpu:save_random_weights", where)
            else:
                checkpoint.tensors()  # fetches them
            for who in flags.who:
                library, _, device = who.partition("-")
                runner = {"library": library, "device": device or flags.device}
                runner["model"] = folder if flags.random_weights else str(checkpoint.path)
                arguments = {"runner": runner | {"threads": flags.threads}, **sizes}
                take = partial(call, "benchmarks.speed.gpu:time_runs", arguments)
                record.measure(_name(flags, model, who), take)


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    work, rows = ["prefill", *(f"beams={beams}" for beams in BEAMS)], []
    for model, length, who in product(flags.models, flags.prompts, CONTESTANTS):
        runs = record.figures(_name(flags, model, who)).get("ms", {})
        if f"{length} prefill" in runs:
            medians = (statistics.median(runs[f"{length} {each}"]) for each in work)
            rows.append([Path(model).name, f"{length:,}", who, *map(figure, medians)])
    header = ["Model", "Prompt tokens", "", "Prefill (ms)", *(f"Step, {each}" for each in work[1:])]
    return [table(header, rows)]


def _name(flags: argparse.Namespace, model: str, who: str) -> str:
    weights = "random" if flags.random_weights else "own"
    return f"{model} {who} device={flags.device} weights={weights}"


if __name__ == "__main__":
    run_benchmark("gpu", parse(), measure, sections)
