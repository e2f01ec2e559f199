"""beamchat through its public API, with its default search options."""

from time import perf_counter
from typing import Any

import beamchat
from benchmarks.runners.jobs import expect


class Runner:
    def __init__(self, device: str = "cpu", **options: Any) -> None:
        self.bot = beamchat.Chatbot.load(device=device, **options)

    def time(self, ids: list[int], beams: int, steps: int) -> tuple[float, float]:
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


def _options(beams: int, new_tokens: int) -> dict[str, int]:
    return {"beams": beams, "min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
