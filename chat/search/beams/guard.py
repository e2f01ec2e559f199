"""Keeps beams from predictable filler, which scores well because it is predictable.

A canned apology costs a little in its first words and almost nothing after them, and so does a
number that never ends. Greedy search seldom gets into either, since it never pays that little.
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
EARLY = 16  # steps
UNLIKELY = 0.05  # of a whole answer
PLAUSIBLE = 0.1  # times the probability of the likeliest token
LONG_NUMBER = 10  # characters
MAX_DIGITS = 17  # a float holds no more
_RUN_ON_COST = 50.0  # no ban: on a closer look, a schema may refuse the shorter number

_LAST_NUMBER = re.compile(rb"\d[\d.]*\Z")
_PADDED = re.compile(rb"(?=.*[1-9])\d+\.\d*0000")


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
        if len(digits) in (0, np.count_nonzero(allowed)):
            return
        wish = np.delete(row.values, commas[~allowed[commas]]).max()  # a comma may part thousands
        has_room = len(number) < MAX_DIGITS and not _PADDED.fullmatch(number)
        if has_room and row.values[digits].max() >= wish + math.log(PLAUSIBLE):
            return
        if number in self._prompt_numbers:
            longer = (number + self._task.tokenizer.token_bytes[t] for t in digits.tolist())
            digits = digits[[each not in self._prompt_numbers for each in longer]]
        row.overwrite(digits, row.values[digits] - _RUN_ON_COST)

    def is_in_long_number(self, beam: Beam) -> bool:
        """Then its length stops counting, or each easy digit would raise its score."""
        return len(self._last_number(beam)) > LONG_NUMBER

    def _last_number(self, beam: Beam) -> bytes:
        found = self.ends_values and _LAST_NUMBER.search(beam.text[-4 * MAX_DIGITS :])
        return found[0] if found else b""

    def _is_greedy(self, beam: Beam) -> bool:
        return self._opens and beam.length <= OPENING and beam.tokens.tolist() == self._greedy

    @functools.cached_property
    def _prompt_numbers(self) -> bytes:
        """The prompt, without what parts digits from each other, as in a telephone number."""
        text = b"".join(self._task.tokenizer.token_bytes[token] for token in self._task.prompt_ids)
        return re.sub(rb"(?<=\d)[ (),/-]{1,2}(?=\d)", b"", text)


@functools.lru_cache(maxsize=2)
def _digits_and_commas(table: TokenTable) -> tuple[Ids, Ids]:
    digits = [spelled.isdigit() for spelled in table.token_bytes]
    commas = [spelled == b"," for spelled in table.token_bytes]
    return np.flatnonzero(digits), np.flatnonzero(commas)
