"""Keeps beams from predictable filler, which scores well because it is predictable.

A canned apology costs a little in its first words and almost nothing after them, and so does a
number that never ends. Greedy search gets into neither, since it never pays that little.
"""

import functools
import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from beamchat.chat.search.beams.beam import Beam, Extension, Group
from beamchat.chat.search.protocol import Task, TokenTable
from beamchat.chat.search.scores import Ids, Mask, Scores

OPENING = 5  # tokens
EARLY = 16  # steps, in which the search doesn't settle for an answer that is
UNLIKELY = 0.05
PLAUSIBLE = 0.1  # times the probability of the likeliest token
MAX_DIGITS = 17  # a float holds no more
_RUN_ON_COST = 50.0  # no ban: on a closer look, a schema may refuse the shorter number

_LAST_NUMBER = re.compile(rb"\d[\d.]*\Z")
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))


class FillerGuard:
    def __init__(self, task: Task) -> None:
        self._task, options = task, task.options
        is_on = options.guard and not options.temperature
        is_plain = options.beams > 1 and options.top == options.groups == 1
        self._opens = is_on and is_plain and not options.constrained
        self.ends_values = is_on and (options.regex, options.json_schema) != (None, None)
        self._greedy: list[int] = []  # as far as the search has come, within the opening

    def leading(self, streams: Mapping[Beam, Iterator[Extension]]) -> Iterator[Extension]:
        """What ranks first whatever its score: the greedy token, taken from its stream."""
        for beam in list(filter(self._is_greedy, streams)):
            if beam.length < OPENING and (best := next(streams[beam], None)):
                self._greedy.append(best.token)
                yield best

    def review(self, group: Group) -> bool:
        """Close the opening when it is due. Returns whether it is too soon for the search to stop.

        The first tokens decide what kind of answer this is, so greedy's stand, unless its answer
        ends among them. Then the others go on: a better answer may not score better yet.
        """
        if not (self._opens and group.live):
            return False
        length = group.live[0].length
        if greedy := list(filter(self._is_greedy, group.live)):
            if length < OPENING:
                return True
            group.live = greedy
        return length < EARLY and all(beam.logprob < math.log(UNLIKELY) for beam in group.finished)

    def on_number(self, beam: Beam, row: Scores, allowed: Mask) -> None:
        """Where a number may end, it goes on only as the model itself would, or the prompt does.

        The model may want a word next. With that banned, any digit would do to fill its place.
        """
        if not (number := self._last_number(beam)):
            return
        digits, commas = _digits_and_commas(self._task.tokenizer)
        digits = digits[allowed[digits]]
        if len(digits) == np.count_nonzero(allowed):
            return
        so_far, spellings = number.replace(b".", b""), self._task.tokenizer.token_bytes
        wishes = np.delete(row.values, commas[~allowed[commas]])  # a comma may part thousands
        least = wishes.max() + math.log(PLAUSIBLE) if len(so_far) < MAX_DIGITS else math.inf
        unwanted = digits[row.values[digits] < least]
        if so_far in self._prompt_digits:
            copies = [so_far + spellings[t] in self._prompt_digits for t in unwanted.tolist()]
            unwanted = unwanted[~np.array(copies, np.bool_)]
        row.overwrite(unwanted, row.values[unwanted] - _RUN_ON_COST)

    def lengthens_number(self, beam: Beam, token: int) -> bool:
        """A number counts as one token, or each predictable digit would raise the score."""
        return bool(self._last_number(beam)) and self._task.tokenizer.token_bytes[token].isdigit()

    def _last_number(self, beam: Beam) -> bytes:
        found = self.ends_values and _LAST_NUMBER.search(beam.text[-4 * MAX_DIGITS :])
        return found[0] if found else b""

    def _is_greedy(self, beam: Beam) -> bool:
        return self._opens and beam.length <= OPENING and beam.tokens.tolist() == self._greedy

    @functools.cached_property
    def _prompt_digits(self) -> bytes:
        """Without what parts them, as in a telephone number."""
        text = b"".join(self._task.tokenizer.token_bytes[token] for token in self._task.prompt_ids)
        numbers = re.findall(rb"\d(?:[ ().,/-]{0,2}\d)*", text)
        return b" ".join(number.translate(None, _NOT_DIGITS) for number in numbers)


@functools.lru_cache(maxsize=2)
def _digits_and_commas(table: TokenTable) -> tuple[Ids, Ids]:
    spellings = list(enumerate(table.token_bytes))
    digits = [token for token, spelled in spellings if spelled.isdigit()]
    commas = [token for token, spelled in spellings if spelled == b","]
    return np.array(digits, np.intp), np.array(commas, np.intp)
