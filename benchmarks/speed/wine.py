"""A step of the Windows wheel under Wine, divided by one on Linux. After `make test-windows`:

python -m benchmarks.speed.wine MODEL.gguf .venv/wine/beamchat
"""

import argparse
import json
from pathlib import Path
from statistics import median

from benchmarks.processes import BEAMCHAT, run

PROMPT = "Explain how a rainbow forms."


def step_ms(program: Path, model: Path, beams: int, steps: int) -> float:
    length = ["--min-new-tokens", steps + 1, "--max-new-tokens", steps + 1]
    flags = ["-m", model, "--backend", "native", "--beams", beams, *length, "--json"]
    timing = json.loads(run([program, "generate", PROMPT, *flags]).stdout)["timing"]
    return 1000 * timing["decode_s"] / (timing["steps"] - 1)  # the first comes with the prompt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("windows", type=Path, help="the script that runs beamchat under Wine")
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--steps", type=int, default=128)
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    programs, model = (BEAMCHAT, given.windows.absolute()), given.model.absolute()
    print("| Beams | Linux, ms | Wine, ms | Wine ÷ Linux: median (range) |\n|---|---|---|---|")
    for beams in given.beams:
        pairs = [
            [step_ms(program, model, beams, given.steps) for program in programs]
            for _ in range(given.runs)
        ]
        linux, wine = map(median, zip(*pairs, strict=True))
        ratios = [under_wine / on_linux for on_linux, under_wine in pairs]
        spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {beams} | {linux:.1f} | {wine:.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
