"""From judged candidates to answers: which wins, how many agree, and whether more could matter."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer, CandidateState
from beamchat.chat.search.candidates.conclusion import is_stated, key

SURE = 0.95  # that the leading conclusion is a likelier one than the second
_SHOWN = 2000  # characters of a failed candidate, and of the complaint about it


@dataclass(frozen=True)
class Ballot:
    """A candidate that has ended, as it was judged."""

    answer: Answer | None  # None if it fell short of its constraint, or was not waited for
    conclusion: str | None = None
    complaint: str | None = None  # why it can't be the answer

    @property
    def finished(self) -> bool:
        return self.answer is not None and self.answer.finish_reason == "stop"

    def state(self, checked: bool) -> CandidateState:
        if self.complaint is not None:
            return "failed"
        return "cut off" if not self.finished else "passed" if checked else "finished"


class Poll:
    def __init__(self, options: SearchOptions) -> None:
        self._options = options
        self.ballots: list[Ballot] = []

    def has_passes(self, least: float = -math.inf) -> bool:
        """Whether a check with no vote has all the answers that it needs, at this score or more."""
        passed = (a for a in self._eligible() if a.finish_reason == "stop" and a.score >= least)
        return not self._options.vote and sum(1 for _ in passed) >= self._options.top

    def is_certain(self, to_come: int) -> bool:
        """Whether the one conclusion that is wanted would win, whatever is still `to_come`."""
        if self._options.top > 1 or self._is_open_ended(to_come):
            return False
        first, second, *_ = *map(len, self._camps()), 0, 0
        is_enough = first / (len(self.ballots) + to_come) >= self._options.min_agreement
        return first > second + to_come and is_enough

    def is_decided(self, to_come: int) -> bool:
        """Whether a vote can do without the candidates `to_come`."""
        sizes = [len(camp) for camp in self._camps()]
        first, second, *_ = *sizes, 0, 0
        if not first:
            return self._is_open_ended()
        is_clear = first > second + to_come or _confidence(first, second) >= SURE
        return is_clear and len(sizes) >= self._options.top

    def answers(self) -> list[Answer]:
        """The best of each conclusion, the commonest first; else the best that may be given."""
        options = self._options
        if not (eligible := self._eligible()):
            return []
        shared = [
            replace(camp[0], agreement=len(camp) / len(self.ballots)) for camp in self._camps()
        ]
        ranked = (shared or eligible)[: options.top]
        enough = [answer for answer in ranked if (answer.agreement or 0) >= options.min_agreement]
        return enough or [replace(ranked[0], text="")]

    def votes(self) -> list[str | None]:
        """Each candidate's conclusion, as its camp spells it, in the order of `answers`."""
        votes = [camp[0].conclusion for camp in self._camps() for _ in camp]
        return votes + [None] * (len(self.ballots) - len(votes))

    def notices(self) -> list[str]:
        options, votes = self._options, self.votes()
        if not options.vote or not self._eligible():
            return []
        if votes[0] is None:
            outcome = "the answer is empty" if options.min_agreement else "this is the best answer"
            return [f"{self._why_no_vote()}, so there is no vote: {outcome}."]
        if (agreeing := votes.count(votes[0])) / len(votes) >= options.min_agreement:
            return []
        return [
            f"The answer is empty: the most candidates to agree are {agreeing} of {len(votes)}, "
            f"below --min-agreement {options.min_agreement:g}."
        ]

    def _eligible(self) -> list[Answer]:
        """Those that may be the answer, each text once, best first."""
        answers = [b.answer for b in self.ballots if b.answer and b.complaint is None]
        by_text: dict[str, Answer] = {}
        for answer in sorted(answers, key=_merit, reverse=True):
            by_text.setdefault(answer.text, answer)
        return list(by_text.values())

    def _camps(self) -> list[list[Answer]]:
        """The candidates that share each conclusion, best first. A tie goes to the best score."""
        camps: defaultdict[Hashable, list[Answer]] = defaultdict(list)
        for ballot in [] if self._is_open_ended() else self.ballots:
            if ballot.answer and ballot.conclusion is not None:
                answer = replace(ballot.answer, conclusion=ballot.conclusion)
                camps[key(ballot.conclusion, self._options)].append(answer)
        ranked = [sorted(camp, key=_merit, reverse=True) for camp in camps.values()]
        return sorted(ranked, key=lambda camp: (len(camp), camp[0].score), reverse=True)

    def _is_open_ended(self, to_come: int = 0) -> bool:
        """Asked to sum a poem up, a model now and then finds a word for it."""
        finished = [ballot for ballot in self.ballots if ballot.finished]
        stated = sum(ballot.conclusion is not None for ballot in finished)
        return is_stated(self._options) and 2 * stated < len(finished) + to_come

    def _why_no_vote(self) -> str:
        if self._eligible()[0].finish_reason == "length":
            return "No candidate finished"
        if self._options.check is not None:
            return "The check gave no conclusion to compare"
        return "The request seems open-ended, with no short conclusion"

    def failure(self) -> str:
        checked = [(b.answer, b.complaint or "") for b in self.ballots if b.answer]
        if not checked:
            return self.ballots[0].complaint or ""
        best, complaint = max(checked, key=lambda pair: _merit(pair[0]))
        cut_off = ", which --max-new-tokens (-n) cut off," * (best.finish_reason == "length")
        return (
            f"No candidate passed the check, of {len(self.ballots)}. More --tries may find one. "
            f"The best{cut_off} was:\n{_shortened(best.text)}\n\n{_shortened(complaint)}"
        )


def _merit(answer: Answer) -> tuple[bool, float]:
    return answer.finish_reason == "stop", answer.score


def _confidence(first: int, second: int) -> float:
    """P(p > 1/2) for p ~ Beta(first + 1, second + 1): the rule of Aggarwal et al. (2023)."""
    draws = first + second + 1
    return sum(math.comb(draws, wins) for wins in range(first + 1)) / (1 << draws)


def _shortened(text: str) -> str:
    half = _SHOWN // 2
    return text if len(text) <= _SHOWN else f"{text[:half]}\n…\n{text[-half:]}"
