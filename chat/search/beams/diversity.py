"""What keeps groups apart: a penalty on the tokens that others have chosen."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from beamchat.chat.search.beams.beam import Beam
from beamchat.chat.search.protocol import Task
from beamchat.chat.search.scores import Ids, Scores

RUN = 3  # tokens
FLOOR = 0.1  # a token is plausible if it is at least this many times as likely as the best
_AVOIDED = -1  # in place of a group's number


class DiversityPenalty:
    def __init__(self, task: Task) -> None:
        self._cost = task.options.diversity_penalty
        self._on_runs = task.options.diversity_on == "runs"
        self._taken: Counter[int] = Counter()  # at this step
        # For the opening of each run: the tokens that have completed it, and in which groups.
        self._runs: defaultdict[tuple[int, ...], defaultdict[int, set[int]]]
        self._runs = defaultdict(lambda: defaultdict(set))
        for text in task.avoid:
            tokens = np.array(task.tokenizer.encode_fragment(task.dummy_space + text), np.intp)
            self.record(_AVOIDED, (tokens[: end + 1] for end in range(len(tokens))))

    def next_step(self) -> None:
        self._taken.clear()

    def record(self, group: int, answers: Iterable[Ids]) -> None:
        """The group has chosen the last token of each of these."""
        for tokens in answers:
            if self._on_runs:
                self._runs[_opening(tokens[:-1])][int(tokens[-1])].add(group)
            else:
                self._taken[int(tokens[-1])] += 1

    def on_steps(self, row: Scores) -> None:
        """Hamming diversity (Vijayakumar et al., 2018): each earlier choice of a token costs."""
        if self._taken:
            tokens = np.array(list(self._taken), np.intp)
            costs = self._cost * np.array(list(self._taken.values()), np.float32)
            row.overwrite(tokens, row.values[tokens] - costs)

    def on_runs(self, row: Scores, beam: Beam, group: int) -> None:
        """Where another has been, every token pays but the plausible ones that lead elsewhere.

        So a beam branches off where the model is unsure, and never in the middle of a name.
        """
        if not self._on_runs:
            return
        completions: Mapping[int, set[int]] = self._runs.get(_opening(beam.tokens), {})
        if taken := [token for token, groups in completions.items() if groups != {group}]:
            plausible = np.flatnonzero(row.values > row.values.max() + math.log(FLOOR))
            row.charge_all_but(np.setdiff1d(plausible, taken), self._cost)


def _opening(tokens: Ids) -> tuple[int, ...]:
    """Shorter at an answer's start, which therefore meets only the others' starts."""
    return tuple(tokens[1 - RUN :].tolist())
