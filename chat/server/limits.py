"""How much one request may ask for, so that it leaves room for the others."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from beamchat.chat.engine.job import Job
from beamchat.chat.errors import UsageError
from beamchat.chat.openai.errors import ApiError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.server.settings import ServeSettings

MAX_PROMPTS = 128
MAX_CHOICES = 1_000
MAX_CHOICE_CHARS = 500  # a choice's tokens can all be in one pass, each with a row of logits
MAX_SCHEMA_CHARS = 100_000  # the time to compile one can grow with the square of its size
MAX_LOGPROBS = 500_000  # in a reply, alternatives included
MAX_UNSETTLED = 8  # times --limit-tokens, in all of a search's beams: each has its keys and values
BODY_SECONDS = 30.0  # for a body to arrive


def check_search(options: SearchOptions, settings: ServeSettings) -> None:
    for flag, asked, limit, its_flag in (
        ("--top", options.top, settings.limit_beams, "--limit-beams"),
        ("--beams", options.beams, settings.limit_beams, "--limit-beams"),
        ("--max-new-tokens", options.max_new_tokens, settings.limit_tokens, "--limit-tokens"),
    ):
        if asked > limit:
            raise UsageError(f"{flag} is above the server's {its_flag}, which is {limit:,}.")


def check_prompts(prompts: Sequence[object]) -> None:
    _check(len(prompts), MAX_PROMPTS, "prompts", "prompt")


def check_constraint(own: Mapping[str, Any], options: SearchOptions) -> None:
    """Only a request's `own`: the server's default may be of any size."""
    if own.get("json_schema"):
        size = len(json.dumps(options.json_schema, ensure_ascii=False))
        _check(size, MAX_SCHEMA_CHARS, "characters of schema", "response_format")
    if own.get("choice"):
        _check(len(options.choice), MAX_CHOICES, "choices", "choice")
        _check(max(map(len, options.choice)), MAX_CHOICE_CHARS, "characters in a choice", "choice")


def check_jobs(jobs: Sequence[Job], settings: ServeSettings) -> None:
    """What shows only once the prompts are tokenised, and the options fitted to the context."""
    logprobs = 0
    for job in jobs:
        if search := job.unused_search:
            what = 'tokens in which the beams can differ ("beams" times "max_lag" or "max_tokens")'
            limit = MAX_UNSETTLED * settings.limit_tokens
            _check(search.max_live_rows * search.max_tail, limit, what, "max_tokens")
        if (options := job.task.options).logprobs is not None:
            echoed = len(job.task.prompt_ids) if job.request.score_from else 0
            logprobs += options.top * (echoed + options.max_new_tokens) * (1 + options.logprobs)
    _check(logprobs, MAX_LOGPROBS, "log-probabilities", "logprobs")


def _check(count: int, limit: int, what: str, param: str) -> None:
    if count > limit:
        raise ApiError(400, f"That is {count:,} {what}; the limit is {limit:,}.", param=param)
