"""What a search returns, and what it reports on the way."""

import builtins
import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

FinishReason = Literal["stop", "length", "tool_calls"]
CandidateState = Literal["writing", "finished", "cut off", "passed", "failed"]

# JSON has these fields only where they apply or were asked for. Any other may be null.
_OPTIONAL = {
    *("page", "line", "probability", "sources"),
    *("logprobs", "tool_calls", "votes", "prompt_logprobs"),
}


class _AsJson:
    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        fields = vars(self).items()
        return {name: _plain(v) for name, v in fields if v is not None or name not in _OPTIONAL}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_plain, value)]
    if isinstance(value, _AsJson | Token):
        return value.to_dict()
    return vars(value).copy() if dataclasses.is_dataclass(value) else value


@dataclass(frozen=True)
class Token:
    id: int
    text: str  # empty for a control token, such as the one that ends an answer
    bytes: builtins.bytes  # exact, where `text` has only part of a character
    logprob: float  # the model's own, without penalties
    top: tuple["Token", ...] = ()  # the likeliest in its place, best first; it may be among them
    marker: str = ""  # a control token's name, such as <|im_end|>

    def to_dict(self) -> dict[str, Any]:
        return self._own_fields() | {"top": [other._own_fields() for other in self.top]}

    def _own_fields(self) -> dict[str, Any]:
        return {"id": self.id, "text": self.text, "bytes": [*self.bytes], "logprob": self.logprob}


@dataclass(frozen=True, kw_only=True)
class Source(_AsJson):
    """A passage that an answer came from."""

    file: str
    page: int | None = None  # of a PDF, from 1
    line: int | None = None  # of any other file: the one on which the passage starts
    text: str  # verbatim


@dataclass(frozen=True, kw_only=True)
class FunctionCall:
    name: str
    arguments: str  # a JSON object, written out


@dataclass(frozen=True, kw_only=True)
class ToolCall(_AsJson):
    """As in OpenAI's API. An assistant's message may hold it as it is."""

    id: str
    type: Literal["function"] = "function"
    function: FunctionCall


@dataclass(frozen=True, kw_only=True)
class Answer(_AsJson):
    text: str
    token_ids: list[int]  # with the reasoning's and the end token
    logprob: float  # the model's own, without penalties
    score: float  # what ranked it
    finish_reason: FinishReason
    probability: float | None = None  # of a choice, among the choices that were scored
    reasoning: str | None = None  # what the model wrote before the answer, without its tags
    agreement: float | None = None  # of a vote: the share of its candidates with this conclusion
    conclusion: str | None = None
    sources: list[Source] | None = None  # best first; None if there were no files
    logprobs: list[Token] | None = None  # one for each of `token_ids`, if they were asked for
    tool_calls: list[ToolCall] | None = None  # after the text; None if no tool could be called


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
class Result(_AsJson):
    model: str
    backend: str
    answers: list[Answer]  # best first
    usage: Usage
    timing: Timing
    notices: list[str] = dataclasses.field(default_factory=list)  # what the user should be told
    votes: list[str | None] | None = None  # each candidate's conclusion, the commonest first
    prompt_logprobs: list[Token] | None = None  # of the prompt's tokens, if they were asked for

    @property
    def text(self) -> str:
        """The best answer's."""
        return self.answers[0].text


@dataclass(frozen=True, kw_only=True)
class Labelled(_AsJson):
    label: str | None  # None where `probability` is below the least that was asked for
    probability: float  # of the likeliest label, among all
    runner_up: str  # the likeliest label that was not given
    runner_up_probability: float


@dataclass(frozen=True)
class BeamView:
    """One beam of a running search, for drawing."""

    text: str  # the whole answer so far
    score: float
    finished: bool


@dataclass(frozen=True)
class CandidateView:
    """One candidate of a running vote or check, for drawing."""

    state: CandidateState
    text: str  # what it has written; once it is judged, any conclusion or complaint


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
    candidates: tuple[CandidateView, ...] = ()  # in the order in which they began
