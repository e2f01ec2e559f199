"""transformers' `generate`, timed by a stopping criterion that never stops it."""

from time import perf_counter
from typing import Any

import torch
import transformers

from benchmarks.runners.timing import expect


class Clock(transformers.StoppingCriteria):
    def __init__(self) -> None:
        self.ticks: list[float] = []

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        input_ids[0, -1].item()  # waits for a GPU
        self.ticks.append(perf_counter())
        return torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)


class Runner:
    version = transformers.__version__

    def __init__(self, model: str, threads: int, device: str = "cpu", **options: Any) -> None:
        torch.set_num_threads(threads)
        dtype = "float32" if device == "cpu" else "auto"
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
        self.model.to(device)
        self.options = options  # for `generate`

    @torch.inference_mode()
    def time(self, ids: list[int], beams: int, steps: int) -> tuple[float, float]:
        clock, prompt = Clock(), torch.tensor([ids], device=self.model.device)
        start = perf_counter()
        output = self.model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            num_beams=beams,
            do_sample=False,
            min_new_tokens=steps + 1,
            max_new_tokens=steps + 1,
            stopping_criteria=transformers.StoppingCriteriaList([clock]),
            **self.options,
        )
        expect(steps + 1, output.shape[1] - len(ids))
        expect(steps + 1, len(clock.ticks))
        return clock.ticks[0] - start, (clock.ticks[-1] - clock.ticks[0]) / steps
