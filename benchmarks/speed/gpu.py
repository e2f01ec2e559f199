"""A step and the prefill on a GPU, beside transformers there and the native kernels on the CPU."""

import argparse
import shutil
import tempfile
from collections import defaultdict
from functools import partial
from itertools import count, product
from pathlib import Path
from statistics import median

from beamchat.models.checkpoint.find import find_checkpoint
from benchmarks.processes import call
from benchmarks.record import Record, Row, figure, parser_for, run_benchmark, table
from benchmarks.runners.timing import token_ids, warmed_up
from benchmarks.speed.cells import BEAMS, PROMPTS
from benchmarks.workspace import USUAL_MODELS

CONTESTANTS = {
    "beamchat": {"library": "beamchat"},
    "transformers": {"library": "transformers"},
    "transformers-static": {"library": "transformers", "cache_implementation": "static"},
    "beamchat-cpu": {"library": "beamchat", "device": "cpu"},
}


def parse() -> argparse.Namespace:
    parser = parser_for("speed.gpu", __doc__)
    add = parser.add_argument
    add("--models", nargs="+", default=USUAL_MODELS, help="aliases, hub ids or folders")
    add("--random-weights", action="store_true", help="take only a model's config and tokenizer")
    add("--who", nargs="*", choices=CONTESTANTS, default=[*CONTESTANTS], help="none: only tables")
    add("--device", default="cuda", help="for all but beamchat-cpu")
    add("--prompts", nargs="+", type=int, default=PROMPTS[:2], help="their tokens")
    add("--beams", nargs="+", type=int, default=BEAMS, help="widths of the search")
    add("--steps", type=int, default=16, help="steps timed in a run")
    add("--repeats", type=int, default=5, help="interleaved runs; the median counts")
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


def time_runs(
    runners: dict[str, Row], prompts: list[int], widths: list[int], steps: int, repeats: int
) -> Row:
    """Milliseconds of each run. The contestants take turns, so that a drift falls on all alike.

    Every turn has a new prompt, so that none is reused.
    """
    models, seeds = {who: warmed_up(**runner) for who, runner in runners.items()}, count(1)
    runs: dict[str, dict[str, list[float]]] = {who: defaultdict(list) for who in models}
    for length, beams, repeat in product(prompts, widths, range(1 + repeats)):
        ids = token_ids(length, next(seeds))
        for who, model in models.items():
            prefill, step = model.time(ids, beams, steps)
            if not repeat:  # the first run of a shape may compile for it
                continue
            runs[who][f"{length} beams={beams}"].append(1000 * step)
            if beams == widths[0]:
                runs[who][f"{length} prefill"].append(1000 * prefill)
    return {"ms": runs, "versions": {who: model.version for who, model in models.items()}}


def measure(record: Record, flags: argparse.Namespace) -> None:
    for model in flags.models if flags.who else []:
        record.measure(_name(flags, model), partial(_time_model, flags, model))


def sections(record: Record, flags: argparse.Namespace) -> list[str]:
    work, times, ratios = ["prefill", *(f"beams={beams}" for beams in flags.beams)], [], []
    for model, length in product(flags.models, flags.prompts):
        label, cells = [Path(model).name, f"{length:,}"], [f"{length} {each}" for each in work]
        stored = record.figures(_name(flags, model)).get("ms", {})
        runs = {who: [ms[c] for c in cells] for who, ms in stored.items() if ms.keys() >= {*cells}}
        times += [[*label, who, *(figure(median(ms)) for ms in runs[who])] for who in runs]
        peers = [runs[who] for who in runs if who.startswith("transformers")]
        if peers and "beamchat" in runs:
            ratios.append([*label, *map(_ratio, runs["beamchat"], *peers)])
    header = ["Prefill", *(f"Step, {each}" for each in work[1:])]
    return [
        table(["Milliseconds", "Prompt tokens", "", *header], times),
        table(["transformers at its best ÷ ours", "Prompt tokens", *header], ratios),
    ]


def _time_model(flags: argparse.Namespace, model: str) -> Row:
    checkpoint = find_checkpoint(model)
    with tempfile.TemporaryDirectory() as folder:
        if flags.random_weights:
            where = {"model": str(checkpoint.path), "folder": folder, "device": flags.device}
            call("benchmarks.speed.gpu:save_random_weights", where)
        else:
            checkpoint.tensors()  # fetches them
        path = folder if flags.random_weights else str(checkpoint.path)
        shared = {"model": path, "device": flags.device, "threads": flags.threads}
        runners = {who: shared | CONTESTANTS[who] for who in flags.who}
        sizes = {"prompts": flags.prompts, "widths": flags.beams, "steps": flags.steps}
        arguments = {"runners": runners, "repeats": flags.repeats, **sizes}
        return call("benchmarks.speed.gpu:time_runs", arguments)


def _ratio(ours: list[float], *peers: list[float]) -> str:
    """The fastest peer's time over ours, turn by turn: the median, and the range."""
    ratios = [peer / own for peer, own in zip(min(peers, key=median), ours, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"


def _name(flags: argparse.Namespace, model: str) -> str:
    return f"{model} device={flags.device} weights={'random' if flags.random_weights else 'own'}"


if __name__ == "__main__":
    run_benchmark("gpu", parse(), measure, sections)
