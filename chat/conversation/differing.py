"""Answers that differ in substance: the searches that find them, and the tests that they pass."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer
from beamchat.chat.search.beams.repetition import loops
from beamchat.chat.search.selection import similarity, without_near_duplicates

MAX_SIMILARITY = 70  # chrF
MAX_LOSS = 0.3  # in log-probability a token, against the answer that they stand beside


def width(options: SearchOptions) -> int:
    """Beams for a search that is to give several answers. Greedy has none to spare."""
    return options.beams if options.beams > 1 else SearchOptions.beams


def quick_search(options: SearchOptions, beside: Answer | None) -> SearchOptions:
    """It gives up on answers much longer than the one at hand, which bounds the wait."""
    room = options.max_new_tokens
    if beside:
        room = min(room, max(len(beside.token_ids) * 7 // 4 + 8, options.min_new_tokens))
    return replace(thorough_search(options), diversity_penalty=2.0, max_new_tokens=room)


def thorough_search(options: SearchOptions) -> SearchOptions:
    """With a group for each beam, a step costs about what it did."""
    beams = width(options)
    apart = replace(options, beams=beams, groups=beams, top=beams, max_similarity=100)
    return replace(apart, diversity_on="runs", diversity_penalty=3.0)


def whole(found: Iterable[Answer], beside: Answer | None) -> list[Answer]:
    """Those that don't loop, and are not cut off unless `beside` is; best first."""
    ranked = sorted(
        (answer for answer in found if answer.text.strip() and not loops(answer.token_ids)),
        key=lambda answer: (_cut_off(answer), -mean_logprob(answer)),
    )
    return [answer for answer in ranked if _cut_off(answer) <= _cut_off(beside or ranked[0])]


def sound(found: Iterable[Answer], beside: Answer | None) -> list[Answer]:
    """The whole ones that are nearly as likely as `beside`, or else as the best of them."""
    ranked = whole(found, beside)
    return [a for a in ranked if mean_logprob(a) >= mean_logprob(beside or ranked[0]) - MAX_LOSS]


def unlike(ranked: Iterable[Answer], texts: Sequence[str]) -> list[Answer]:
    """Those that resemble neither any of `texts` nor a better one."""
    return list(without_near_duplicates(dict(enumerate(ranked)), MAX_SIMILARITY, texts).values())


def alike(one: str, other: str) -> bool:
    return similarity(one, other) > MAX_SIMILARITY


def mean_logprob(answer: Answer) -> float:
    return answer.logprob / max(len(answer.token_ids), 1)


def _cut_off(answer: Answer) -> bool:
    return answer.finish_reason == "length"
