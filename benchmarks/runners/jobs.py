"""What is measured inside a contestant's process, the same way for all."""

import random
from collections.abc import Callable, Iterator
from importlib import import_module
from time import perf_counter
from typing import Any, Protocol, TypeVar

from benchmarks.child import memory_mb

MAX_REPEATS = 5
ORDINARY_IDS = range(1_000, 30_000)  # clear of the markers

T = TypeVar("T")


class Runner(Protocol):
    version: str

    def time(self, ids: list[int], beams: int, new_tokens: int) -> tuple[float, float]:
        """Seconds until the first of exactly `new_tokens` tokens, and from then to the last."""


def token_ids(length: int, seed: int) -> list[int]:
    """Each seed gives another prompt, so that no library's prefix cache can help it."""
    return random.Random(seed).choices(ORDINARY_IDS, k=length)


def load(runner: dict[str, Any]) -> dict[str, Any]:
    """Fills the caches on disk, which would otherwise count in the first cell's peak memory."""
    _warmed_up(1, **runner)
    return {}


def one_prompt(
    runner: dict[str, Any], beams: int, prompt_tokens: int, new_tokens: int, budget_s: float
) -> dict[str, Any]:
    model = _warmed_up(beams, **runner)

    def once(seed: int) -> tuple[float, float, float]:
        return *model.time(token_ids(prompt_tokens, seed), beams, new_tokens), memory_mb()

    prefills, decodes, peaks = zip(*_repeats(once, budget_s), strict=True)
    steps = new_tokens - 1  # the first token comes from the prefill
    return {
        "step_ms": 1000 * min(decodes) / steps,
        "prefill_s": min(prefills),
        "peak_mb": peaks[0],  # later, prefix caches would hold the other repeats' prompts
        "new_tokens": new_tokens,
        "repeats": len(decodes),
        "version": model.version,
        "all_prefill_s": prefills,
        "all_decode_s": decodes,
    }


def many_prompts(
    runner: dict[str, Any],
    beams: int,
    lengths: list[int],
    new_tokens: int,
    batch_size: int | None,
    budget_s: float,
) -> dict[str, Any]:
    model = _warmed_up(beams, **runner)

    def once(seed: int) -> float:
        prompts = [token_ids(size, seed * len(lengths) + row) for row, size in enumerate(lengths)]
        start = perf_counter()
        model.batch(prompts, beams, new_tokens, batch_size)
        return perf_counter() - start

    seconds = list(_repeats(once, budget_s))
    return {"rows_per_s": len(lengths) / min(seconds), "peak_mb": memory_mb(), "all_s": seconds}


def expect(new_tokens: int, generated: int) -> None:
    if generated != new_tokens:
        raise RuntimeError(f"asked for {new_tokens} tokens and got {generated}")


def _warmed_up(beams: int, library: str, **settings: Any) -> Any:
    module = import_module(f"benchmarks.runners.on_{library.replace('.', '_')}")
    runner: Runner = module.Runner(**settings)
    runner.time(token_ids(8, seed=0), beams, 3)
    return runner


def _repeats(once: Callable[[int], T], budget_s: float) -> Iterator[T]:
    """One run, and more while they are likely to end within the budget."""
    start = perf_counter()
    for count in range(1, MAX_REPEATS + 1):
        yield once(count)
        if (perf_counter() - start) * (count + 1) / count > budget_s:
            return
