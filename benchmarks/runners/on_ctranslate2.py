"""CTranslate2's generator."""

import json
from pathlib import Path
from time import perf_counter
from typing import Any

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
        """Its beam search reports nothing until it ends. So the prompt is read once, as a static
        prompt, and the steps are a whole answer's time less a one-token answer's from there."""
        static_prompt = [self.pieces[token] for token in ids[:-1]]
        prefill, first, whole = (
            self.batch([ids[-1:]], beams, length, batch_size=1, static_prompt=static_prompt)
            for length in (1, 1, new_tokens)
        )
        return prefill, whole - first

    def batch(
        self, prompts: list[list[int]], beams: int, new_tokens: int, batch_size: int, **more: Any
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
            **more,
        )
        seconds = perf_counter() - start
        for result in results:
            expect(new_tokens, len(result.sequences_ids[0]))
        return seconds
