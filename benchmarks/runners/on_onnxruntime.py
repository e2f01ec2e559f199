"""ONNX Runtime GenAI's generator, a step at a time."""

import json
import statistics
from itertools import pairwise
from time import perf_counter

import onnxruntime_genai as genai

from benchmarks.runners.timing import expect


class Runner:
    version = genai.__version__

    def __init__(self, model: str, threads: int) -> None:
        config = genai.Config(model)
        session = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": session}}))
        self.model = genai.Model(config)

    def time(self, ids: list[int], beams: int, steps: int) -> tuple[float, float]:
        length = len(ids) + steps + 1
        params = genai.GeneratorParams(self.model)
        params.set_search_options(
            num_beams=beams, do_sample=False, min_length=length, max_length=length
        )
        start = perf_counter()
        generator = genai.Generator(self.model, params)
        generator.append_tokens(ids)
        ticks = []
        while not generator.is_done():
            generator.generate_next_token()
            ticks.append(perf_counter())
        expect(steps + 1, len(ticks))
        # It reads the prompt once for each beam, so it is run once; the median stands for repeats.
        return ticks[0] - start, statistics.median(b - a for a, b in pairwise(ticks))
