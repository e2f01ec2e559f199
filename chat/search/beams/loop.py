"""The beam search. Greedy decoding, groups, sampling and constraints all run through it."""

from collections.abc import Iterator

from beamchat.chat.errors import ConstraintError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer, Progress
from beamchat.chat.search.beams.beam import Beam, Group, by_score
from beamchat.chat.search.beams.diversity import DiversityPenalty
from beamchat.chat.search.beams.expansion import Expander
from beamchat.chat.search.beams.guard import FillerGuard
from beamchat.chat.search.beams.stream import Stream
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.protocol import Step, Task
from beamchat.chat.search.scores import Scores
from beamchat.chat.search.selection import (
    improbability_notices,
    no_quote_notices,
    select,
    with_probabilities,
)
from beamchat.models.logits import Logits

MAX_FORCED = 32  # tokens that a row reads in one step besides the chosen one; each costs logits
_SHOWN = 150  # characters from each end of an unfinished answer


class BeamSearch:
    def __init__(self, task: Task, constraint: Constraint | None) -> None:
        self._options = options = task.options
        self._allow_unfinished = task.allow_unfinished
        self._diversity = DiversityPenalty(task)
        self._guard = guard = FillerGuard(task)
        self._expander = Expander(task, self._diversity, guard)
        self._stream = Stream(options.stop)
        self._groups = [
            Group(
                width=options.beams // options.groups,
                max_finished=_answers_to_collect(options) // options.groups,
                patience=options.patience,
                max_length=options.max_new_tokens,
                diverse=options.groups > 1,
                prefers_ended=guard.ends_values,
                live=[self._expander.root(constraint)],
            )
            for _ in range(options.groups)
        ]
        self._lag = options.max_lag if _lag_applies(options) else None
        self._steps = 0
        self._forced: dict[Beam, tuple[int, ...]] = {}  # read in the last step, not yet scored
        self._answers: list[Answer] = []
        self.notices = [*task.notices, *(constraint.notices if constraint else ())]

    @property
    def max_live_rows(self) -> int:
        return self._options.beams

    @property
    def max_rows(self) -> int:
        finished = _answers_to_collect(self._options) if self._options.beams > 1 else 0
        return self._options.beams + finished

    @property
    def max_tail(self) -> int:
        options = self._options
        if options.beams == 1:
            return min(options.max_new_tokens, 1 + MAX_FORCED if options.constrained else 1)
        if self._lag is None:
            return options.max_new_tokens
        return min(options.max_new_tokens, self._lag + 1)

    def advance(self, logits: Logits) -> Step:
        if self._steps == 0 and len(self._groups) > 1:
            logits = logits[[0] * len(self._groups)]  # each group edits its own copy
        self._steps += 1
        rows = (Scores(logits, index) for index in range(len(logits)))
        self._diversity.next_step()
        for number, group in enumerate(self._groups):
            parents = self._with_scores(group.live, rows)
            chosen = group.advance(self._expander.children(parents, number, group.width))
            self._diversity.record(number, (beam.tokens for beam in chosen))
            if not self._guard.review(group):
                group.stop_if_idle()
        if self._lag is not None and self._steps > self._lag:
            self._groups[0].prune_to_best(position=self._steps - self._lag - 1)
        return self._next_step() if self._live else self._last_step()

    def progress(self, watch: bool) -> Progress:
        finished = by_score(self._finished)
        if self._answers:
            return self._stream.close(self._answers[0].text, finished, watch)
        may_fail = self._options.constrained and not finished  # and then no text is certain
        may_fail |= self._options.min_quote_probability > 0
        contenders = [] if may_fail else finished[:1] + self._live
        return self._stream.report(contenders, self._live, finished, watch)

    def answers(self) -> list[Answer]:
        if not self._answers:
            raise ConstraintError(_explain_failure(self._options, self._cut_off))
        return self._answers

    @property
    def _live(self) -> list[Beam]:
        return [beam for group in self._groups for beam in group.live]

    @property
    def _finished(self) -> list[Beam]:
        return [beam for group in self._groups for beam in group.finished]

    @property
    def _cut_off(self) -> list[Beam]:
        return by_score([beam for group in self._groups for beam in group.cut_off])

    def _with_scores(self, beams: list[Beam], rows: Iterator[Scores]) -> dict[Beam, Scores]:
        """Each beam, extended by the forced tokens that the model has now read, and its row."""
        pairs = {}
        for beam in beams:
            extended: Beam | None = beam
            row = next(rows)
            for token in self._forced.get(beam, ()):
                extended = extended and self._expander.force(extended, token, row)
                row = next(rows)
            if extended:
                pairs[extended] = row
        return pairs

    def _next_step(self) -> Step:
        live = self._live
        self._forced = {beam: self._forced_after(beam) for beam in live}
        rows = live + self._finished
        parents = [beam.row for beam in rows]
        for index, beam in enumerate(rows):
            beam.row = index
        return Step(parents, [(int(beam.tokens[-1]), *self._forced[beam]) for beam in live])

    def _forced_after(self, beam: Beam) -> tuple[int, ...]:
        if beam.constraint is None:
            return ()
        room = self._options.max_new_tokens - beam.length - 1  # one more is chosen after them
        return beam.constraint.forced()[: min(room, MAX_FORCED)]

    def _last_step(self) -> Step:
        finished = by_score(self._finished)
        if not finished and self._allow_unfinished:
            unfinished = [beam.answer() for beam in self._cut_off]
            self._answers = list(select(unfinished, self._options).values())
            return Step([], [])
        answers = [beam.answer() for beam in finished]
        if self._options.choice and answers:
            logprobs = [answer.logprob for answer in answers]
            answers = with_probabilities(answers, logprobs)
            self.notices += improbability_notices(logprobs)
        picked = select(answers, self._options)
        self._answers = list(picked.values())
        self.notices += no_quote_notices(self._answers, self._options)
        return Step([finished[index].row for index in picked], [])


def _answers_to_collect(options: SearchOptions) -> int:
    """`top`, unless the answers are weighed against each other, when it takes a full beam."""
    filtered = options.top > 1 and options.max_similarity < 100
    compared = options.groups > 1 or options.choice
    return options.beams if filtered or compared else options.top


def _lag_applies(options: SearchOptions) -> bool:
    return _answers_to_collect(options) == 1 and not options.constrained


def _explain_failure(options: SearchOptions, cut_off: list[Beam]) -> str:
    goal = "contains every required phrase" if options.require else "meets the constraint"
    if cut_off:
        text = cut_off[0].answer().text
        shown = text if len(text) <= 2 * _SHOWN else f"{text[:_SHOWN]} … {text[-_SHOWN:]}"
        return (
            f"No answer that {goal} was complete within {options.max_new_tokens} tokens. "
            f"Raise --max-new-tokens (-n). The best got as far as:\n{shown}"
        )
    lower = " or fewer --min-new-tokens" if options.min_new_tokens else ""
    return f"The search found no answer that {goal}. Try more --beams{lower}."
