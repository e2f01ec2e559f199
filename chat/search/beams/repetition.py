"""The repetition controls: penalties on tokens seen before, and a ban on repeated runs."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from beamchat.chat.errors import UsageError
from beamchat.chat.search.beams.beam import Beam
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.protocol import Task
from beamchat.chat.search.scores import Ids, Mask, Scores, log_sum_exp
from beamchat.models.logits import Floats

NO_TOKENS: Ids = np.empty(0, np.intp)

# Probability left after a subtraction, below which float32's rounding would show in it.
_RELIABLE_MASS = 0.1

# Code, tables and quotes repeat a little; loops repeat without end. So `auto` lets runs of this
# length repeat, and the more of them an answer has, the more places it may be broken off at.
AUTO_RUN = 8
_BREAKS = (  # once this share of the runs, and this many, are repeats: before such a token
    (0.30, 48, re.compile(rb"")),  # any, for text without spaces
    (0.18, 24, re.compile(rb"\s")),  # white space
    (0.14, 4, re.compile(rb" [A-Za-z\x80-\xff]")),  # a word, sparing numbers, rules and indents
)
_LOOP = 0.2  # an answer with a larger share of repeats loops
_HASH_WEIGHTS = np.int64(1_000_003) ** np.arange(AUTO_RUN)


class RepetitionPenalty:
    def __init__(self, task: Task) -> None:
        options = task.options
        self._factor = options.repetition_penalty
        self._on_logits = options.penalty_on == "logits"
        counted = task.prompt_ids if options.penalize_prompt and self._factor != 1 else ()
        self.seen_at_start: Ids = np.array(sorted(set(counted)), np.intp)

    def seen_after(self, seen: Ids, token: int) -> Ids:
        return seen if self._factor == 1 or token in seen else np.concatenate((seen, [token]))

    def on_logits(self, row: Scores, seen: Ids) -> None:
        """The CTRL rule: push logits towards minus infinity, then take the softmax anew."""
        if self._on_logits and seen.size:
            logits = row.values[seen]
            _set(row, seen, np.where(logits > 0, logits / self._factor, logits * self._factor))

    def on_logprobs(self, row: Scores, seen: Ids) -> None:
        """The rule of transformers' beam search: multiply log-probabilities."""
        if not self._on_logits and seen.size:
            logprobs = row.values[seen] - row.normalizer
            row.overwrite(seen, logprobs * self._factor + row.normalizer)


class LogitShifts:
    """OpenAI's rules: a bias, and penalties on the answer's tokens, all added to the logits."""

    def __init__(self, task: Task) -> None:
        options, size = task.options, task.tokenizer.size
        self._frequency, self._presence = options.frequency_penalty, options.presence_penalty
        if any(token >= size for token, _ in options.logit_bias):
            raise UsageError(f"--logit-bias has a token outside the model's {size:,} ids.")
        self._biased: Ids = np.array([token for token, _ in options.logit_bias], np.intp)
        self._biases = np.array([bias for _, bias in options.logit_bias], np.float32)

    def apply(self, row: Scores, answer: Ids) -> None:
        if self._biased.size:
            _set(row, self._biased, row.values[self._biased] + self._biases)
        if (self._frequency or self._presence) and answer.size:
            seen, counts = np.unique(answer, return_counts=True)
            costs = (counts * self._frequency + self._presence).astype(np.float32)
            _set(row, seen, row.values[seen] - costs)


def _set(row: Scores, tokens: Ids, logits: Floats) -> None:
    """Only these tokens' share of the softmax changes, which spares a pass over the row."""
    others = 1 - math.exp(log_sum_exp(row.values[tokens]) - row.normalizer)
    row.overwrite(tokens, logits)
    if others > _RELIABLE_MASS:
        rest = row.normalizer + math.log(others)
        row.normalizer = float(np.logaddexp(rest, log_sum_exp(logits)))
    else:
        row.normalizer = log_sum_exp(row.values)


class NgramBlock:
    def __init__(self, task: Task) -> None:
        size = task.options.no_repeat_ngram
        self._auto = size is None
        self._size = AUTO_RUN if size is None else size
        self._spellings = task.tokenizer.token_bytes
        self._counts_prompt = task.options.penalize_prompt
        self._prompt: Ids = np.array(task.prompt_ids, np.intp)

    def banned(self, answer: Ids) -> Ids:
        repeats = self._repeats(answer)
        if not (self._auto and repeats.size):
            return repeats
        repeated, runs = _repeated_runs(answer), len(answer) - AUTO_RUN + 1
        for share, least, place in _BREAKS:
            if repeated >= max(least, share * runs):
                return repeats[[bool(place.match(self._spellings[t])) for t in repeats.tolist()]]
        return NO_TOKENS

    def _repeats(self, answer: Ids) -> Ids:
        """The tokens that would complete a run once too often."""
        history = np.concatenate((self._prompt, answer)) if self._counts_prompt else answer
        if not 0 < self._size <= len(history):
            return NO_TOKENS
        if self._size == 1:
            return history
        opening = history[1 - self._size :]
        repeats = _followers(history, opening)
        if self._counts_prompt or not repeats.size:
            return repeats
        # An answer that quotes the prompt must be able to repeat whatever the prompt repeats.
        allowance = Counter(_followers(self._prompt, opening).tolist())
        used = Counter(repeats.tolist())
        return np.array([token for token in used if used[token] >= allowance[token]], np.intp)

    def banned_under(self, constraint: Constraint, beam: Beam, allowed: Mask) -> Ids:
        """A constraint outranks the block, which keeps to runs that the model chose freely."""
        partly_forced = beam.forced_until > max(0, beam.length + 1 - self._size)
        if partly_forced or constraint.verbatim:
            return NO_TOKENS
        repeats = {t for t in self.banned(beam.tokens).tolist() if t < len(allowed) and allowed[t]}
        if not repeats or len(repeats) == np.count_nonzero(allowed):  # it must leave a way forward
            return NO_TOKENS
        return np.array(list(repeats.difference(constraint.wanted())), np.intp)


def loops(tokens: Sequence[int]) -> bool:
    return _repeated_runs(np.array(tokens, np.intp)) > _LOOP * max(len(tokens) - AUTO_RUN + 1, 0)


def _repeated_runs(tokens: Ids) -> int:
    """How many of the runs of AUTO_RUN tokens equal an earlier one."""
    if len(tokens) <= AUTO_RUN:
        return 0
    runs = np.lib.stride_tricks.sliding_window_view(tokens, AUTO_RUN)
    hashes = np.sort(runs @ _HASH_WEIGHTS)  # they wrap around, harmlessly
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def _followers(tokens: Ids, run: Ids) -> Ids:
    """The token after each occurrence of `run`."""
    starts = np.flatnonzero(tokens[: -len(run)] == run[0])
    if not starts.size:
        return NO_TOKENS
    windows = tokens[starts[:, None] + np.arange(len(run))]  # [starts, run]
    followers: Ids = tokens[starts[(windows == run).all(axis=1)] + len(run)]
    return followers
