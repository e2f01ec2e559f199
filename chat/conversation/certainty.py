"""How likely the model finds each word of an answer, and what else it weighed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import regex

from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Token
from beamchat.chat.search.constraints.spelling import spelling_of

if TYPE_CHECKING:
    from beamchat.chat.engine.engine import Engine

RIVALS = 3

# A word with the space before it. In scripts that have no spaces, each character is one.
_WORD = regex.compile(
    r"\s*(?:[\w'’--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]]+|\X)|\s+", regex.V1
)


@dataclass(frozen=True)
class Word:
    text: str  # with the space before it
    probability: float  # of all its tokens
    # The likeliest others in the place of its weakest token, each with the word's start before it.
    # An empty one ends the answer.
    rivals: tuple[tuple[str, float], ...]


def scoring_request(engine: "Engine", asked: Request, answer: str) -> Request:
    """Has the model read `answer` as its reply to `asked`, with no reasoning before it."""
    think = False if engine.prompter.reasons else None
    schema, shown = asked.options.json_schema, asked.options.show_schema
    shaping = SearchOptions(think=think, json_schema=schema, show_schema=shown)
    asked = replace(asked, options=shaping)
    prompt, opening = engine.prompt_ids(asked), engine.scheduler.tasks.opening(asked)
    space = " " * engine.prompter.answer_strips_space
    ids = spelling_of(engine.prompter.tokenizer).encode_what_it_can(space + answer)
    options = SearchOptions(logprobs=RIVALS + 1)
    return Request(
        (*prompt, *ids), options, opening=opening, score_from=len(prompt), prompt_only=True
    )


def words_of(tokens: Sequence[Token]) -> list[Word]:
    """The tokens joined into words. One that straddles two words joins those too."""
    text = b"".join(token.bytes for token in tokens).decode(errors="surrogateescape")
    sizes = (len(word.encode(errors="surrogateescape")) for word in _WORD.findall(text))
    word_ends = set(accumulate(sizes))
    token_ends = enumerate(accumulate(len(token.bytes) for token in tokens), start=1)
    cuts = [count for count, end in token_ends if end in word_ends]
    return [_word(tokens[start:end]) for start, end in pairwise([0, *cuts])]


def _word(tokens: Sequence[Token]) -> Word:
    def spelled(some: Sequence[Token]) -> str:
        return b"".join(token.bytes for token in some).decode(errors="replace")

    place, weakest = min(enumerate(tokens), key=lambda pair: pair[1].logprob)
    start = tokens[:place]
    before = sum(token.logprob for token in start)
    rivals = [
        (spelled([*start, other]), math.exp(before + other.logprob))
        for other in weakest.top
        if other.id != weakest.id
    ]
    rivals = [rival for rival in rivals if "\ufffd" not in rival[0]]  # parts of characters
    probability = math.exp(sum(token.logprob for token in tokens))
    return Word(spelled(tokens), probability, tuple(rivals[:RIVALS]))
