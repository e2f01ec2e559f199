"""The other answers that the last turn could have had."""

import difflib
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from beamchat.chat.options.declarations import SearchOptions

MAX_RETRY_BEAMS = 40  # `/retry` widens the search no further than this
NEAR_COPY = 0.8  # share of words in common


class Alternative(NamedTuple):
    text: str
    score: float | None  # unknown for an answer that was loaded or cut short


@dataclass
class Alternatives:
    current: Alternative
    seen: set[str] = field(default_factory=set)  # every answer that the user has been shown
    listed: list[Alternative] = field(default_factory=list)  # what `/pick` counts in
    found: list[Alternative] = field(default_factory=list)  # by the latest search, best first
    found_with: SearchOptions | None = None

    def __post_init__(self) -> None:
        self.choose(self.current)

    def choose(self, candidate: Alternative) -> None:
        self.current = candidate
        self.seen.add(candidate.text)

    def make_list(self, count: int) -> list[Alternative]:
        """The current answer, then the best of the others."""
        text = self.current.text
        first = next((found for found in self.found if found.text == text), self.current)
        self.listed = [first, *(found for found in self.found if found.text != text)][:count]
        self.seen.update(candidate.text for candidate in self.listed)
        return self.listed

    def best_unseen(self) -> Alternative | None:
        """The best answer not shown yet. A near copy of the current one is the last resort."""
        unseen = (found for found in self.found if found.text not in self.seen)
        return min(
            unseen, key=lambda found: near_copies(found.text, self.current.text), default=None
        )

    def forget_search(self) -> None:
        """The options or the prompt have changed, so a search would now find other answers."""
        self.found, self.found_with = [], None


def near_copies(one: str, other: str) -> bool:
    return difflib.SequenceMatcher(None, one.split(), other.split()).ratio() > NEAR_COPY


def could_differ_more(options: SearchOptions) -> bool:
    """Whether the diverse preset would change the search."""
    return options.groups == 1 and not options.choice


def within_budget(options: SearchOptions, kv_budget: int | None) -> SearchOptions:
    """Runners-up may differ from their first token on, so each needs room for all of itself.

    The live beams and as many finished answers share half of the budget.
    """
    room = max(1, options.min_new_tokens, (kv_budget or 0) // (4 * options.beams))
    fits = kv_budget is None or options.choice or options.max_new_tokens <= room
    return options if fits else replace(options, max_new_tokens=room)


def for_runners_up(options: SearchOptions) -> SearchOptions:
    """The same search, finishing as many answers as it has beams. Greedy has none to spare."""
    beams = options.beams if options.beams > 1 else SearchOptions.beams
    return replace(options, beams=beams, top=max(beams, options.top))


def doubled(options: SearchOptions) -> SearchOptions | None:
    """The same search at twice the width, unless that is too wide."""
    beams = 2 * options.beams
    return for_runners_up(replace(options, beams=beams)) if beams <= MAX_RETRY_BEAMS else None
