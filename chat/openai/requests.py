"""The body of a chat request, read as messages and search options."""

from collections.abc import Mapping
from typing import Any

from beamchat.chat.errors import InputError, Notify
from beamchat.chat.options.declarations import SEARCH_OPTIONS

# Where two name one option, the later wins. stop, temperature and seed have our names already.
_RENAMED = {"n": "top", "max_tokens": "max_new_tokens", "max_completion_tokens": "max_new_tokens"}
# With these values, a field asks for nothing that we don't do.
_NEUTRAL = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False}


def read_body(given: Mapping[str, Any], notify: Notify) -> tuple[object, dict[str, Any]]:
    """A request's messages, not yet checked, and the search options that it asks for."""
    body = {name: value for name, value in given.items() if value is not None}
    messages = body.pop("messages", None)
    options = _constraint(body.pop("response_format", {"type": "text"}))
    options |= {ours: body.pop(theirs) for theirs, ours in _RENAMED.items() if theirs in body}
    for name, value in body.items():
        if name in SEARCH_OPTIONS:
            options[name] = value
        elif name == "model":
            notify('The requests\' "model" is ignored: --model answers them all.')
        elif value != _NEUTRAL.get(name):
            notify(f'The requests\' "{name:.40}" is not supported, and is ignored.')
    return messages, options


def _constraint(response_format: object) -> dict[str, Any]:
    match response_format:
        case {"type": "text"}:
            return {}
        case {"type": "json_object"}:
            return {"json_schema": {"type": "object"}}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return {"json_schema": schema}
    raise InputError(
        'The "response_format" should have the type text, json_object, or json_schema with its '
        "schema under json_schema.schema."
    )
