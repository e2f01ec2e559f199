"""llama.cpp has no beam search: its greedy step is a yardstick for reading the weights once."""

from pathlib import Path
from time import perf_counter
from typing import Any

import llama_cpp
import numpy as np

CONTEXT = 4096 + 256


class Runner:
    version = f"llama-cpp-python {llama_cpp.__version__}"

    def __init__(self, folder: str, threads: int, **options: Any) -> None:
        self.llama = llama_cpp.Llama(
            str(Path(folder, "model.gguf")),
            n_ctx=CONTEXT,
            n_threads=threads,
            n_threads_batch=threads,
            verbose=False,
            **options,
        )

    def time(self, ids: list[int], beams: int, new_tokens: int) -> tuple[float, float]:
        self.llama.reset()
        start = perf_counter()
        token = self._next(ids)
        first = perf_counter()
        for _ in range(new_tokens - 1):
            token = self._next([token])
        return first - start, perf_counter() - first

    def _next(self, ids: list[int]) -> int:
        self.llama.eval(ids)
        logits = llama_cpp.llama_get_logits_ith(self.llama.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (self.llama.n_vocab(),)).argmax())
