"""Answers that differ in substance: the searches that find them, and the test that they pass."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer
from beamchat.chat.search.beams.repetition import loops
from beamchat.chat.search.selection import similarity

MAX_SIMILARITY = 70  # chrF
MAX_LOSS = 0.3  # in log-probability a token, against the answer that they stand beside
_MILD, _STRONG = 1.0, 3.0  # diversity penalties


def width(options: SearchOptions) -> int:
    """Beams for a search that is to give several answers. Greedy has none to spare."""
    return options.beams if options.beams > 1 else SearchOptions.beams


def searches(options: SearchOptions, answer: Answer | None) -> list[SearchOptions]:
    """What to try, in order. Each has a group for every beam, so a step costs what it did.

    The first gives up on an answer at about twice the length of the one at hand, which bounds
    the wait. The second has all the room, and leaves the trodden path wherever it can.
    """
    beams = width(options)
    apart = replace(
        options, beams=beams, groups=beams, top=beams, diversity_on="runs", max_similarity=100
    )
    room = options.max_new_tokens
    if answer:
        room = min(room, max(2 * len(answer.token_ids) + 8, options.min_new_tokens))
    return [
        replace(apart, diversity_penalty=_MILD, max_new_tokens=room),
        replace(apart, diversity_penalty=_STRONG),
    ]


def sound(found: Iterable[Answer], beside: Answer | None) -> list[Answer]:
    """Those that don't loop, and are as whole and nearly as likely as `beside`; best first."""
    ranked = sorted(
        (answer for answer in found if answer.text.strip() and not loops(answer.token_ids)),
        key=lambda answer: (_cut_off(answer), -mean_logprob(answer)),
    )
    if not ranked:
        return []
    standard = beside or ranked[0]  # nothing is known of an answer that was loaded or interrupted
    least = mean_logprob(standard) - MAX_LOSS
    return [a for a in ranked if mean_logprob(a) >= least and _cut_off(a) <= _cut_off(standard)]


def unlike(ranked: Iterable[Answer], texts: Sequence[str]) -> list[Answer]:
    """Those that resemble neither any of `texts` nor a better one."""
    kept: list[Answer] = []
    for answer in ranked:
        others = [*texts, *(better.text for better in kept)]
        if not any(alike(answer.text, other) for other in others):
            kept.append(answer)
    return kept


def alike(one: str, other: str) -> bool:
    return similarity(one, other) > MAX_SIMILARITY


def mean_logprob(answer: Answer) -> float:
    return answer.logprob / max(len(answer.token_ids), 1)


def _cut_off(answer: Answer) -> bool:
    return answer.finish_reason == "length"
