"""Options that a search could not honour: too large, or at odds with each other."""

import json
from typing import TYPE_CHECKING

from beamchat.chat.errors import UsageError

if TYPE_CHECKING:
    from beamchat.chat.options.declarations import SearchOptions

# For each option: the most texts, and the most bytes in one of them.
_LIMITS = {
    "--stop": (64, 1_000),
    "--require": (64, 1_000),
    "--choice": (100_000, 10_000),
    "--regex": (1, 100_000),
    "--json-schema": (1, 1_000_000),
}

_SHAPES = ("--choice", "--regex", "--json-schema", "--quote")
_CONFLICTS = (
    *((flag, _SHAPES[i + 1 :], "each dictates the whole answer") for i, flag in enumerate(_SHAPES)),
    ("--stop", _SHAPES, "it would cut the answer out of shape"),
    ("--min-new-tokens", ("--choice",), "it would rule out the short choices"),
    ("--require", ("--choice",), "list only the choices that contain the phrase"),
    ("--groups", ("--choice",), "--top already gives different choices"),
    ("--temperature", ("--require",), "placing a phrase is not a random draw"),
    ("--temperature", ("--length-penalty", "score_fn"), "samples are ranked by their draw"),
    ("--calibrate", ("--temperature", "penalty_fn"), "it scores each choice exactly"),
)


def check_options(options: "SearchOptions") -> None:
    beams = options.beams
    if options.top > beams and not options.calibrate:
        raise UsageError(f"--top {options.top} needs at least as many --beams, not {beams}.")
    if beams % options.groups:
        raise UsageError(f"--beams {beams} must be a multiple of --groups {options.groups}.")
    if options.min_new_tokens > options.max_new_tokens:
        raise UsageError("--min-new-tokens can't be above --max-new-tokens.")
    if options.calibrate and not options.choice:
        raise UsageError("--calibrate needs choices: give --choice or --choices-file.")
    texts = _texts(options)
    for flag, values in texts.items():
        _check_size(flag, values)
    given = {flag: bool(values) for flag, values in texts.items()} | {
        "--quote": options.quote,
        "--calibrate": options.calibrate,
        "--min-new-tokens": options.min_new_tokens > 0,
        "--groups": options.groups > 1,
        "--temperature": options.temperature > 0,
        "--length-penalty": options.length_penalty != type(options).length_penalty,
        "score_fn": options.score_fn is not None,
        "penalty_fn": options.penalty_fn is not None,
    }
    for flag, others, reason in _CONFLICTS:
        for other in others:
            if given[flag] and given[other]:
                raise UsageError(f"{flag} can't be combined with {other}: {reason}.")
    for phrase in options.require:
        if any(stop in phrase for stop in options.stop):
            raise UsageError(f"--require {phrase!r:.80} contains a --stop text, which is cut off.")


def _texts(options: "SearchOptions") -> dict[str, tuple[str, ...]]:
    schema = options.json_schema
    return {
        "--stop": options.stop,
        "--require": options.require,
        "--choice": options.choice,
        "--regex": () if options.regex is None else (options.regex,),
        "--json-schema": () if schema is None else (json.dumps(schema, ensure_ascii=False),),
    }


def _check_size(flag: str, texts: tuple[str, ...]) -> None:
    most, longest = _LIMITS[flag]
    if len(texts) > most:
        raise UsageError(f"{flag} takes at most {most:,} texts, not {len(texts):,}.")
    try:
        if any(len(text.encode()) > longest for text in texts):
            raise UsageError(f"{flag} is too long: the limit is {longest:,} bytes.")
    except UnicodeEncodeError:
        raise UsageError(f"{flag} holds bytes that are not UTF-8 text.") from None
