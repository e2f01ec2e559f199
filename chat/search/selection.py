"""From the finished answers to those that are returned."""

import dataclasses
import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
from fastchrf import pairwise_chrf

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer
from beamchat.chat.search.scores import log_sum_exp

IMPROBABLE = 1e-3  # choices with less than this together are not what the model would say


def select(finished: list[Answer], options: SearchOptions) -> dict[int, Answer]:
    """The answers to return, best first, by their place in `finished`, which is sorted by score."""
    ranked = dict(enumerate(finished))
    if ranked and options.min_quote_probability:
        ranked = _likely_enough(ranked, options.min_quote_probability)
    if options.max_similarity < 100 and options.top > 1:
        ranked = without_near_duplicates(ranked, options.max_similarity)
    first_with_text: dict[str, int] = {}
    for place, answer in islice(ranked.items(), options.top):
        first_with_text.setdefault(answer.text, place)
    return {place: ranked[place] for place in first_with_text.values()}


def with_probabilities(choices: list[Answer], logprobs: list[float]) -> list[Answer]:
    """Give each choice its share of what they all have together."""
    whole = log_sum_exp(np.array(logprobs))
    return [
        dataclasses.replace(choice, probability=math.exp(logprob - whole))
        for choice, logprob in zip(choices, logprobs, strict=True)
    ]


def improbability_notices(logprobs: list[float]) -> list[str]:
    """A warning if the model would hardly ever give one of these choices of its own accord."""
    together = math.exp(log_sum_exp(np.array(logprobs)))
    if together >= IMPROBABLE:
        return []
    return [
        f"The choices are improbable answers to this prompt ({together:.0e} together), so their "
        "ranking may mean little. If they are few, list them in the prompt and ask for one alone."
    ]


def no_quote_notices(answers: list[Answer], options: SearchOptions) -> list[str]:
    if not (options.min_quote_probability and answers) or answers[0].text:
        return []
    return [
        "The text may have no answer: the best quote has a probability of "
        f"{math.exp(answers[0].logprob):.2g}, below {options.min_quote_probability:g}."
    ]


def _likely_enough(ranked: dict[int, Answer], least: float) -> dict[int, Answer]:
    """If none is, the likeliest stays without its text, to tell how near it came."""
    likely = {place: each for place, each in ranked.items() if math.exp(each.logprob) >= least}
    nearest = max(ranked, key=lambda place: ranked[place].logprob)
    return likely or {nearest: dataclasses.replace(ranked[nearest], text="")}


def without_near_duplicates(
    ranked: dict[int, Answer], limit: float, texts: Sequence[str] = ()
) -> dict[int, Answer]:
    """Those that resemble neither a better one nor any of `texts`."""
    kept: dict[int, Answer] = {}
    for place, answer in ranked.items():
        others = [*texts, *(better.text for better in kept.values())]
        if all(similarity(answer.text, other) <= limit for other in others):
            kept[place] = answer
    return kept


def similarity(one: str, other: str) -> float:
    """chrF depends on which text is the reference: take the larger."""
    if one == other:  # chrF is 0 for empty texts
        return 100.0
    forward, backward = pairwise_chrf([[one], [other]], [[other], [one]])
    return max(forward[0][0], backward[0][0])
