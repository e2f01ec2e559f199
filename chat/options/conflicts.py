"""Options that a search could not honour: too large, or at odds with each other."""

import json
from collections.abc import Mapping
from typing import Any

from beamchat.chat.errors import UsageError

# For each option: the most texts, and the most bytes in one of them.
_LIMITS = {
    "--stop": (64, 1_000),
    "--require": (64, 1_000),
    "--choice": (100_000, 10_000),
    "--regex": (1, 100_000),
    "--json-schema": (1, 1_000_000),
}

_SHAPES = ("--choice", "--regex", "--json-schema", "--quote")
_JUDGES = ("--vote", "--check")
_SHIFTS = ("--frequency-penalty", "--presence-penalty", "--logit-bias")
_CONFLICTS = (
    *((flag, _SHAPES[i + 1 :], "each dictates the whole answer") for i, flag in enumerate(_SHAPES)),
    ("--stop", _SHAPES, "it would cut the answer out of shape"),
    ("--min-new-tokens", ("--choice",), "it would rule out the short choices"),
    ("--require", ("--choice",), "list only the choices that contain the phrase"),
    ("--groups", ("--choice",), "--top already gives different choices"),
    ("--temperature", ("--require",), "placing a phrase is not a random draw"),
    ("--temperature", ("--length-penalty", "score_fn"), "samples are ranked by their draw"),
    ("--calibrate", ("--temperature", "penalty_fn", *_SHIFTS), "it scores each choice exactly"),
    ("--code", _SHAPES, "each dictates the whole answer"),
    ("--require", _JUDGES, "placing a phrase takes several beams, and a candidate has one"),
    ("--groups", _JUDGES, "their candidates are independent already"),
    ("--calibrate", _JUDGES, "it scores each choice exactly, and makes no candidates"),
    ("--min-quote-probability", _JUDGES, "--min-agreement says when to give no answer"),
)


def check_conflicts(given: Mapping[str, Any]) -> None:
    """`given` has the options that are not at their defaults, by flag."""
    for flag, value in given.items():
        if flag in _LIMITS:
            value = json.dumps(value, ensure_ascii=False) if flag == "--json-schema" else value
            _check_size(flag, (value,) if isinstance(value, str) else value)
    for flag, others, reason in _CONFLICTS:
        for other in others:
            if flag in given and other in given:
                raise UsageError(f"{flag} can't be combined with {other}: {reason}.")
    for phrase in given.get("--require", ()):
        if any(stop in phrase for stop in given.get("--stop", ())):
            raise UsageError(f"--require {phrase!r:.80} contains a --stop text, which is cut off.")


def _check_size(flag: str, texts: tuple[str, ...]) -> None:
    most, longest = _LIMITS[flag]
    if len(texts) > most:
        raise UsageError(f"{flag} takes at most {most:,} texts, not {len(texts):,}.")
    try:
        if any(len(text.encode()) > longest for text in texts):
            raise UsageError(f"{flag} is too long: the limit is {longest:,} bytes.")
    except UnicodeEncodeError:
        raise UsageError(f"{flag} holds bytes that are not UTF-8 text.") from None
