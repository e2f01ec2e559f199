"""The other answers that the last turn could have had, and which of them the user has seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from beamchat.chat.conversation import differing
from beamchat.chat.conversation.substance import Substance
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer, Result
from beamchat.chat.search.selection import similarity

MAX_RETRY_BEAMS = 40  # `/retry` widens the search no further than this

SearchAgain = Callable[[SearchOptions, tuple[str, ...]], list[Answer]]  # given the texts to avoid


class Alternative(NamedTuple):
    text: str
    score: float | None  # unknown for an answer that was loaded or cut short


class Listing(NamedTuple):
    alternatives: list[Alternative]  # the current answer first
    close: bool  # the runners-up of a plain search, and not answers that differ
    substance: Substance | None = None  # where they differ in what they come to


class Alternatives:
    """No search is run twice, and none at all if what is at hand will do."""

    def __init__(self, text: str, options: SearchOptions, found: Sequence[Answer] = ()) -> None:
        """`found` is what the search that gave `text` has shown, if that is known."""
        self.current = text
        self.seen = {text}
        self.listed: list[Alternative] = []  # what `/pick` counts in
        self.start_over(options, found)
        if len(found) > 1:  # they were shown with their ranks
            self._list([Alternative(answer.text, answer.score) for answer in found])

    def start_over(self, options: SearchOptions, found: Sequence[Answer] = ()) -> None:
        """The options or the prompt have changed, so a search would now find other answers."""
        self._options = options
        self.standard = found[0] if found else None
        self.poll: Result | None = None  # a vote on the turn, with an answer for each conclusion
        self._pool = list(found)  # from every search
        self._closest = list(found)  # from the latest plain search, best first
        self._closest_with: SearchOptions | None = None
        self._tried: list[tuple[SearchOptions, list[str]]] = []

    def list_differing(self, search: SearchAgain) -> Listing:
        """The current answer, then sound ones unlike it and each other; else the closest."""
        if not has_free_answers(self._options):
            return self.list_closest(search)

        def at_hand() -> list[Answer]:
            return differing.unlike(differing.sound(self._pool, self.standard), [self.current])

        for options in self._searches():
            if len(others := at_hand()) < 2:
                self._search_apart(options, [self.current], others, search)
        if not at_hand() and self._closest_with is None:
            self._search_closest(search)
        if not (others := at_hand()):
            return self.list_closest(search)
        return self._with_means(others)

    def list_dissent(self, dissent: Sequence[Answer]) -> Listing:
        """The current answer, then those that come to something else."""
        self._pool += dissent
        return self._with_means(dissent)

    def list_closest(self, search: SearchAgain) -> Listing:
        """The current answer, then the others that a plain search as wide finds."""
        if self._closest_with is None:
            self._search_closest(search)
        scores = {answer.text: answer.score for answer in reversed(self._closest)}
        texts = dict.fromkeys([self.current, *(answer.text for answer in self._closest)])
        return Listing(self._list([Alternative(text, scores.get(text)) for text in texts]), True)

    def next_unseen(self, search: SearchAgain) -> Alternative:
        """The likeliest answer unlike all that were shown; else the least like the current one."""
        seen = sorted(self.seen)

        def at_hand() -> list[Answer]:
            return differing.unlike(differing.whole(self._pool, self.standard), seen)

        if has_free_answers(self._options):
            for options in self._searches()[: len(seen)]:  # the first time, only the quick one
                if not at_hand():
                    self._search_apart(options, seen, [], search)
            if others := at_hand():
                return Alternative(others[0].text, others[0].score)
        while not (unseen := self._unseen()):
            self._search_closest(search)
        return unseen

    def choose(self, text: str) -> None:
        self.current = text
        self.seen.add(text)

    def _with_means(self, others: Sequence[Answer]) -> Listing:
        means = {answer.text: differing.mean_logprob(answer) for answer in self._pool}
        texts = [self.current, *(answer.text for answer in others)]
        return Listing(self._list([Alternative(text, means.get(text)) for text in texts]), False)

    def _list(self, alternatives: list[Alternative]) -> list[Alternative]:
        self.listed = alternatives[: max(differing.width(self._options), self._options.top)]
        self.seen.update(alternative.text for alternative in self.listed)
        return self.listed

    def _searches(self) -> list[SearchOptions]:
        quick = differing.quick_search(self._options, self.standard)
        return [quick, differing.thorough_search(self._options)]

    def _search_apart(
        self, options: SearchOptions, shown: list[str], found: list[Answer], search: SearchAgain
    ) -> None:
        if (options, shown) not in self._tried:
            self._pool += search(options, (*shown, *(answer.text for answer in found)))
            self._tried.append((options, shown))

    def _unseen(self) -> Alternative | None:
        found = [*self._closest, *differing.whole(self._pool, self.standard)]
        unseen = [Alternative(a.text, a.score) for a in found if a.text not in self.seen]
        if has_free_answers(self._options):  # otherwise the next best is what is wanted
            unseen.sort(key=lambda other: similarity(other.text, self.current))
        return unseen[0] if unseen else None

    def _search_closest(self, search: SearchAgain) -> None:
        """Finish an answer for each beam: at first as wide as the chat's search, then doubled."""
        tried = self._closest_with
        beams = 2 * tried.beams if tried else differing.width(self._options)
        if tried and beams > MAX_RETRY_BEAMS:
            raise UsageError("The search finds no other answer.")
        top, tries = max(beams, self._options.top), self._options.tries
        options = replace(self._options, beams=beams, top=top, tries=tries and max(tries, top))
        self._closest, self._closest_with = search(options, ()), options
        self._pool += self._closest


def has_free_answers(options: SearchOptions) -> bool:
    """Answers of one shape share most of their text, and candidates are independent already."""
    return not (options.constrained or options.judged)


def within_budget(options: SearchOptions, kv_budget: int | None) -> SearchOptions:
    """Runners-up may differ from their first token on, so each needs room for all of itself.

    The live beams and as many finished answers share half of the budget.
    """
    room = max(1, options.min_new_tokens, (kv_budget or 0) // (4 * options.beams))
    fits = kv_budget is None or options.choice or options.max_new_tokens <= room
    return options if fits else replace(options, max_new_tokens=room)
