"""One beam's scores for its next token, edited and ranked where they lie.

A step changes a few hundred of a row's scores and reads about three. So nothing here makes a
log-softmax or a sort: a score is a logit less the row's normalizer, worked out when it is read.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from beamchat.models.logits import Floats, Logits

Ids = NDArray[np.intp]
Mask = NDArray[np.bool_]  # [vocabulary]

_BLOCK = 1024


class Scores:
    def __init__(self, logits: Logits, index: int) -> None:
        self.values: Floats = logits.values[index]
        self.normalizer = float(logits.normalizers[index])
        # What it takes to tell the model's own log-probabilities after any edit.
        self._own_values, self._own_normalizer = self.values, self.normalizer
        self._overwritten: list[tuple[Ids, Floats]] = []

    def score(self, token: int) -> float:
        """The token's log-probability with its penalties; -inf if it is banned."""
        return float(self.values[token]) - self.normalizer

    def own_logprob(self, token: int) -> float:
        """What the model gave a token that is not banned."""
        for tokens, values in self._overwritten:
            if (found := values[tokens == token]).size:
                return float(found[0]) - self._own_normalizer
        return float(self._own_values[token]) - self._own_normalizer

    def overwrite(self, tokens: Ids, values: NDArray[np.floating]) -> None:
        self._overwritten.append((tokens, self.values[tokens]))
        self.values[tokens] = values

    def charge_all_but(self, spared: Ids, cost: float) -> None:
        if not spared.size:  # then no cost, however large, rounds the ranking away
            self.normalizer += cost
            return
        charged = self.values - np.float32(cost)
        charged[spared] = self.values[spared]
        self.values = charged

    def replace(self, scores: Floats) -> None:
        self.values, self.normalizer = scores, 0.0

    def truncate(self, size: int) -> None:
        self.values = self.values[:size]

    def ban(self, tokens: Ids) -> None:
        if tokens.size:
            self.values[tokens[tokens < len(self.values)]] = -np.inf

    def keep_only(self, allowed: Mask) -> None:
        np.putmask(self.values, ~allowed, -np.inf)


def descending(values: NDArray[np.floating]) -> Iterator[int]:
    """The indices of the finite values, largest first, then lowest first. Uses `values` up.

    One pass finds the peak of each block; after that, an index costs a look at one block.
    """
    peaks = np.maximum.reduceat(values, np.arange(0, len(values), _BLOCK))
    while peaks[best := int(peaks.argmax())] > -np.inf:
        block = values[best * _BLOCK : (best + 1) * _BLOCK]
        offset = int(block.argmax())
        yield best * _BLOCK + offset
        block[offset] = -np.inf
        peaks[best] = block[block.argmax()]


def log_sum_exp(values: NDArray[np.floating]) -> float:
    peak = float(values.max())
    return peak + math.log(np.exp(values - peak).sum()) if peak > -math.inf else peak
