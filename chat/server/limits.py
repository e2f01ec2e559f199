"""How much one request may ask for, so that it leaves room for the others."""

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from beamchat.chat.engine.job import Job
from beamchat.chat.engine.prefix import SearchTooLarge
from beamchat.chat.errors import UsageError
from beamchat.chat.openai.errors import ApiError
from beamchat.chat.options.declarations import SEARCH_OPTIONS, SearchOptions
from beamchat.chat.server.settings import ServeSettings

MAX_CONTAINERS = 100_000  # lists and objects in a body
MAX_PROMPTS = 128
MAX_CHOICES = 1_000
MAX_CHOICE_CHARS = 500  # a choice's tokens can all be in one pass, each with a row of logits
MAX_SCHEMA_CHARS = 100_000  # the time to compile one can grow with the square of its size
MAX_LOGPROBS = 500_000  # in a reply, alternatives included
MAX_UNSETTLED = 8  # times --limit-tokens, in all of a search's beams: each has its keys and values
MAX_UNASKED_BYTES = 4 << 30  # of cache set aside for an answer whose length the server chose
BODY_SECONDS = 30.0  # for a body to arrive


def fit_search(
    options: SearchOptions, named: Collection[str], settings: ServeSettings
) -> SearchOptions:
    """An option above its limit is refused if it was `named`, and is otherwise lowered."""
    fitted: dict[str, Any] = {}
    for names, limit, its_flag in (
        (("top", "groups", "beams", "tries"), settings.limit_beams, "--limit-beams"),
        (("min_new_tokens", "max_new_tokens"), settings.limit_tokens, "--limit-tokens"),
    ):
        for name in (name for name in names if getattr(options, name)):
            if name in named and getattr(options, name) > limit:
                flag = SEARCH_OPTIONS[name].flag
                raise UsageError(f"{flag} is above the server's {its_flag}, which is {limit:,}.")
            fitted[name] = min(getattr(options, name), limit)
    fitted["beams"] -= fitted["beams"] % fitted["groups"]
    return dataclasses.replace(options, **fitted)


def check_prompts(prompts: Sequence[object]) -> None:
    if len(prompts) > MAX_PROMPTS:
        raise ApiError(400, _too_many(len(prompts), MAX_PROMPTS, "prompts"), param="prompt")


def check_constraint(own: Mapping[str, Any], options: SearchOptions) -> None:
    """Only a request's `own`: the server's default may be of any size."""
    if own.get("json_schema"):
        size = len(json.dumps(options.json_schema, ensure_ascii=False))
        _check(size, MAX_SCHEMA_CHARS, "characters of --json-schema")
    if own.get("choice"):
        _check(len(options.choice), MAX_CHOICES, "texts in --choice")
        _check(max(map(len, options.choice)), MAX_CHOICE_CHARS, "characters in a --choice")


def check_jobs(jobs: Sequence[Job], settings: ServeSettings) -> None:
    """What shows only once the prompts are tokenised, and the options fitted to the context."""
    logprobs = 0
    for job in jobs:
        options = job.task.options
        factors = "--max-new-tokens or --max-lag, times --beams"
        if options.calibrate:
            factors = "the longest --choice, times those scored at once"
        what = f"tokens in which the candidates can differ ({factors})"
        unsettled = job.spec.live_rows * job.spec.tail
        _check(unsettled, MAX_UNSETTLED * settings.limit_tokens, what, SearchTooLarge)
        if options.logprobs is not None:
            echoed = len(job.task.prompt_ids) if job.request.score_from else 0
            logprobs += options.top * (echoed + options.max_new_tokens) * (1 + options.logprobs)
    _check(logprobs, MAX_LOGPROBS, "log-probabilities for --logprobs", SearchTooLarge)


def _check(count: int, limit: int, what: str, error: type[UsageError] = UsageError) -> None:
    if count > limit:
        raise error(_too_many(count, limit, what))


def _too_many(count: int, limit: int, what: str) -> str:
    return f"That is {count:,} {what}; the server's limit is {limit:,}."
