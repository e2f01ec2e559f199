"""CTranslate2's generator."""

import json
from pathlib import Path
from time import perf_counter

import ctranslate2

from benchmarks.runners.jobs import expect


class Runner:
    version = ctranslate2.__version__

    def __init__(self, folder: str, threads: int, replicas: int = 1) -> None:
        self.generator = ctranslate2.Generator(
            folder, inter_threads=replicas, intra_threads=max(1, threads // replicas)
        )
        self.pieces = json.loads(Path(folder, "vocabulary.json").read_bytes())

    def time(self, ids: list[int], beams: int, new_tokens: int) -> tuple[float, float]:
        # Its beam search reports nothing until it ends, so a one-token run is subtracted.
        first = self.batch([ids], beams, 1, batch_size=1)
        return first, self.batch([ids], beams, new_tokens, batch_size=1) - first

    def batch(
        self, prompts: list[list[int]], beams: int, new_tokens: int, batch_size: int
    ) -> float:
        pieces = [[self.pieces[token] for token in ids] for ids in prompts]
        start = perf_counter()
        results = self.generator.generate_batch(
            pieces,
            max_batch_size=batch_size,
            beam_size=beams,
            min_length=new_tokens,
            max_length=new_tokens,
            include_prompt_in_result=False,  # else it would read the prompt a token at a time
        )
        seconds = perf_counter() - start
        for result in results:
            expect(new_tokens, len(result.sequences_ids[0]))
        return seconds
