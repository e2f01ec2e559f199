"""Minimum Bayes risk: prefer the answer that agrees most with the others."""

import dataclasses
from statistics import fmean

from fastchrf import pairwise_chrf

from beamchat.chat.results import Answer


def by_consensus(answers: list[Answer]) -> dict[int, Answer]:
    """The answers by their place in the list, scored and sorted by mean chrF with the others."""
    if len(answers) < 2:
        return dict(enumerate(answers))
    texts = [answer.text for answer in answers]
    [chrf] = pairwise_chrf([texts], [texts])
    agreement = [fmean(row[:place] + row[place + 1 :]) for place, row in enumerate(chrf)]
    order = sorted(range(len(answers)), key=lambda place: -agreement[place])
    return {place: dataclasses.replace(answers[place], score=agreement[place]) for place in order}
