"""beamchat through its public API, with its default search options."""

from importlib.metadata import version
from time import perf_counter
from typing import Any

from beamchat import Chatbot
from benchmarks.runners.jobs import expect


class Runner:
    def __init__(self, folder: str, threads: int, **options: Any) -> None:
        self.bot = Chatbot.load(folder, threads=threads, device="cpu", **options)
        self.version = version("beamchat")

    def time(self, ids: list[int], beams: int, new_tokens: int) -> tuple[float, float]:
        start = perf_counter()
        result = self.bot.generate(tuple(ids), **_options(beams, new_tokens))
        seconds = perf_counter() - start
        expect(new_tokens, result.usage.completion_tokens)
        self.version = f"{version('beamchat')} {result.backend}"
        # Whatever is not decoding counts as prefill, as it does for the peers.
        return seconds - result.timing.decode_s, result.timing.decode_s

    def batch(
        self, prompts: list[list[int]], beams: int, new_tokens: int, batch_size: int | None
    ) -> None:
        options = _options(beams, new_tokens)
        for result in self.bot.batch(map(tuple, prompts), batch_size=batch_size, **options):
            expect(new_tokens, result.usage.completion_tokens)


def _options(beams: int, new_tokens: int) -> dict[str, int]:
    return {"beams": beams, "min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
