"""OpenVINO GenAI's pipeline, which reports the time to its first token."""

from time import perf_counter

import numpy as np
import openvino
import openvino_genai

from benchmarks.runners.timing import expect

# Its beam search stops at an end token whatever `min_new_tokens` and `ignore_eos` say.
NEVER_CHOSEN = 16  # SmolLM2's <empty_output>


class Runner:
    version = openvino_genai.__version__.split("-")[0]

    def __init__(self, model: str, threads: int, **properties: str) -> None:
        self.pipeline = openvino_genai.LLMPipeline(
            model, "CPU", INFERENCE_NUM_THREADS=threads, **properties
        )

    def time(self, ids: list[int], beams: int, steps: int) -> tuple[float, float]:
        config = self.pipeline.get_generation_config()
        config.num_beams = beams
        config.do_sample = False
        config.min_new_tokens = config.max_new_tokens = steps + 1
        config.eos_token_id, config.stop_token_ids = NEVER_CHOSEN, {NEVER_CHOSEN}
        start = perf_counter()
        result = self.pipeline.generate(openvino.Tensor(np.array([ids], dtype=np.int64)), config)
        seconds = perf_counter() - start
        expect(steps + 1, len(result.tokens[0]))
        first = result.perf_metrics.get_ttft().mean / 1000
        return first, (seconds - first) / steps
