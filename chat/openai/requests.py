"""The body of a request, read as messages and search options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.options.declarations import SEARCH_OPTIONS, SearchOptions
from beamchat.chat.options.kinds import parse_options
from beamchat.chat.options.sources import if_not_unicode
from beamchat.chat.prompt.messages import Message, check_messages, text_of
from beamchat.chat.textfiles import read_json

# Where two name one option, the later wins. stop, temperature and seed have our names already.
_RENAMED = {"n": "top", "max_tokens": "max_new_tokens", "max_completion_tokens": "max_new_tokens"}
# With these values, a field asks for nothing that we don't do.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({}, []),
    "stop": ("", []),
    "top_logprobs": (0,),
    "stream": (False,),
    "store": (False,),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "tools": ([], {}),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "chat_template_kwargs": ({},),
    "best_of": (1,),
    "suffix": ("",),
}
# These concern a provider's accounts, servers and tools, and alone never change an answer.
_BOOKKEEPING = (
    *("user", "metadata", "safety_identifier", "service_tier", "parallel_tool_calls"),
    *("prediction", "prompt_cache_key", "prompt_cache_retention"),
)
_WHY_IGNORED = {
    "model": "is ignored: --model answers them all",
    "stop": "is ignored where it could cut JSON short",
}


def read_body(given: Mapping[str, Any], notify: Notify) -> tuple[list[Message], dict[str, Any]]:
    """A chat request's messages and options, with a notice for each field that goes unheeded."""
    body = without_nulls(given)
    messages = take_messages(body)
    options, unheeded = read_options(body)
    for name in unheeded:
        why = _WHY_IGNORED.get(name, "is not supported, and is ignored")
        notify(f'The requests\' "{name:.40}" {why}.')
    return messages, options


def without_nulls(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value is not None}


def take_messages(body: dict[str, Any]) -> list[Message]:
    """Remove the fields that make a chat's prompt."""
    return _with_system(check_messages(body.pop("messages", None)), body.pop("system", ""))


def read_options(fields: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The search options that `fields` name, not yet parsed; and those that can't be heeded."""
    body = {name: value for name, value in fields.items() if not _is_neutral(name, value)}
    options = _constraint(body.pop("response_format", {"type": "text"}))
    unheeded = ["stop"] if options and body.pop("stop", None) else []
    options |= {ours: body.pop(theirs) for theirs, ours in _RENAMED.items() if theirs in body}
    if body.get("logprobs") is True:  # a chat's way; a completion has the number itself, as we do
        body["logprobs"] = body.pop("top_logprobs", 0)
    for name, value in body.items():
        match name, value:
            case "seed", int() if value < 0:  # the API's seeds are signed 64-bit numbers
                options["seed"] = value % 2**64
            case "top_k", -1:  # as vLLM spells "off"
                options["top_k"] = 0
            case "reasoning_effort", "none":
                options["think"] = False
            case "chat_template_kwargs", {"enable_thinking": bool(think), **rest} if not rest:
                options["think"] = think
            case _ if name in SEARCH_OPTIONS:
                options[name] = value
            case _:
                unheeded.append(name)
    return options, unheeded


def field_for(option: str) -> str:
    """What a request calls a search option."""
    theirs = {ours: theirs for theirs, ours in reversed(_RENAMED.items())}
    return (theirs | {"json_schema": "response_format"}).get(option, option)


def _is_neutral(name: str, value: object) -> bool:
    if name == "logprobs":  # 0 equals False, and asks for each token's own
        return value is False
    return name in _BOOKKEEPING or value in _NEUTRAL.get(name, ())


def read_request_file(path: Path, notify: Notify) -> tuple[list[Message], dict[str, Any]]:
    """Messages and parsed options, from a JSON list of messages, a request or a saved chat."""
    body = read_json(path, notify=if_not_unicode(path, notify))
    if not isinstance(body, dict):
        body = {"messages": body}
    elif "version" in body:  # a saved chat, whose model is only a record
        body = {name: value for name, value in body.items() if name not in ("version", "model")}
    try:
        messages, named = read_body(body, notify)
        options = parse_options(SEARCH_OPTIONS, named)
    except (InputError, UsageError) as error:
        raise InputError(f"{path}: {error}") from error
    if options.get("top", 1) > SearchOptions.beams:  # a request has `n`, and knows of no beams
        options.setdefault("beams", options["top"])
    return messages, options


def _with_system(messages: list[Message], system: object) -> list[Message]:
    """Anthropic's requests have the system prompt beside the messages."""
    if not (text := text_of(system, 'The request\'s "system"')):
        return messages
    if messages[0]["role"] == "system":
        text, messages = f"{text}\n\n{messages[0]['content']}", messages[1:]
    return [{"role": "system", "content": text}, *messages]


def _constraint(response_format: object) -> dict[str, Any]:
    match response_format:
        case {"type": "text"}:
            return {}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return {"json_schema": schema}
        case {"type": "json_schema", "json_schema": {"name": _} as named} if "schema" not in named:
            return {"json_schema": {"type": "object"}}
        case {"type": "json_object"}:
            return {"json_schema": {"type": "object"}}
    raise InputError(
        'The "response_format" should have the type text, json_object, or json_schema with its '
        "schema under json_schema.schema."
    )
