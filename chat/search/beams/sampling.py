"""Two ways to draw tokens: one for a vote's candidates, and one for `--temperature`.

The second is stochastic beam search (Kool, van Hoof and Welling, 2019). Add Gumbel noise to the
log-probability of every possible answer, and the N best are a sample without replacement. Give each
prefix the best draw among the answers that begin with it, and an ordinary beam search finds those N
exactly.
"""

import math
import zlib
from collections.abc import Iterator

import numpy as np

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.search.beams.beam import Beam, Extension
from beamchat.chat.search.protocol import Task
from beamchat.chat.search.scores import Scores, descending, log_sum_exp
from beamchat.models.logits import Floats

_COLDEST = 1e-6  # already greedy, and any colder would overflow


class Sampler:
    def __init__(self, task: Task) -> None:
        self._options = task.options
        self._temperature = max(task.options.temperature, _COLDEST)
        self._seed = _seed(task.options, task)
        self._task = task

    def extensions(self, beam: Beam, row: Scores) -> Iterator[Extension]:
        """The beam's continuations, in the order in which they are drawn."""
        if self._task.calling and beam.constraint:  # or narrowing might leave only dead ends
            for token in descending(row.values.copy()):
                if token in self._task.end_ids or beam.constraint.after(token):
                    break
                row.values[token] = -np.inf
        peak = row.values.max()
        if peak == -np.inf:
            return
        tempered = _narrowed((row.values - peak) / self._temperature, self._options)
        offset = beam.total - log_sum_exp(tempered)
        draws = tempered + self._noise(beam, len(tempered))
        best = offset + float(draws.max())
        for token in descending(draws):
            priority = _capped(offset + float(draws[token]), best, beam.priority)
            logprob = beam.logprob + row.own_logprob(token)
            yield Extension(beam, token, logprob, offset + float(tempered[token]), priority)

    def _noise(self, beam: Beam, size: int) -> Floats:
        """Gumbel noise fixed by the seed and the sequence, whatever else is searched beside it."""
        sequence = (beam.length, zlib.crc32(beam.tokens.astype("<i8").tobytes()))
        generator = np.random.default_rng((*self._seed, *sequence))
        # Drawn in float64: float32 would yield a zero, and so an infinite winner, now and then.
        return -np.log(generator.standard_exponential(size).astype(np.float32))


class Drawer:
    """Draws for a search of width 1. Only the few tokens that narrowing leaves cost any noise."""

    def __init__(self, task: Task, options: SearchOptions) -> None:
        self._options = options
        self._temperature = max(options.temperature, _COLDEST)
        self._generator = np.random.default_rng(_seed(options, task))
        # How far below the peak min-p can keep a token, with room for rounding. Top-p needs all.
        min_p = options.min_p if options.top_p == 1 else 0
        self._reach = 1 - self._temperature * math.log(min_p) if min_p else math.inf

    def tokens(self, row: Scores) -> Iterator[int]:
        """In the order drawn. The others follow, best first, should a constraint refuse those."""
        if (peak := row.values.max()) == -np.inf:
            return
        near = np.flatnonzero(row.values >= peak - self._reach)
        tempered = _narrowed((row.values[near] - peak) / self._temperature, self._options)
        left = np.flatnonzero(tempered > -np.inf)
        kept, draws = near[left], tempered[left] + self._generator.gumbel(size=len(left))
        yield from (int(kept[place]) for place in descending(draws))
        row.ban(kept)
        yield from descending(row.values)


def _seed(options: SearchOptions, task: Task) -> tuple[int, int]:
    return options.seed, zlib.crc32(np.array(task.prompt_ids, "<i8").tobytes())


def _narrowed(scores: Floats, options: SearchOptions) -> Floats:
    """`scores`, whose peak is 0, under top-k, top-p and min-p in that order. Ties stay together.

    They end at the last that is left, and so does the noise: vocabularies put common tokens first.
    """
    least = math.log(options.min_p) if options.min_p else -math.inf
    leading = scores
    if options.top_k:
        count = min(options.top_k, len(scores))
        leading = np.partition(scores, -count)[-count:]
        least = max(least, float(leading[0]))
    if options.top_p < 1:
        least = max(least, _nucleus_edge(leading, options.top_p))
    if least == -math.inf:
        return scores
    scores = scores[: np.flatnonzero(scores >= least)[-1] + 1]
    return np.where(scores < least, -np.inf, scores)


def _nucleus_edge(scores: Floats, share: float) -> float:
    """The lowest of the fewest scores that have this share of the probability."""
    whole = float(np.exp(scores).sum(dtype=np.float64))
    floor = math.log((1 - share) * whole / len(scores))  # all that are lower fit in the other share
    ranked = np.sort(scores[scores >= min(floor, 0)])[::-1]
    mass = np.cumsum(np.exp(ranked), dtype=np.float64)
    return float(ranked[: np.searchsorted(mass, share * whole) + 1][-1])


def _capped(draw: float, best: float, cap: float) -> float:
    """What `draw` becomes, given that the `best` among its siblings must equal their parent's."""
    if draw >= best:
        return cap
    # exp(-result) = exp(-cap) + exp(-draw) - exp(-best), without leaving the log domain.
    gap = math.log(-math.expm1(draw - best)) - draw
    return -float(np.logaddexp(-cap, gap))
