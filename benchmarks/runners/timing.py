"""What is measured inside a contestant's process, the same way for all."""

import random
from importlib import import_module
from time import perf_counter
from typing import Any, Protocol

ORDINARY_IDS = range(1_000, 30_000)  # clear of the markers


class Runner(Protocol):
    version: str

    def time(self, ids: list[int], beams: int, steps: int) -> tuple[float, float]:
        """Seconds until the first token, and for each of the `steps` that follow it."""


def token_ids(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(ORDINARY_IDS, k=length)


def time_cells(
    runner: dict[str, Any], cells: list[tuple[int, int | None]], steps: int, repeats: int
) -> dict[str, Any]:
    """Milliseconds for each (prompt length, beams): of a step, or of the prefill if no beams.

    Runs of one length have the same prompt, so a library that can reuse it reads it only once.
    Its prefill is the first run's.
    """
    model = warmed_up(**runner)
    seconds: dict[tuple[int, int | None], float] = {}
    for length in sorted({length for length, _ in cells}):
        widths = [beams for each, beams in cells if each == length and beams] or [1]
        for beams in widths * repeats:
            prefill, step = model.time(token_ids(length, seed=length), beams, steps)
            seconds.setdefault((length, None), prefill)
            seconds[length, beams] = min(step, seconds.get((length, beams), step))
    return {"ms": [1000 * seconds[tuple(cell)] for cell in cells], "version": model.version}


def time_batch(
    runner: dict[str, Any], rows: int, tokens: int, beams: int, batch_size: int | None
) -> dict[str, Any]:
    """Each of the rows has a prompt of `tokens` tokens, and an answer as long."""
    model = warmed_up(**runner)
    start = perf_counter()
    model.batch([token_ids(tokens, seed=row + 1) for row in range(rows)], beams, tokens, batch_size)
    return {"rows_per_s": rows / (perf_counter() - start)}


def expect(new_tokens: int, generated: int) -> None:
    if generated != new_tokens:
        raise RuntimeError(f"asked for {new_tokens} tokens and got {generated}")


def warmed_up(library: str, **settings: Any) -> Any:
    runner: Runner = import_module(f"benchmarks.runners.on_{library}").Runner(**settings)
    runner.time(token_ids(8, seed=0), beams=5, steps=2)
    return runner
