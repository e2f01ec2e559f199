"""Joining what the embeddings say of a label with what the language model says.

The language model judges only the embeddings' best few labels, and shares out their probability
anew. Its log-probabilities have a floor, so a wide enough lead can't be overturned.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beamchat.chat.jobs.classifier import Logs, log_softmax

SHORTLIST = 8
FLOOR = 5.0
ENOUGH_TRIALS = 16  # to show that the language model is not worth its time
LEAST_GAIN = 3.0  # in the trials' log-likelihood: about one chance in a hundred of being luck


def shortlist(logs: Logs) -> NDArray[np.intp]:
    """In the labels' own order, so that a short list of labels is the same for every row."""
    return np.sort(np.argsort(-logs, kind="stable")[:SHORTLIST])


def lead(logs: Logs) -> float:
    second, first = np.sort(logs)[-2:]
    return float(first - second)


@dataclass(frozen=True)
class Shares:
    """What each model's log-probabilities are multiplied by."""

    embedding: float = 1.0
    language: float = 0.25

    def may_overturn(self, logs: Logs) -> bool:
        return self.embedding * lead(logs) < self.language * FLOOR

    def join(self, logs: Logs, judged: Logs) -> Logs:
        """`judged` has the language model's scores for the shortlist."""
        listed, joined = shortlist(logs), logs.copy()
        floored = np.maximum(judged - judged.max(), -FLOOR)
        within = log_softmax(self.embedding * logs[listed] + self.language * floored)
        joined[listed] = within + np.logaddexp.reduce(logs[listed])
        return joined


class Trial(NamedTuple):
    """An example, as each model saw it when it was left out."""

    logs: Logs
    judged: Logs
    label: int


def best_shares(trials: Sequence[Trial]) -> Shares:
    """Those under which the right labels are likeliest. With few trials, near the usual ones."""

    def likelihood(shares: Shares) -> float:
        return sum(float(shares.join(each.logs, each.judged)[each.label]) for each in trials)

    def posterior(shares: Shares) -> float:
        away = (shares.embedding - Shares.embedding, shares.language - Shares.language)
        return likelihood(shares) - sum(each**2 for each in away)

    grid = itertools.product([1, 0.75, 0.5, 0.25, 0], [n / 8 for n in range(17)])
    best, alone = max(itertools.starmap(Shares, grid), key=posterior), Shares(1.0, 0.0)
    futile = len(trials) >= ENOUGH_TRIALS and likelihood(best) - likelihood(alone) < LEAST_GAIN
    return alone if futile or not best.language else best
