"""beamchat through its public API, with its default search options."""

from statistics import mean
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np

import beamchat
from benchmarks.runners.timing import expect

QUESTIONS = (
    "Explain how a rainbow forms.",
    "Write a Python function that merges two sorted lists.",
    "Write a short email that moves a meeting to Friday.",
)


class Runner:
    def __init__(self, device: str = "cpu", **options: Any) -> None:
        self.bot = beamchat.Chatbot.load(device=device, **options)

    def time(self, ids: list[int], beams: int | str, steps: int) -> tuple[float, float]:
        start = perf_counter()
        result = self.bot.generate(tuple(ids), **_options(beams, steps + 1))
        seconds = perf_counter() - start
        expect(steps + 1, result.usage.completion_tokens)
        self.version = f"{beamchat.__version__} {result.backend}"
        # Whatever is not decoding counts as prefill, as it does for the peers.
        return seconds - result.timing.decode_s, result.timing.decode_s / steps

    def batch(
        self, prompts: list[list[int]], beams: int, new_tokens: int, batch_size: int | None
    ) -> None:
        options = _options(beams, new_tokens)
        for result in self.bot.batch(map(tuple, prompts), batch_size=batch_size, **options):
            expect(new_tokens, result.usage.completion_tokens)


def widths(widths: list[int], steps: int, **options: Any) -> dict[str, Any]:
    """For each width of a mixture's search: the experts that a layer reads in a step, and the
    step's milliseconds. On real text, since what the beams say decides what they share."""
    from beamchat.models.kernels.native import NativeKernels

    bot, mix, counts = Runner(**options).bot, NativeKernels.add_experts, []

    def counting(self: Any, x: Any, norm: Any, scores: Any, experts: Any, scale: float) -> None:
        if len(x) == beams:  # so not a prompt
            counts.append(len(np.unique(np.argsort(scores)[:, -experts.chosen :])))
        mix(self, x, norm, scores, experts, scale)

    def step_ms() -> float:
        results = (bot.generate(text, **_options(beams, steps + 1)) for text in QUESTIONS)
        return 1000 * mean(result.timing.decode_s for result in results) / steps

    rows = []
    for beams in widths:
        counts.clear()
        with patch.object(NativeKernels, "add_experts", counting):
            step_ms()
        rows.append((beams, mean(counts), step_ms()))
    return {"steps": rows}


def votes(questions: list[str], **options: Any) -> dict[str, float]:
    bot = Runner(prefix_cache_mb=0, **options).bot
    bot.generate(QUESTIONS[0], **_options("vote", 2))
    start = perf_counter()
    for question in questions:
        bot.generate(question, vote=True)
    return {"ms": 1000 * (perf_counter() - start) / len(questions)}


def _options(beams: int | str, new_tokens: int) -> dict[str, int]:
    """`beams` may be "vote", for its five sampled rows."""
    rows = {"vote": True} if beams == "vote" else {"beams": beams}
    return rows | {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
