"""Which combinations of contestant, model, beams and prompt length are timed, in which order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from benchmarks.contestants import Contestant
from benchmarks.record import Record
from benchmarks.workspace import shape

BEAMS = (1, 5, 16)
PROMPTS = (64, 1024, 4096)


@dataclass(frozen=True)
class Cell:
    who: Contestant
    model: str
    beams: int
    prompt: int  # tokens

    @property
    def name(self) -> str:
        return f"{self.model} {self.who.name} beams={self.beams} prompt={self.prompt}"

    @property
    def new_tokens(self) -> int:
        """Fewer after a long prompt, where the peers' steps are slow enough to time well."""
        return 64 if self.prompt <= 64 else 32

    @property
    def headline(self) -> bool:
        """Whether a ratio of the report needs it."""
        lossless = not self.who.int8 and self.who.name != "beamchat-torch"
        match self.beams, self.prompt:
            case (5, 64) | (5, 1024):
                return True
            case 1, 64:
                return lossless
            case 1, 1024:
                return not self.who.has_beams or (self.who.ours and lossless)
            case 16, 1024:
                return lossless and self.model == "135m"
        return False


def grid(
    contestants: Iterable[Contestant],
    models: Iterable[str],
    beams: Iterable[int] = BEAMS,
    prompts: Iterable[int] = PROMPTS,
) -> Iterator[Cell]:
    """Contestants vary fastest, so that the cells of one ratio are measured close in time."""
    for model, prompt, width, who in product(models, prompts, beams, contestants):
        if width == 1 or who.has_beams:
            yield Cell(who, model, width, prompt)


def predict_s(cell: Cell, record: Record) -> float:
    """A rough time for one run, scaled up from the contestant's smaller cells. Never reported."""
    guesses = [0.0]
    for known in grid([cell.who], {"135m", cell.model}):
        row = record.figures(known.name)
        if row and known.beams <= cell.beams and known.prompt <= cell.prompt:
            size = shape(cell.model).weights / shape(known.model).weights
            prefill_s = row["prefill_s"] * cell.prompt / known.prompt
            steps_s = cell.new_tokens * row["step_ms"] / 1000
            if cell.who.library == "transformers":  # it reads the prompt once for each beam
                prefill_s *= cell.beams / known.beams
            if cell.who.library == "ctranslate2" and known.prompt > 64:  # it copies every cache
                steps_s *= cell.beams * cell.prompt / (known.beams * known.prompt)
            guesses.append(size * (prefill_s + steps_s))
    return max(guesses)
