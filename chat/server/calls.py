"""From a request's body to jobs for the scheduler, and the reply that their results will fill."""

import difflib
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.job import Job
from beamchat.chat.engine.prefix import SearchTooLarge
from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.errors import BeamchatError, UsageError
from beamchat.chat.openai.errors import ApiError, bad_field, refusal, take_field, with_fields
from beamchat.chat.openai.replies import JsonObject, Reply, TextReply
from beamchat.chat.openai.requests import (
    OptionField,
    field_for,
    read_options,
    switched_off,
    take_messages,
    take_tools,
    without_nulls,
)
from beamchat.chat.openai.response_input import as_chat
from beamchat.chat.openai.response_output import ResponseReply
from beamchat.chat.options.declarations import (
    CHECKING,
    FOR_CHATS,
    SEARCH_OPTIONS,
    SearchOptions,
    merge,
)
from beamchat.chat.options.overrides import overridden
from beamchat.chat.prompt.sources import NO_TEMPLATE
from beamchat.chat.server import limits
from beamchat.chat.server.models import Served
from beamchat.chat.server.settings import ServeSettings
from beamchat.models.tokenizer.tokenizer import well_formed

_ORDINARY_LENGTH = SearchOptions.max_new_tokens
# The share of an answer's tokens that its reasoning may take.
_EFFORTS = {"minimal": 0.05, "low": 0.2, "medium": 0.5, "high": 0.8, "xhigh": 0.9, "max": 0.9}
_WHY_UNHEEDED = {
    "stop": 'can\'t be combined with "response_format": it could cut the JSON short',
    "top_logprobs": 'needs "logprobs": true',
    "reasoning_effort": f"is for chats, and must be one of none, {', '.join(_EFFORTS)}",
    "chat_template_kwargs": 'can only hold "enable_thinking", as true or false',
    "best_of": 'is not supported. "beams" sets how many candidates are weighed',
    **dict.fromkeys(CHECKING, "is not supported: the server runs no commands"),
}

Work = tuple[list[Job], Reply | ResponseReply]  # a job for each prompt, and the reply to fill
BodyReading = Callable[["Call", JsonObject], Work]


class Call:
    """One request to the server. Reading it can take a while, and may be done on any thread."""

    def __init__(self, served: Served, search: Mapping[str, Any], settings: ServeSettings) -> None:
        self._served, self._settings = served, settings
        self._defaults = merge({"max_new_tokens": settings.limit_tokens}, search)
        self.stream = self.include_usage = False
        self._too_long = False  # whether the request asks for more than the limit
        self._may_shorten = "max_new_tokens" not in search  # whether no one has named the length
        self._effort: float | None = None
        self.notices: list[str] = []

    @property
    def engine(self) -> Engine:
        assert self._served.engine
        return self._served.engine

    def check_defaults(self) -> None:
        """What fails a blank request is the fault of the flags, and is told in their terms."""
        if self.engine.prompter.name == NO_TEMPLATE:  # a base model has only completions
            self.completion({"prompt": BLANK})
        else:
            self.chat({"messages": [{"role": "user", "content": BLANK}]})

    def read(self, reading: BodyReading, given: JsonObject) -> Work:
        try:
            body = dict(given)
            for name in ("model", "store"):  # the one has been chosen, and nothing is kept
                body.pop(name, None)
            self.stream = take_field(body, "stream", False)
            stream_options = without_nulls(take_field(body, "stream_options", {}))
            self.include_usage = take_field(stream_options, "include_usage", False)
            jobs, reply = reading(self, body)
        except BeamchatError as error:
            raise refusal(error, given) from None
        except RecursionError:
            raise ApiError(400, "The body is nested too deeply.") from None
        self.notices = [with_fields(text, given) for text in self.notices]
        return jobs, reply

    def chat(self, body: JsonObject) -> tuple[list[Job], Reply]:
        messages, media = take_messages(body)
        continuing = take_field(body, "continue_answer", False)
        if media:
            problem = f'A message has "{media[0]}"; only text is supported.'
            raise ApiError(400, problem, param="messages")
        insists = "think" in body or "chat_template_kwargs" in body
        self._take_hints(body)
        tools, options = take_tools(body), self._options(body)
        if tools and not (tools.required or self.engine.prompter.takes_tools):
            tools = None  # some clients send them with every message
            self.notices.append("The model can't call tools here, so it answers without them.")
        request = Request(
            messages, options, tools=tools, continue_answer=continuing, allow_unfinished=True
        )
        try:
            jobs = self._jobs([request])
        except UsageError:
            if insists or not self._effort:
                raise
            self._effort = None
            jobs = self._jobs([replace(request, options=replace(options, think=None))])
            self.notices.append("The prompt leaves no place to reason, whatever the effort.")
        return jobs, Reply(id=secrets.token_hex(12), model=self._served.id)

    def response(self, body: JsonObject) -> tuple[list[Job], ResponseReply]:
        jobs, chat = self.chat(as_chat(body))
        self.include_usage = True
        return jobs, ResponseReply(chat.id, chat.model, body, self.engine.prompter.tokenizer)

    def completion(self, body: JsonObject) -> tuple[list[Job], Reply]:
        prompts, echo = _prompts(body.pop("prompt", None)), take_field(body, "echo", False)
        if prompt_only := type(body.get("max_tokens")) is int and not body["max_tokens"]:
            del body["max_tokens"]
        if take_tools(body):
            raise bad_field("tools", "are for chats: raw text is continued as it is")
        # The server's own are for chats.
        options = self._options(body, without=FOR_CHATS)
        tokenizer = self.engine.prompter.tokenizer
        request = Request(
            "",
            options,
            allow_unfinished=True,
            score_from=1 if echo and options.logprobs is not None else None,
            prompt_only=prompt_only,
        )
        jobs = self._jobs([replace(request, prompt=prompt) for prompt in prompts])
        texts = (well_formed(p) if isinstance(p, str) else tokenizer.decode(p) for p in prompts)
        first_ids = (job.task.prompt_ids[0] for job in jobs)
        return jobs, TextReply(
            id=secrets.token_hex(12),
            model=self._served.id,
            n=1 if prompt_only else options.top,
            tokenizer=tokenizer,
            echoes=list(zip(texts, first_ids, strict=True)) if echo else (),
        )

    def _take_hints(self, body: JsonObject) -> None:
        """Clients send these whatever the model, so one that it can't take is no error."""
        if body.get("verbosity") in ("low", "high"):
            del body["verbosity"]
            self.notices.append('"verbosity" has no effect: the model has no such setting.')
        if (effort := body.get("reasoning_effort")) in tuple(_EFFORTS):
            del body["reasoning_effort"]
            if not self.engine.prompter.reasons:
                self.notices.append("The model does not reason, whatever the effort.")
            else:  # the more exact fields win
                if "chat_template_kwargs" not in body:
                    body.setdefault("think", True)
                self._effort = None if "think_budget" in body else _EFFORTS[effort]

    def _options(self, body: JsonObject, without: tuple[str, ...] = ()) -> SearchOptions:
        fields, unheeded = read_options(body)
        if unheeded:
            raise _unsupported(unheeded[0][:60])
        own, off = _agreed(fields), (*without, *switched_off(body))
        if (asked := own.get("max_new_tokens")) is not None:
            limit = self._settings.limit_tokens
            if asked == -1 or SEARCH_OPTIONS["max_new_tokens"].parse(asked) > limit:
                own["max_new_tokens"], self._too_long = limit, True
            self._may_shorten = self._too_long
        defaults = {name: value for name, value in self._defaults.items() if name not in off}
        options = overridden(defaults, own, widen=True)
        limits.check_constraint(own, options)
        options = limits.fit_search(options, merge(defaults, own), self._settings)
        if options.temperature and "seed" not in own | self._defaults:  # asking again draws anew
            options = replace(options, seed=secrets.randbits(63))
        return options

    def _jobs(self, requests: list[Request]) -> list[Job]:
        """A length that the server chose is halved until the search is within the other limits."""
        options = requests[0].options
        prepare = partial(self.engine.scheduler.prepare, report_steps=self.stream)
        longest, least = options.max_new_tokens, max(options.min_new_tokens, _ORDINARY_LENGTH)
        left = longest  # of the context
        while True:
            may_shorten, most = self._may_shorten and longest > least, min(longest, left)
            budget = round(self._effort * most) if self._effort else options.think_budget
            fitted = replace(options, max_new_tokens=longest, think_budget=budget)
            try:
                jobs = [prepare(replace(request, options=fitted)) for request in requests]
                if self._effort and (left := jobs[0].task.options.max_new_tokens) < most:
                    continue
                limits.check_jobs(jobs, self._settings)
                room = max(job.spec.room for job in jobs) * self.engine.caches.token_bytes
                if not may_shorten or room <= limits.MAX_UNASKED_BYTES:
                    break
            except SearchTooLarge:
                if not may_shorten:
                    raise
            longest = max(longest // 2, least)
        if self._too_long:
            self.notices.append(f"--max-new-tokens is lowered to the server's limit, {longest:,}.")
        return jobs


def _prompts(given: object) -> list[str | tuple[int, ...]]:
    def is_ids(value: object) -> bool:
        return isinstance(value, list) and all(type(item) is int for item in value)

    prompts: list[Any] = given if isinstance(given, list) and not is_ids(given) else [given]
    limits.check_prompts(prompts)
    if not all(isinstance(prompt, str) or is_ids(prompt) for prompt in prompts):
        raise bad_field("prompt", "must be text, a list of token ids, or a list of either")
    return [prompt if isinstance(prompt, str) else tuple(prompt) for prompt in prompts]


def _agreed(fields: list[OptionField]) -> dict[str, Any]:
    """The options' values. Two fields for one option must have the same."""
    first: dict[str, OptionField] = {}
    for field in fields:
        other = first.setdefault(field.option, field)
        if other is not field and other.value != field.value:
            message = f'"{other.name}" and "{field.name}" set one option, and differ. Keep one.'
            raise ApiError(400, message, param=field.name)
    return {option: field.value for option, field in first.items()}


def _unsupported(name: str) -> ApiError:
    near = difflib.get_close_matches(name, map(field_for, SEARCH_OPTIONS), 1, cutoff=0.8)
    message = f'"{name}" {_WHY_UNHEEDED.get(name, "is not supported")}.'
    if near and name not in _WHY_UNHEEDED:
        message += f' Did you mean "{near[0]}"?'
    return ApiError(400, message, param=name, code="unsupported_parameter")
