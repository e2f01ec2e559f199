"""What a search returns, and what it reports on the way."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str
    token_ids: list[int]  # with the reasoning's and the end token
    logprob: float  # the model's own, without penalties
    score: float  # what ranked it
    finish_reason: FinishReason
    probability: float | None = None  # of a choice, among the choices that were scored
    reasoning: str | None = None  # what the model wrote before the answer, without its tags

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        if self.probability is None:
            del fields["probability"]
        return fields


@dataclass(frozen=True, kw_only=True)
class Usage:
    prompt_tokens: int
    reused_tokens: int  # prompt tokens whose keys and values were already there
    completion_tokens: int  # of the best answer


@dataclass(frozen=True, kw_only=True)
class Timing:
    load_s: float
    prefill_s: float
    decode_s: float
    steps: int


@dataclass(frozen=True, kw_only=True)
class Result:
    model: str
    backend: str
    answers: list[Answer]  # best first
    usage: Usage
    timing: Timing
    notices: list[str] = dataclasses.field(default_factory=list)  # what the user should be told

    def to_dict(self) -> dict[str, Any]:
        """The result as `generate --json` prints it."""
        return dataclasses.asdict(self) | {"answers": [a.to_dict() for a in self.answers]}


@dataclass(frozen=True, kw_only=True)
class Labelled:
    label: str | None  # None where `probability` is below the least that was asked for
    probability: float  # of the likeliest label, among all
    runner_up: str  # the likeliest label that was not given
    runner_up_probability: float

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class BeamView:
    """One candidate of a running search, for drawing."""

    text: str  # the whole answer so far
    score: float
    finished: bool


@dataclass(frozen=True)
class Progress:
    """One step of a running search. The `settled` pieces join to the best answer's text."""

    settled: str  # text that became final at this step
    draft: str  # the rest of the leading candidate, which may yet change
    beams: tuple[BeamView, ...] = ()  # best first; only if the request asked to watch
    prompt_read: int = 0  # of `prompt_tokens`, between the chunks of a long prompt; else both are 0
    prompt_tokens: int = 0
    reasoning: str = ""  # as `settled` and `draft`, for the reasoning that comes before them
    reasoning_draft: str = ""
