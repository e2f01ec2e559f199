"""Scoring every choice exactly, and correcting for the model's bias (Zhao et al., 2021).

A small model favours some labels whatever it is asked. Their scores on a prompt whose input has
been blanked out measure that; subtracting them leaves what the input says.
"""

from collections.abc import Iterator, Sequence

from beamchat.chat.results import Answer, BeamView, Progress
from beamchat.chat.search.constraints.choice import encode_choices
from beamchat.chat.search.protocol import Step, Task
from beamchat.chat.search.scores import Scores
from beamchat.chat.search.selection import improbability_notices, select, with_probabilities
from beamchat.models.logits import Logits

MAX_STEP_TOKENS = 512  # each comes back as a row of logits


class ChoiceScorer:
    """A search whose rows are whole choices, all continuing the prompt's row.

    Its `logprobs` on the blanked prompt are the `baseline` for the real one.
    """

    def __init__(self, task: Task, baseline: Sequence[float] | None = None) -> None:
        self._task = task
        self._baseline = baseline
        self._choices = encode_choices(task)
        self._batches = list(_batches(self._choices))
        self._steps = 0
        self._end_ids = [0] * len(self._choices)  # the likeliest end token after each choice
        self._answers: list[Answer] = []
        self.logprobs = [0.0] * len(self._choices)  # with the end token
        self.notices = list(task.notices)
        self.max_live_rows = max(map(len, self._batches))
        self.max_rows = max(self.max_live_rows + 1, min(task.options.top, len(self._choices)))
        self.max_tail = max(map(len, self._choices))

    def advance(self, logits: Logits) -> Step:
        read = self._batches[self._steps - 1] if self._steps else []
        if self._steps:
            self._score_rest(read, logits)
        else:
            first = Scores(logits, 0)
            self.logprobs = [first.score(tokens[0]) for tokens in self._choices]
        prompt_row = len(read)  # it is held behind the choices
        if self._steps == len(self._batches):
            self._answers = self._rank()
            return Step([prompt_row] * len(self._answers), [])
        batch = self._batches[self._steps]
        self._steps += 1
        return Step([prompt_row] * (len(batch) + 1), [self._choices[index] for index in batch])

    def progress(self, watch: bool) -> Progress:
        settled = self._answers[0].text if self._answers else ""
        views = (BeamView(answer.text, answer.score, finished=True) for answer in self._answers)
        return Progress(settled, "", tuple(views) if watch else ())

    def answers(self) -> list[Answer]:
        return self._answers

    def _score_rest(self, batch: list[int], logits: Logits) -> None:
        """Add what follows each choice's first token: its other tokens, and its end."""
        rows = (Scores(logits, index) for index in range(len(logits)))
        for index in batch:
            self.logprobs[index] += sum(next(rows).score(t) for t in self._choices[index][1:])
            last = next(rows)
            self._end_ids[index] = max(sorted(self._task.end_ids), key=last.score)
            self.logprobs[index] += last.score(self._end_ids[index])

    def _rank(self) -> list[Answer]:
        baseline = self._baseline or [0.0] * len(self._choices)
        totals = [logprob - bias for logprob, bias in zip(self.logprobs, baseline, strict=True)]
        answers = [self._answer(index, total) for index, total in enumerate(totals)]
        ranked = sorted(with_probabilities(answers, totals), key=lambda answer: -answer.score)
        if self._baseline:
            self.notices += improbability_notices(self.logprobs)
        return list(select(ranked, self._task.options).values())

    def _answer(self, index: int, total: float) -> Answer:
        tokens = [*self._choices[index], self._end_ids[index]]
        return Answer(
            text=self._task.options.choice[index],
            token_ids=tokens,
            logprob=self.logprobs[index],
            score=self._task.score(total, len(tokens)),
            finish_reason="stop",
        )


def _batches(choices: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
    """The choices' places, a step's worth at a time. Sorting keeps shared prefixes in one step."""
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(choices)), key=choices.__getitem__):
        if batch and tokens + len(choices[index]) > MAX_STEP_TOKENS:
            yield batch
            batch, tokens = [], 0
        batch.append(index)
        tokens += len(choices[index])
    yield batch
