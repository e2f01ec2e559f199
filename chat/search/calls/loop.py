"""Any text, and then any calls: two searches, the second of which carries on from the first's best.

So the text is found and streamed as it would be without tools. Stop strings, penalties and a
constraint bind it alone: arguments have their schema, and repeat by nature.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from beamchat.chat.options.declarations import NARROWING, SearchOptions
from beamchat.chat.results import Answer, FunctionCall, Progress, ToolCall
from beamchat.chat.search.beams.beam import Beam, by_score
from beamchat.chat.search.beams.loop import MAX_FORCED, BeamSearch
from beamchat.chat.search.beams.stream import StopStrings
from beamchat.chat.search.calls.arguments import schema_notices
from beamchat.chat.search.calls.constraint import CallGrammar, Calls
from beamchat.chat.search.constraints.spelling import spelling_of
from beamchat.chat.search.preface import PrefacedSearch, Stepping, with_tags
from beamchat.chat.search.protocol import Calling, Search, Step, Task
from beamchat.chat.search.scores import Scores

_MAX_OPENING = 32  # tokens, which may include a tool's name
_KEPT = ("beams", "top", "max_lag", "guard", "temperature", "seed", *NARROWING)  # for the calls
# Probabilities, for the trial of a call.
_PLAUSIBLE, _SURE_TAG = 0.1, 0.99  # of its tag
_SURE_OPENING = 0.9  # of all up to its name
_LIKELY_CALL = 0.3  # of the rest
_LONG_CALL = 60  # tokens; it then has text of the model's own, of which no wording is likely
_CUT_OFF = "A tool call was cut off, and is left out. Raise --max-new-tokens (-n)."


class ToolSearch(PrefacedSearch):
    def __init__(self, task: Task, calling: Calling, start: Callable[[Task], Search]) -> None:
        syntax, self._offer = calling
        super().__init__(task, with_tags(task.tokenizer, syntax.markers))
        self._grammar = CallGrammar(spelling_of(task.tokenizer), syntax, self._offer)
        self._opened = self._grammar.start(task.dummy_space)  # where the search for calls begins
        bare = (syntax.opening + tool.name for tool in self._offer.allowed)
        self._openings = [syntax.tag] if syntax.tag else list(bare)

        # An answer that has a shape is either that or calls.
        options, writing = task.options, replace(task, calling=None)
        self._tag = None if options.constrained or options.code else syntax.tag
        if self._tag:
            stopping = replace(options, stop=(*options.stop, self._tag))
            writing = replace(writing, options=stopping, tokenizer=self._table)
        self._writer = start(writing)
        self._texts: list[Answer] = []  # the answers, if there turns out to be no call
        self._text, self._reported = "", 0  # what is settled, and characters of it
        self._is_writing = False
        self._notices: dict[str, None] = {}
        # This reads the schemas, which can be slow, before the search holds any other up.
        self._faults = {tool: schema_notices(tool) for tool in self._offer.allowed}

        both = self._writer, self._call_search()  # a later one is no larger
        self.max_live_rows = max(search.max_live_rows for search in both)
        self.max_rows = 1 + max(search.max_rows for search in both)
        self.max_tail = max(
            _MAX_OPENING + _LONG_CALL + MAX_FORCED, *(search.max_tail for search in both)
        )

    @property
    def notices(self) -> list[str]:
        return [*self._writer.notices, *self._notices]

    def progress(self, watch: bool) -> Progress:
        """White space waits, since none is kept before a call."""
        step = Progress("", "")
        if self._is_writing:
            step = self._writer.progress(watch)
            self._text += step.settled
        elif self._answerer and watch:
            step = Progress("", "", self._answerer.progress(watch).beams)
        settled = self._text if self._texts or not self._tag else self._text.rstrip()
        piece, self._reported = settled[self._reported :], len(settled)
        return replace(step, settled=piece, draft=self._text[len(settled) :] + step.draft)

    def answers(self) -> list[Answer]:
        if self._is_writing:
            return [replace(each, tool_calls=[]) for each in self._texts or self._writer.answers()]
        return list(map(self._with_calls, super().answers()))

    def _run(self) -> Stepping[None]:
        if not self._offer.required:
            tags = [each.encode() for each in self._openings]
            is_token = tags[0] in self._table.token_bytes and not self._task.text_so_far
            if is_token and self._room > _MAX_OPENING:
                yield from self._try_call(self._table.token_bytes.index(tags[0]))
                self._rule_out(tags[0])
            opening = yield from self._follow(tags, _MAX_OPENING, self._task.text_so_far)
            self._open(opening or (yield from self._write()))
        if self._room:
            yield from self._answer(self._call_search())
        yield Step([self._row], [])

    def _open(self, opening: bytes) -> None:
        start, text = self._grammar.start(), opening.decode(errors="ignore")
        known = next(filter(text.startswith, self._openings))  # a token may bring more than it
        self._opened = start.after_text(text) or start.after_text(known) or start

    def _try_call(self, tag: int) -> Stepping[None]:
        """Begin with a call, if that is plausible. Returns only if it is not, or is taken back.

        A small model opens calls that it can't make, and the grammar would have it invent their
        arguments. So where it hesitates, the prompt's row is held until the call proves likely.
        """
        first, chance = self._logits[[0]], math.exp(Scores(self._logits, 0).score(tag))
        if chance < _PLAUSIBLE:
            return
        yield from self._read([tag], held=0)
        self._open(self._table.token_bytes[tag])
        if forced := self._opened.forced()[: _MAX_OPENING - 1]:
            yield from self._read(forced, held=1)
            self._opened = self._after(forced)
        search, held = self._call_search(), 1
        if chance >= _SURE_TAG or math.exp(self._logprob) >= _SURE_OPENING:
            yield from self._answer(search)
        step = search.advance(self._logits)
        while not step.done and search.length <= _LONG_CALL:
            logits = yield replace(step, parents=[*step.parents, held])
            held, step = len(step.parents), search.advance(logits)
        if search.probability >= _LIKELY_CALL if step.done else chance > 0.5:
            self._answerer = search
            yield step
        self._tokens, self._logprob, self._logits, self._row = [], 0.0, first, held

    def _write(self) -> Stepping[bytes]:
        """Search for the text. Returns only if a call follows, with what there is of that."""
        self._is_writing = True
        step = self._writer.advance(self._logits)
        step = replace(step, parents=[self._row] * len(step.parents))
        while not step.done:
            step = self._writer.advance((yield step))
        if not self._tag:
            yield step
        answers = self._writer.answers()
        openings = list(map(self._opening_in, answers))
        if not openings[0]:
            kept = [rank for rank, opening in enumerate(openings) if not opening]
            self._texts = [answers[rank] for rank in kept]
            yield Step([step.parents[rank] for rank in kept], [])
        best, self._row, self._is_writing = answers[0], step.parents[0], False
        self._text = best.text.rstrip()
        self._tokens, self._logprob = best.token_ids, best.logprob
        if self._room:
            self._logits = yield Step([self._row], [(best.token_ids[-1],)])  # scored, not yet read
            self._row = 0
        return openings[0]

    def _opening_in(self, answer: Answer) -> bytes:
        """The tag and the rest of its token, if that is what stopped the text."""
        spelled = b"".join(self._table.token_bytes[token] for token in answer.token_ids)
        spelled, tag = self._task.text_so_far + spelled, str(self._tag)
        cut = StopStrings([*self._task.options.stop, tag]).find(spelled, 0)
        return spelled[cut:] if cut is not None and spelled.startswith(tag.encode(), cut) else b""

    def _call_search(self) -> "_CallBeams":
        given = self._task.options
        options = SearchOptions(
            **{name: getattr(given, name) for name in _KEPT},
            max_new_tokens=self._room,
            length_penalty=given.length_penalty if given.temperature else 0.0,
            repetition_penalty=1.0,
            no_repeat_ngram=0,
            json_schema={},  # so that numbers are guarded
        )
        rest = replace(self._rest(b"", strip_space=False), options=options, allow_unfinished=True)
        return _CallBeams(rest, self._opened)

    def _after(self, tokens: Sequence[int]) -> Calls:
        """Where tokens lead that the grammar has allowed."""
        calls: Calls | None = self._opened
        for token in tokens:
            calls = calls if token in self._task.end_ids else calls and calls.after(token)
        assert calls
        return calls

    def _with_calls(self, answer: Answer) -> Answer:
        calls = self._after(answer.token_ids[len(self._tokens) :])
        if not calls.complete:
            self._notices[_CUT_OFF] = None
        # The same request gets the same ids, and no other does.
        digest = hashlib.sha256(np.array([*self._task.prompt_ids, *answer.token_ids]).tobytes())
        made = []
        for tool, arguments in calls.made:
            digest.update(b"next")
            function = FunctionCall(name=tool.name, arguments=arguments.decode())
            made.append(ToolCall(id=f"call_{digest.hexdigest()[:24]}", function=function))
            self._notices |= dict.fromkeys(self._faults[tool])
        answer = replace(answer, text=self._text, tool_calls=made)
        is_whole = answer.finish_reason == "stop"
        return replace(answer, finish_reason="tool_calls") if is_whole else answer


class _CallBeams(BeamSearch):
    """Ranks by probability alone: each further call or argument would raise a mean."""

    def __init__(self, task: Task, calls: Calls) -> None:
        super().__init__(task, calls)
        options, self._end_ids = task.options, np.array([*task.end_ids], np.intp)
        self._reach = options.max_lag if options.top == 1 and options.beams > 1 else None

    @property
    def length(self) -> int:
        return max(beam.length for beam in self._live + self._finished)

    @property
    def probability(self) -> float:
        """Of the best answer, after the last step."""
        return math.exp(self._answers[0].logprob) if self._answers else 0.0

    @property
    def max_tail(self) -> int:
        if self._reach is None:
            return super().max_tail
        return min(super().max_tail, 2 * self._reach + MAX_FORCED + 1)

    def _with_scores(self, beams: list[Beam], rows: Iterator[Scores]) -> dict[Beam, Scores]:
        """Where the model would sooner call again than end, it does: any call costs probability."""
        pairs = super()._with_scores(beams, rows)
        for beam, row in pairs.items():
            if beam.constraint and beam.complete and not self._options.temperature:
                onward = row.values[np.flatnonzero(beam.constraint.allowed())]
                if onward.max(initial=-np.inf) > row.values[self._end_ids].max(initial=-np.inf):
                    row.ban(self._end_ids)
        return pairs

    def _next_step(self) -> Step:
        """Forced tokens make beams unequal, so the lag is counted from where two of them part."""
        [group], reach = self._groups, self._reach
        if reach is not None:
            best = by_score(group.live)[0]
            group.live = [beam for beam in group.live if beam.distance(best) <= reach]
            group.finished = [beam for beam in group.finished if beam.distance(best) <= reach]
        return super()._next_step()

    def _last_step(self) -> Step:
        """A call that only fits because a beam broke it off is not the one that was meant."""
        [group], cut_off = self._groups, self._cut_off
        group.finished = [b for b in group.finished if not cut_off or b.score >= cut_off[0].score]
        return super()._last_step()
