"""The body of a request, read as messages and search options."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from beamchat.chat.errors import Notify
from beamchat.chat.openai.response_format import schema_of
from beamchat.chat.options.declarations import CHECKING, SEARCH_OPTIONS
from beamchat.chat.options.overrides import is_foreign
from beamchat.chat.prompt.messages import Message, check_messages, text_of
from beamchat.chat.tools.offer import TOOL_FIELDS, ToolOffer, read_tools

# stop, temperature and seed have our names already.
_RENAMED = {"n": "top", "max_tokens": "max_new_tokens", "max_completion_tokens": "max_new_tokens"}
# The fields that stand for an option, the usual one first.
_SPELLINGS = {
    "top": ("n", "top"),
    "max_new_tokens": (
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "max_new_tokens",
    ),
    "json_schema": ("response_format", "text", "json_schema"),
    "logprobs": ("logprobs", "top_logprobs"),
}
_MEDIA = ("images", "audio")  # what a message may have beside its content
# With these values, a field asks for nothing that we don't do.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "stop": ("", [], {}),
    "top_logprobs": (0,),
    "stream": (False,),
    "store": (False,),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "chat_template_kwargs": ({},),
    "best_of": (1,),
    "suffix": ("",),
}
# These concern a provider's accounts and servers, and alone never change an answer.
_BOOKKEEPING = (
    *("user", "metadata", "safety_identifier", "service_tier"),
    *("prediction", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    *("access_programs", "storage_routing"),
    *("cache_prompt", "id_slot", "keep_alive", "timings_per_token"),  # llama.cpp's and Ollama's
)
_WHY_IGNORED = {
    "model": "is ignored: --model answers them all",
    "stop": "is ignored where it could cut JSON short",
    "check": "is ignored: only --check can name a command",
}


class OptionField(NamedTuple):
    """A field of a request that sets a search option, and the value, not yet parsed."""

    name: str
    option: str
    value: Any


class StoredRequest(NamedTuple):
    messages: list[Message]
    options: dict[str, Any]
    tools: ToolOffer | None = None


def read_body(given: Mapping[str, Any], notify: Notify) -> StoredRequest:
    """With a notice for each field that goes unheeded."""
    body = without_nulls(given)
    (messages, media), tools = take_messages(body), take_tools(body)
    for field in read_options(body)[0]:
        if is_foreign(field.option, field.value):
            del body[field.name]
            notify(f'The requests\' "{field.name}" is ignored where its value is not a valid one.')
    fields, unheeded = read_options(body)
    for name in (*media, *unheeded):
        why = _WHY_IGNORED.get(name, "is not supported, and is ignored")
        notify(f'The requests\' "{name:.40}" {why}.')
    options = {field.option: field.value for field in fields}
    if any(f.name == "response_format" and f.value != options[f.option] for f in fields):
        notify('The requests\' "response_format" is ignored where they have a "json_schema" too.')
    return StoredRequest(messages, options, tools)


def without_nulls(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value is not None}


def take_messages(body: dict[str, Any]) -> tuple[list[Message], list[str]]:
    """Remove the fields that make a chat's prompt. Also names the media that it leaves out."""
    given = body.pop("messages", None)
    messages = _with_system(check_messages(given), body.pop("system", ""))
    return messages, [name for name in _MEDIA if any(message.get(name) for message in given)]


def take_tools(body: dict[str, Any]) -> ToolOffer | None:
    """Remove the fields about tools."""
    return read_tools(*(body.pop(name, None) for name in TOOL_FIELDS))


def read_options(given: Mapping[str, Any]) -> tuple[list[OptionField], list[str]]:
    """The fields that set options, the weightiest last; and those that can't be heeded."""
    body = {name: value for name, value in given.items() if not _is_neutral(name, value)}
    schema = schema_of(body.pop("response_format", {"type": "text"}))
    fields = [] if schema is None else [("response_format", "json_schema", schema)]
    unheeded = ["stop"] if fields and body.pop("stop", None) else []
    for name in filter(body.__contains__, _RENAMED):
        fields.append((name, _RENAMED[name], body.pop(name)))
    if body.get("logprobs") is True:  # a chat's way; a completion has the number itself, as we do
        del body["logprobs"]
        fields.append((field_for("logprobs", body), "logprobs", body.pop("top_logprobs", 0)))
    for name, value in body.items():
        match name, value:
            case "seed", int() if value < 0:  # the API's seeds are signed 64-bit numbers
                fields.append((name, name, value % 2**64))
            case "top_k", -1:  # as vLLM spells "off"
                fields.append((name, name, 0))
            case "reasoning_effort", "none":
                fields.append((name, "think", False))
            case "chat_template_kwargs", {"enable_thinking": bool(think), **rest} if not rest:
                fields.append((name, "think", think))
            case _ if name in SEARCH_OPTIONS and name not in CHECKING:
                fields.append((name, name, value))
            case _:
                unheeded.append(name)
    return [OptionField(*field) for field in fields], unheeded


def switched_off(given: Mapping[str, Any]) -> list[str]:
    """The options that a request asks to do without, whatever their defaults."""
    off = [name for name in ("stop", "logprobs") if _is_neutral(name, given.get(name))]
    if "response_format" in given and schema_of(given["response_format"]) is None:
        off.append("json_schema")
    return off


def field_for(option: str, given: Collection[str] = ()) -> str:
    """What a request with the `given` fields calls a search option."""
    names = _SPELLINGS.get(option, (option,))
    return next((name for name in reversed(names) if name in given), names[0])


def _is_neutral(name: str, value: object) -> bool:
    if name == "logprobs":  # 0 equals False, and asks for each token's own
        return value is False
    return name in _BOOKKEEPING or value in _NEUTRAL.get(name, ())


def _with_system(messages: list[Message], system: object) -> list[Message]:
    """Anthropic's requests have the system prompt beside the messages."""
    if not (text := text_of(system, 'The request\'s "system"')):
        return messages
    if messages[0]["role"] == "system":
        text, messages = f"{text}\n\n{messages[0]['content']}", messages[1:]
    return [{"role": "system", "content": text}, *messages]
