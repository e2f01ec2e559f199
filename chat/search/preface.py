"""What searches have in common that put tokens before the answer, and then hand over to another."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from beamchat.chat.results import Answer, FinishReason, Progress
from beamchat.chat.search.protocol import Search, Step, Task, TokenTable
from beamchat.chat.search.scores import Scores
from beamchat.models.logits import Logits

T = TypeVar("T")
Stepping = Generator[Step, Logits, T]  # yields each step, and is sent the logits after it


class PrefacedSearch(ABC):
    def __init__(self, task: Task, table: TokenTable) -> None:
        self._task, self._table = task, table
        self._tokens: list[int] = []  # all that come before the answer
        self._logprob = 0.0  # theirs
        self._row = 0  # of the latest step: the one that holds them
        self._answerer: Search | None = None
        self._finish_reason: FinishReason = "length"  # if there is no answer
        self._steps = self._from_prompt()
        next(self._steps)

    @property
    def notices(self) -> list[str]:
        return list((self._answerer or self._task).notices)

    def advance(self, logits: Logits) -> Step:
        if self._answerer:
            return self._answerer.advance(logits)
        step = self._steps.send(logits)
        if self._answerer or step.done:  # both of these would keep a whole pass's logits alive
            self._steps.close()
            del self._logits
        return step

    def progress(self, watch: bool) -> Progress:
        return self._answerer.progress(watch) if self._answerer else Progress("", "")

    def answers(self) -> list[Answer]:
        if not self._answerer:
            score = self._task.score(self._logprob, max(len(self._tokens), 1))
            tokens, why = self._tokens, self._finish_reason
            return [
                Answer(
                    text="", token_ids=tokens, logprob=self._logprob, score=score, finish_reason=why
                )
            ]
        return [
            replace(
                answer,
                token_ids=self._tokens + answer.token_ids,
                logprob=self._logprob + answer.logprob,
            )
            for answer in self._answerer.answers()
        ]

    @abstractmethod
    def _run(self) -> Stepping[None]:
        """The steps up to the answer. It begins with the prompt's logits in `_logits`."""

    def _from_prompt(self) -> Stepping[None]:
        self._logits = yield Step([0], [])  # the prompt's, which need no step of ours
        yield from self._run()

    def _answer(self, search: Search) -> Stepping[None]:
        """Hand over for good: this does not return."""
        self._answerer = search
        step = search.advance(self._logits)
        yield replace(step, parents=[self._row] * len(step.parents))

    def _rest(self, text_so_far: bytes, strip_space: bool) -> Task:
        """The task of writing what follows the preface, in the room that is left."""
        options = self._task.options
        least = min(options.min_new_tokens, self._room)
        return replace(
            self._task,
            options=replace(options, max_new_tokens=self._room, min_new_tokens=least),
            prompt_ids=[*self._task.prompt_ids, *self._tokens],
            strip_space=strip_space,
            text_so_far=text_so_far,
            shows_working=False,  # one preface is enough
        )

    def _read(self, tokens: Sequence[int], held: int | None = None) -> Stepping[None]:
        """Add tokens that no search chose, in one step. Row `held` is kept behind theirs."""
        self._logprob += Scores(self._logits, 0).score(tokens[0])
        logits = yield Step([self._row] if held is None else [self._row, held], [tuple(tokens)])
        self._logprob += sum(Scores(logits, row).score(t) for row, t in enumerate(tokens[1:]))
        self._tokens += tokens
        self._logits, self._row = logits[-1:], 0

    def _follow(
        self, tags: Sequence[bytes], most: int, text: bytes = b""
    ) -> Stepping[bytes | None]:
        """Follow the `most` likeliest tokens while they spell a tag. Returns the text from it on.

        The prompt's row is held as row 1, to go back to if they turn out to spell something else.
        """
        first = self._logits[[0]]  # a copy
        while len(self._tokens) < most and self._room:
            token, spelled = self._likeliest()
            text = (text + spelled).lstrip()
            if any(map(text.startswith, tags)):
                yield from self._read([token])
                return text
            # Another control token is passed over: Llama 3 may put one before a call.
            if token in self._task.end_ids or not any(tag.startswith(text) for tag in tags):
                break
            yield from self._read([token], held=1 if self._tokens else self._row)
        self._row = 1 if self._tokens else self._row
        self._logits, self._tokens, self._logprob = first, [], 0.0
        return None

    def _rule_out(self, tag: bytes) -> None:
        """As the next token: what the likeliest beam did not open, no runner-up will."""
        if tag in self._table.token_bytes:
            self._logits.values[0, self._table.token_bytes.index(tag)] = -np.inf

    def _likeliest(self) -> tuple[int, bytes]:
        token = int(self._logits.values[0, : self._table.size].argmax())
        return token, b"" if token in self._task.end_ids else self._table.token_bytes[token]

    @property
    def _room(self) -> int:
        return self._task.options.max_new_tokens - len(self._tokens)


class _TaggedTokens:
    """A tokenizer's tokens, with the tags spelled out even where they are markers."""

    def __init__(self, tokenizer: TokenTable, markers: tuple[tuple[str, int], ...]) -> None:
        self.size, self.encode_fragment = tokenizer.size, tokenizer.encode_fragment
        self.piece = tokenizer.piece
        self.token_bytes = list(tokenizer.token_bytes)
        for tag, token in markers:
            self.token_bytes[token] = tag.encode()


with_tags = lru_cache(maxsize=4)(_TaggedTokens)
