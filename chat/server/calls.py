"""From a request's body to jobs for the scheduler, and the reply that their results will fill."""

import dataclasses
import difflib
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.job import Job
from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.errors import BeamchatError
from beamchat.chat.openai.errors import ApiError, refusal
from beamchat.chat.openai.replies import ChatReply, JsonObject, Reply, TextReply
from beamchat.chat.openai.requests import (
    OptionField,
    field_for,
    read_options,
    switched_off,
    take_messages,
    without_nulls,
)
from beamchat.chat.options.declarations import (
    CHECKING,
    FOR_CHATS,
    SEARCH_OPTIONS,
    SearchOptions,
    merge,
)
from beamchat.chat.options.overrides import overridable, overridden
from beamchat.chat.prompt.sources import NO_TEMPLATE
from beamchat.chat.server import limits
from beamchat.chat.server.settings import ServeSettings
from beamchat.models.tokenizer.tokenizer import well_formed

_WHY_UNHEEDED = {
    "stop": 'can\'t be combined with "response_format": it could cut the JSON short',
    "top_logprobs": 'needs "logprobs": true',
    "reasoning_effort": 'can only be "none". To reason, use "think" and "think_budget"',
    "chat_template_kwargs": 'can only hold "enable_thinking", as true or false',
    "best_of": 'is not supported. "beams" sets how many candidates are weighed',
    **dict.fromkeys(CHECKING, "is not supported: the server runs no commands"),
}


@dataclass(frozen=True)
class Call:
    jobs: list[Job]  # one for each prompt
    reply: Reply
    stream: bool
    include_usage: bool


BodyReading = Callable[["CallReader", JsonObject, bool], tuple[list[Job], Reply]]


class CallReader:
    """Reading can take a while, and may be done on any thread."""

    def __init__(self, engine: Engine, search: Mapping[str, Any], settings: ServeSettings) -> None:
        self._engine, self._defaults, self._settings = engine, overridable(search), settings

    def check_defaults(self) -> None:
        """What fails a blank request is the fault of the flags, and is told in their terms."""
        if self._engine.prompter.name == NO_TEMPLATE:  # a base model has only completions
            jobs, _ = self.completion({"prompt": BLANK}, stream=False)
        else:
            jobs, _ = self.chat({"messages": [{"role": "user", "content": BLANK}]}, stream=False)
        limits.check_jobs(jobs, self._settings)

    def read(self, reading: BodyReading, sent: bytes) -> Call:
        try:
            given = without_nulls(_json_object(sent))
            body = dict(given)
            for name in ("model", "store"):  # one model answers all, and nothing is kept
                body.pop(name, None)
            stream = _take(body, "stream", False)
            stream_options = without_nulls(_take(body, "stream_options", {}))
            jobs, reply = reading(self, body, stream)
            limits.check_jobs(jobs, self._settings)
        except BeamchatError as error:
            raise refusal(error, given) from None
        except RecursionError:
            raise ApiError(400, "The body is nested too deeply.") from None
        return Call(jobs, reply, stream, _take(stream_options, "include_usage", False))

    def chat(self, body: JsonObject, stream: bool) -> tuple[list[Job], Reply]:
        (messages, media), continuing = take_messages(body), _take(body, "continue_answer", False)
        if media:
            problem = f'A message has "{media[0]}"; only text is supported.'
            raise ApiError(400, problem, param="messages")
        options = self._options(body)
        request = Request(messages, options, continue_answer=continuing, allow_unfinished=True)
        reply = ChatReply(id=secrets.token_hex(12), model=self._engine.name)
        return [self._job(request, stream)], reply

    def completion(self, body: JsonObject, stream: bool) -> tuple[list[Job], Reply]:
        prompts, echo = _prompts(body.pop("prompt", None)), _take(body, "echo", False)
        if prompt_only := type(body.get("max_tokens")) is int and not body["max_tokens"]:
            del body["max_tokens"]
        # The server's own are for chats.
        options = self._options(body, without=FOR_CHATS)
        tokenizer = self._engine.prompter.tokenizer
        request = Request(
            "",
            options,
            allow_unfinished=True,
            score_from=1 if echo and options.logprobs is not None else None,
            prompt_only=prompt_only,
        )
        jobs = [self._job(dataclasses.replace(request, prompt=p), stream) for p in prompts]
        texts = (well_formed(p) if isinstance(p, str) else tokenizer.decode(p) for p in prompts)
        first_ids = (job.task.prompt_ids[0] for job in jobs)
        return jobs, TextReply(
            id=secrets.token_hex(12),
            model=self._engine.name,
            n=1 if prompt_only else options.top,
            tokenizer=tokenizer,
            echoes=list(zip(texts, first_ids, strict=True)) if echo else (),
        )

    def _options(self, body: JsonObject, without: tuple[str, ...] = ()) -> SearchOptions:
        fields, unheeded = read_options(body)
        if unheeded:
            raise _unsupported(unheeded[0][:60])
        own, off = _agreed(fields), (*without, *switched_off(body))
        defaults = {name: value for name, value in self._defaults.items() if name not in off}
        options = overridden(defaults, own, widen=True)
        limits.check_constraint(own, options)
        options = limits.fit_search(options, merge(defaults, own), self._settings)
        if options.temperature and "seed" not in own | self._defaults:  # asking again draws anew
            options = dataclasses.replace(options, seed=secrets.randbits(63))
        return options

    def _job(self, request: Request, stream: bool) -> Job:
        return self._engine.scheduler.prepare(request, object(), report_steps=stream)


def _json_object(sent: bytes) -> JsonObject:
    try:
        body = json.loads(sent)
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise ApiError(400, "The body must be a JSON object.")
    return body


def _take(body: JsonObject, name: str, default: bool | JsonObject) -> Any:
    """Remove a field, which has the type of its default."""
    if not isinstance(value := body.pop(name, default), type(default)):
        wanted = "an object" if isinstance(default, dict) else "true or false"
        raise ApiError(400, f'"{name}" must be {wanted}.', param=name)
    return value


def _prompts(given: object) -> list[str | tuple[int, ...]]:
    def is_ids(value: object) -> bool:
        return isinstance(value, list) and all(type(item) is int for item in value)

    prompts: list[Any] = given if isinstance(given, list) and not is_ids(given) else [given]
    limits.check_prompts(prompts)
    if not all(isinstance(prompt, str) or is_ids(prompt) for prompt in prompts):
        wanted = "text, a list of token ids, or a list of either"
        raise ApiError(400, f'"prompt" must be {wanted}.', param="prompt")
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
