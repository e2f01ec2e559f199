"""Who is timed, with which settings."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from benchmarks.processes import call
from benchmarks.record import Row
from benchmarks.workspace import Workspace, checkpoint


@dataclass(frozen=True)
class Contestant:
    name: str
    library: str  # names its environment, and its module under runners/
    form: str | None = None  # of the converted model; None is the original checkpoint
    int8: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)  # for its runner
    variables: Mapping[str, str] = field(default_factory=dict)  # for its process

    @property
    def ours(self) -> bool:
        return self.library == "beamchat"

    @property
    def has_beams(self) -> bool:
        return self.library != "llama.cpp"

    def measure(
        self,
        job: str,
        work: Workspace,
        model: str,
        threads: int,
        timeout_s: float | None = None,
        **sizes: Any,
    ) -> Row:
        """Run one of the jobs of runners/jobs.py in this contestant's environment."""
        runner = {
            "library": self.library,
            "folder": str(work.converted(model, self.form) if self.form else checkpoint(model)),
            "threads": threads,
            **self.settings,
        }
        python = sys.executable if self.ours else work.program(self.library)
        arguments = {"runner": runner, **sizes}
        return call(f"benchmarks.runners.jobs:{job}", arguments, python, self.variables, timeout_s)


# The best of the settings that were tried; benchmarks/README.md lists the others.
_CTRANSLATE2 = {"CT2_CPU_ALLOCATOR_CACHE_MB": "4096"}  # else each step maps fresh pages
_OPENVINO = {"KV_CACHE_PRECISION": "f16"}

CONTESTANTS = {
    contestant.name: contestant
    for contestant in [
        Contestant("beamchat", "beamchat", settings={"backend": "native"}),
        Contestant(
            "beamchat-int8",
            "beamchat",
            int8=True,
            settings={"backend": "native", "quantize": "int8"},
        ),
        Contestant("beamchat-torch", "beamchat", settings={"backend": "torch"}),
        Contestant("transformers-fp32", "transformers"),
        Contestant("ctranslate2-fp32", "ctranslate2", "ctranslate2-fp32", variables=_CTRANSLATE2),
        Contestant(
            "ctranslate2-int8", "ctranslate2", "ctranslate2-int8", int8=True, variables=_CTRANSLATE2
        ),
        Contestant("openvino-fp16", "openvino", "openvino-fp16", settings=_OPENVINO),
        Contestant("openvino-int8", "openvino", "openvino-int8", int8=True, settings=_OPENVINO),
        Contestant("llama.cpp-f16", "llama.cpp", "llama.cpp-f16"),
        # Faster at reading a prompt, and slower at a step.
        Contestant(
            "llama.cpp-f16-flash", "llama.cpp", "llama.cpp-f16", settings={"flash_attn": True}
        ),
    ]
}
