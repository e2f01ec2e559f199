"""What the engine is asked to answer."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.passages.citing import Evidence
from beamchat.chat.prompt.messages import Message
from beamchat.chat.results import Result
from beamchat.chat.tools.offer import ToolOffer
from beamchat.models.logits import Floats

BLANK = "N/A"  # stands in for the input when choices are calibrated
ANSWER_TOKENS = 64  # what leaves an answer less room than this does not fit


@dataclass(frozen=True)
class Request:
    prompt: list[Message] | str | tuple[int, ...]  # a chat, raw text to continue, or token ids
    options: SearchOptions
    # Where a prompt is made of instructions and input, these two tell the input apart.
    # Left out, the input is the whole of the user's last message.
    quotable: tuple[str, ...] = ()  # the texts that a quote may come from
    blanked: str | None = None  # the user's last message with BLANK in the input's place
    row: str | None = None  # of a batch, as JSON: a check may read it
    avoid: tuple[str, ...] = ()  # answers to differ from, where the diversity penalty is on runs
    watch: bool = False  # report every beam at every step
    prompt_cache: Path | None = None  # a file that keeps the prompt's keys and values
    continue_answer: bool = False  # carry on the last message, the assistant's
    allow_unfinished: bool = False  # at the length limit, return what falls short of a constraint
    ignore_reasoning: bool = False  # take <think> for ordinary text, unless the options ask for it
    score_from: int | None = None  # fill `prompt_logprobs` from this position on; at least 1
    opening: int | None = None  # first tokens that a budget keeps, where token ids don't tell
    prompt_only: bool = False  # read the prompt, and give one empty answer
    impression: bool = False  # the result is to be an `Impressed`
    evidence: Evidence | None = None  # the files in the prompt, among which to find the sources
    declined: str | None = None  # give an empty answer, with this notice
    tools: ToolOffer | None = None
    text_cost: Callable[[str], float] | None = None  # taken off a finished answer's score


@dataclass(frozen=True, kw_only=True)
class Impressed(Result):
    """With the model's hidden state at the prompt's end. A user's own module shows none."""

    impression: Floats | None


def answer_room(options: SearchOptions) -> int:
    return max(options.min_new_tokens, min(options.max_new_tokens, ANSWER_TOKENS))
