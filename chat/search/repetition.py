"""The two repetition controls: a penalty on tokens seen before, and a ban on repeated runs."""

import math
from collections import Counter

import numpy as np

from beamchat.chat.search.beam import Beam
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.row import Ids, Mask, Row, log_sum_exp
from beamchat.chat.search.task import Task

NO_TOKENS: Ids = np.empty(0, np.intp)

# Probability left after a subtraction, below which float32's rounding would show in it.
_RELIABLE_MASS = 0.1

# With `no_repeat_ngram` on auto, runs of this length may repeat up to an allowance: this share of
# the answer's runs, and at least a few, so that a long number can be given twice.
AUTO_RUN = 8
_ALLOWED_SHARE = 0.15
_ALWAYS_ALLOWED = 12
_HASH_WEIGHTS = np.int64(1_000_003) ** np.arange(AUTO_RUN)


class RepetitionPenalty:
    def __init__(self, task: Task) -> None:
        options = task.options
        self._factor = options.repetition_penalty
        self._on_logits = options.penalty_on == "logits"
        counted = task.prompt_ids if options.penalize_prompt and self._factor != 1 else ()
        self.seen_at_start: Ids = np.unique(np.array(counted, np.intp))

    def seen_after(self, seen: Ids, token: int) -> Ids:
        return seen if self._factor == 1 or token in seen else np.concatenate((seen, [token]))

    def on_logits(self, row: Row, seen: Ids) -> None:
        """The CTRL rule: push logits towards minus infinity, then take the softmax anew."""
        if not (self._on_logits and seen.size):
            return
        before = row.values[seen]
        after = np.where(before > 0, before / self._factor, before * self._factor)
        row.overwrite(seen, after)
        # Only the seen tokens' share of the softmax has changed, which spares a pass over the row.
        unseen = 1 - math.exp(log_sum_exp(before) - row.normalizer)
        if unseen > _RELIABLE_MASS:
            rest = row.normalizer + math.log(unseen)
            row.normalizer = float(np.logaddexp(rest, log_sum_exp(after)))
        else:
            row.normalizer = log_sum_exp(row.values)

    def on_logprobs(self, row: Row, seen: Ids) -> None:
        """The rule of transformers' beam search: multiply log-probabilities."""
        if not self._on_logits and seen.size:
            logprobs = row.values[seen] - row.normalizer
            row.overwrite(seen, logprobs * self._factor + row.normalizer)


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
        # Code, tables and quotes repeat a little; loops repeat without end. Once the allowance is
        # spent, a run is broken between words, so that no word or number is garbled. Text that
        # has no spaces is broken anywhere when it has spent twice as much.
        spent = _repeated_runs(answer) / max(_ALWAYS_ALLOWED, _ALLOWED_SHARE * len(answer))
        if spent < 1:
            return NO_TOKENS
        if spent >= 2 or self._spellings[answer[-1]].endswith(b"\n"):
            return repeats
        return repeats[[self._spellings[token][:1].isspace() for token in repeats.tolist()]]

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
        partly_dictated = beam.dictated > max(0, beam.length + 1 - self._size)
        if partly_dictated or constraint.verbatim:
            return NO_TOKENS
        repeats = {t for t in self.banned(beam.tokens).tolist() if t < len(allowed) and allowed[t]}
        if not repeats or len(repeats) == np.count_nonzero(allowed):  # it must leave a way forward
            return NO_TOKENS
        return np.array(list(repeats.difference(constraint.wanted())), np.intp)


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
