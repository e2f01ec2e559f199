"""What is timed, and the ratios that are made of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from benchmarks.workspace import FOUR_BIT, GGUF_TYPES, SAFETENSORS

ISAS = {"avx512": "AVX-512 with VNNI", "avx2": "AVX2 alone", "dotprod": "Arm's dot product"}
WEIGHTS = (*GGUF_TYPES, SAFETENSORS, "int8", "int4")
BEAMS = (1, 5, 16)
SHORT, LONG, LONGEST = PROMPTS = (64, 1024, 4096)
LLAMA_CPP = ("llama.cpp", "llama.cpp-flash")
OPENVINO = ("openvino", "openvino-f32")
# These use all that the CPU has, in every column. ONNX Runtime has no setting to limit it, and
# OpenVINO's beam search crashes under ONEDNN_MAX_CPU_ISA=AVX2 on a CPU with AVX-512.
BEAM_SEARCHES, ANY_ISA = (*OPENVINO, "onnxruntime"), "any"


@dataclass(frozen=True)
class Cell:
    isa: str
    model: str
    who: str
    weights: str
    prompt: int  # tokens
    beams: int | None  # None for the prefill; else it is a step at this width

    @property
    def name(self) -> str:
        work = f"beams={self.beams}" if self.beams else "prefill"
        return f"{self.isa} {self.model} {self.who} {self.weights} prompt={self.prompt} {work}"


@dataclass(frozen=True)
class Ratio:
    wording: str
    above: list[Cell]  # the fastest counts
    below: Cell


def ratios(isa: str, model: str) -> Iterator[Ratio]:
    """The headline: each peer's time over ours, on the same file where the peer can read it."""

    def ours(weights: str, prompt: int, beams: int | None) -> Cell:
        return Cell(isa, model, "beamchat", weights, prompt, beams)

    def llama(weights: str, prompt: int, beams: int | None = 1) -> list[Cell]:
        return [Cell(isa, model, who, weights, prompt, beams) for who in LLAMA_CPP]

    def beam_searches(prompt: int) -> list[Cell]:
        return [Cell(ANY_ISA, model, who, "int4", prompt, 5) for who in BEAM_SEARCHES]

    usual = list(product(FOUR_BIT, (SHORT, LONG)))
    longest = list(product(FOUR_BIT, [LONGEST])) if model != "1.7b" else []
    for w, p in usual + longest:
        yield Ratio("llama.cpp's greedy step ÷ our 5 beams", llama(w, p), ours(w, p, 5))
    for w, p in usual:
        yield Ratio("llama.cpp's greedy step ÷ our greedy step", llama(w, p), ours(w, p, 1))
    for w in FOUR_BIT:
        yield Ratio("llama.cpp's prefill ÷ ours", llama(w, LONG, None), ours(w, LONG, None))
    for w, p in usual:
        yield Ratio("fastest 4-bit beam search ÷ ours, 5 beams", beam_searches(p), ours(w, p, 5))
    for p in (SHORT, LONG):
        wording = "llama.cpp's F16 greedy step ÷ our 5 beams, unquantised"
        yield Ratio(wording, llama("F16", p), ours("F16", p, 5))
    for w, p in usual:
        yield Ratio("our 16 beams ÷ our 5", [ours(w, p, 16)], ours(w, p, 5))


def headline(isa: str, model: str) -> list[Cell]:
    return [cell for ratio in ratios(isa, model) for cell in (*ratio.above, ratio.below)]


def checkpoints(isa: str, model: str) -> list[Cell]:
    """From the original files: ours as they are and quantised, and one cell of transformers."""
    grid = product((SAFETENSORS, "int8", "int4"), _usual_work())
    ours = [Cell(isa, model, "beamchat", weights, *work) for weights, work in grid]
    return [*ours, Cell(isa, model, "transformers", SAFETENSORS, SHORT, 5)]


def baseline(isa: str, model: str) -> list[Cell]:
    """Another version of beamchat, and this one."""
    grid = product(("baseline", "beamchat"), _usual_work())
    return [Cell(isa, model, who, SAFETENSORS, *work) for who, work in grid]


def _usual_work() -> list[tuple[int, int | None]]:
    return [*product((SHORT, LONG), BEAMS), (LONG, None)]


GROUPS = {"headline": headline, "checkpoints": checkpoints, "baseline": baseline}
