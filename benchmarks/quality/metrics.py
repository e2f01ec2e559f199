"""Scores of single answers, and the statistics that compare two settings."""

import json
import math
import re
import statistics
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import jsonschema
from sacrebleu import sentence_chrf

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_APOLOGY = re.compile(
    r"\b(sorry|apologi[sz]e|apologies)\b|\bas an? [\w -]{0,30}\b(AI|model)\b", re.I
)


def word_f1(answer: str, references: Sequence[str]) -> float:
    """SQuAD's F1, from 0 to 1, with the nearest reference."""

    def words(text: str) -> Counter[str]:
        plain = text.lower().translate(_NO_PUNCTUATION)
        return Counter(re.sub(r"\b(a|an|the)\b", " ", plain).split())

    given = words(answer)
    return max(
        2 * (given & wanted).total() / max(1, given.total() + wanted.total())
        for wanted in map(words, references)
    )


def chrf(answer: str, references: Sequence[str]) -> float:
    """From 0 to 100, with the nearest reference."""
    return sentence_chrf(answer, references).score


def closest_pair(texts: Sequence[str]) -> float:
    """The highest chrF between any two of `texts`, either way round."""
    return max((chrf(one, [other]) for one, other in permutations(texts, 2)), default=0.0)


def apologises(text: str) -> bool:
    """Or excuses itself for being a program."""
    return bool(_APOLOGY.search(text))


def last_number(text: str) -> float | None:
    numbers = re.findall(r"(?:(?<!\w)-)?\d+(?:,\d{3})*(?:\.\d+)?", text)
    return float(numbers[-1].replace(",", "")) if numbers else None


def repeated_share(tokens: Sequence[int], size: int = 8) -> float:
    """The share of n-grams that repeat an earlier one."""
    ngrams = [tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)]
    return 1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0


def valid_json(text: str, schema: Mapping[str, Any]) -> Any | None:
    """The value in `text`, if it is JSON that fits the schema."""
    try:
        value = json.loads(text)
        jsonschema.validate(value, schema)
    except (ValueError, jsonschema.ValidationError):
        return None
    return value


def field_accuracy(found: Mapping[str, Any] | None, wanted: Mapping[str, str | None]) -> float:
    """The share of fields that are right but for case. An absent one must be absent or null."""

    def plain(value: str | None) -> str | None:
        return value and value.strip().casefold()

    if found is None:
        return 0.0
    return statistics.fmean(plain(found.get(name)) == plain(wanted[name]) for name in wanted)


def top_share(labels: Sequence[str]) -> float:
    """The share of the commonest label."""
    return max(Counter(labels).values()) / len(labels)


def paired_difference(scores: Sequence[float], baseline: Sequence[float]) -> tuple[float, float]:
    """The mean of the row-by-row differences, and its standard error."""
    gains = [score - base for score, base in zip(scores, baseline, strict=True)]
    spread = statistics.stdev(gains) if len(gains) > 1 else math.nan
    return statistics.fmean(gains), spread / math.sqrt(len(gains))
