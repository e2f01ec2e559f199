"""Reasoning, then an answer: two searches, the second of which carries on from the first's best.

So stop strings, the minimum length and constraints bind the answer alone, scores compare answers
and not the long text before them, and all the answers share one reasoning.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from beamchat.chat.errors import ConstraintError
from beamchat.chat.options.declarations import NARROWING, SearchOptions
from beamchat.chat.results import Answer, Progress
from beamchat.chat.search.beams.stream import StopStrings
from beamchat.chat.search.preface import PrefacedSearch, Stepping, with_tags
from beamchat.chat.search.protocol import ReasoningBlock, Search, Step, Task

_MAX_OPENING = 10  # tokens of the opening tag, with any white space before it
_MAX_GAP = 4  # tokens of white space between the closing tag and the answer

# The options that the reasoning takes from the request. Choices switch the second kind off.
_SEARCH = ("beams", "patience", "max_lag", "guard", "temperature", "seed", *NARROWING)
_PROSE = (
    *("length_penalty", "repetition_penalty", "penalty_on", "no_repeat_ngram"),
    *("frequency_penalty", "presence_penalty", "logit_bias"),
)


class ReasoningSearch(PrefacedSearch):
    def __init__(self, task: Task, block: ReasoningBlock, start: Callable[[Task], Search]) -> None:
        super().__init__(task, with_tags(task.tokenizer, block.markers))
        self._block, self._start = block, start
        end = dict(block.markers).get(block.end)
        tag = task.tokenizer.encode_fragment(block.end) if end is None else [end]
        self._closing = [*task.tokenizer.encode_fragment("\n"), *tag, *block.header]
        self._end_ids = task.end_ids - {end}  # while reasoning: gpt-oss ends any message with it

        self._reasoning = ""  # as far as it is settled
        self._reported = 0  # characters of it
        self._reasoner: Search | None = None  # while it runs
        self._notices: list[str] = []

        self._direct = start(task)  # answers if there turns out to be no reasoning
        both = start(self._reasoning_task(b"")), self._direct  # later ones are no larger
        self.max_live_rows = max(search.max_live_rows for search in both)
        self.max_rows = max(2, *(search.max_rows for search in both))
        self.max_tail = max(_MAX_OPENING, len(self._closing), *(s.max_tail for s in both))

    @property
    def notices(self) -> list[str]:
        return [*super().notices, *self._notices]

    def progress(self, watch: bool) -> Progress:
        progress, draft = super().progress(watch), ""
        if self._reasoner and not self._answerer:
            step = self._reasoner.progress(watch)
            self._reasoning += step.settled
            progress, draft = replace(progress, beams=step.beams), step.draft
        settled, whole = self._reasoning.strip(), (self._reasoning + draft).strip()
        piece, self._reported = settled[self._reported :], len(settled)
        return replace(progress, reasoning=piece, reasoning_draft=whole[len(settled) :])

    def answers(self) -> list[Answer]:
        task = self._task
        if not self._answerer and task.options.constrained and not task.allow_unfinished:
            raise ConstraintError(self._notices[-1])
        reasoning = self._reasoning.strip() or None
        return [replace(answer, reasoning=reasoning) for answer in super().answers()]

    def _run(self) -> Stepping[None]:
        text = b"" if self._block.opened else (yield from self._open())
        if text is None:
            yield from self._answer(self._direct)
        elif (text := (yield from self._reason(text))) is not None:
            task = yield from self._answer_task(text.lstrip())
            yield from self._answer(self._start(task))
        else:
            self._notices.append(_NO_ANSWER[self._finish_reason].format(len(self._tokens)))
            yield Step([self._row], [])

    def _open(self) -> Stepping[bytes | None]:
        """The text after the opening tag, if the model begins with that."""
        tag = self._block.start.encode()
        if text := (yield from self._follow([tag], _MAX_OPENING)):
            return text.removeprefix(tag)
        if not self._task.options.constrained:
            markers = (marker.encode() for marker, _ in self._block.markers)
            self._rule_out(next(filter(tag.startswith, markers), tag))
        return None

    def _reason(self, text: bytes) -> Stepping[bytes | None]:
        """Go on past the closing tag. Returns the text after it; None if no answer can follow."""
        owed: Sequence[int] = self._closing
        if self._block.budget != 0 and self._room:
            best = yield from self._search_reasoning(text)
            spelled = text + b"".join(self._table.token_bytes[token] for token in best.token_ids)
            _, closed, rest = spelled.partition(self._block.end.encode())
            spent = len(best.token_ids) == self._block.budget and best.finish_reason == "length"
            if not (self._room and (closed or spent)):
                self._finish_reason = "length" if closed else best.finish_reason
                return None
            self._logits = yield Step([self._row], [(best.token_ids[-1],)])  # scored, not yet read
            self._row = 0
            if closed and not (owed := self._block.header):
                return rest
        if self._room <= len(owed):
            return None
        yield from self._read(owed)
        return b""

    def _search_reasoning(self, text: bytes) -> Stepping[Answer]:
        self._reasoner = search = self._start(self._reasoning_task(text))
        while True:
            if self._task.options.constrained:  # an answer is owed
                self._logits.values[:, list(self._end_ids)] = -np.inf
            if (step := search.advance(self._logits)).done:
                break
            self._logits = yield step
        [best], [self._row], self._reasoner = search.answers(), step.parents, None
        self._reasoning = best.text
        if best.finish_reason == "length":  # perhaps in the middle of the closing tag
            self._reasoning = StopStrings([self._block.end]).hold_back(best.text.encode()).decode()
        self._tokens += best.token_ids
        self._logprob += best.logprob
        return best

    def _reasoning_task(self, text: bytes) -> Task:
        given = self._task.options
        kept = {name: getattr(given, name) for name in _SEARCH + (() if given.choice else _PROSE)}
        limit = min(self._room, self._block.budget or self._room)
        options = SearchOptions(**kept, max_new_tokens=limit, stop=(self._block.end,))
        task = self._task
        return Task(
            options,
            task.prompt_ids,
            self._end_ids,
            self._table,
            text_so_far=text,
            draw=task.draw,
            suppressed_ids=task.suppressed_ids,
        )

    def _answer_task(self, text: bytes) -> Stepping[Task]:
        """Pass over the white space that the model puts first, which is no part of the answer."""
        for _ in range(0 if text else min(_MAX_GAP, self._room - 1)):
            token, spelled = self._likeliest()
            if not spelled.isspace():
                break
            yield from self._read([token])
        options = self._task.options
        if options.constrained or StopStrings(options.stop).find(text, 0) is not None:
            text = b""  # it was written before these could bind it
        return self._rest(text, strip_space=self._likeliest()[1].startswith(b" "))

    def _answer(self, search: Search) -> Stepping[None]:
        if self._task.options.think and self._block.budget != 0 and not self._reasoning.strip():
            self._notices.append("The model chose to answer without reasoning.")
        yield from super()._answer(search)


_NO_ANSWER = {
    "length": "The search was cut off while reasoning, after {} tokens, so there is no answer. "
    "Raise --max-new-tokens (-n), set a --think-budget below it, or use --no-think.",
    "stop": "The model ended its turn while reasoning, so there is no answer. Try --no-think.",
}
