"""A request of the Responses API, as the chat request that it stands for."""

from reprlib import repr as brief
from typing import Any

from beamchat.chat.openai.errors import bad_field, take_field
from beamchat.chat.openai.replies import JsonObject
from beamchat.chat.openai.requests import without_nulls

_RENAMED = {"instructions": "system", "max_output_tokens": "max_tokens"}
_STATELESS = 'needs stored state, and the server keeps none. Send the whole conversation as "input"'
_REFUSED = {
    **dict.fromkeys(("previous_response_id", "conversation", "prompt", "background"), _STATELESS),
    **dict.fromkeys(("n", "top"), "is not supported: a response has one answer"),
    "messages": 'is for /v1/chat/completions. Here it is "input"',
}
# One is about a provider's own tools. Whatever the other says, too long a prompt is an error.
_IDLE = ("max_tool_calls", "truncation")


def as_chat(given: JsonObject) -> JsonObject:
    """Any field that this API lacks, such as "beams", stays as it is."""
    for name in filter(given.get, _REFUSED):
        raise bad_field(name, _REFUSED[name])
    body = {_RENAMED.get(k, k): v for k, v in given.items() if k not in (*_REFUSED, *_IDLE)}
    text, reasoning = take_field(body, "text", {}), take_field(body, "reasoning", {})
    included = take_field(body, "include", [])
    if "message.output_text.logprobs" in included or body.get("top_logprobs"):
        body["logprobs"] = True
    nested = {
        "response_format": text.get("format"),
        "verbosity": text.get("verbosity"),
        "reasoning_effort": reasoning.get("effort"),
    }
    messages = _messages(body.pop("input", None))
    return body | without_nulls(nested) | {"messages": messages}


def _messages(given: object) -> list[Any]:
    """The assistant's reasoning, text and calls are items here, and one message in a chat."""
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list) or not given:
        raise bad_field("input", "must be text, or a list of items")
    messages: list[JsonObject] = []

    def turn(*, unless: tuple[str, ...] = ()) -> JsonObject:
        last = messages[-1] if messages else {}
        if last.get("role") != "assistant" or any(map(last.get, unless)):
            messages.append({"role": "assistant", "content": "", "tool_calls": []})
        return messages[-1]

    for item in given:
        match item:
            case {"type": "function_call"}:
                turn()["tool_calls"].append({"id": item.get("call_id"), "function": item})
            case {"type": "function_call_output"}:
                answered = {"tool_call_id": item.get("call_id"), "content": item.get("output")}
                messages.append({"role": "tool", **answered})
            case {"type": "reasoning", "content": [{"text": str(text)}, *_]}:
                turn(unless=("content", "tool_calls"))["reasoning_content"] = text
            case {"type": "reasoning"}:  # another provider's, which only it can read
                pass
            case {"role": "assistant"}:
                turn(unless=("content",))["content"] = item.get("content")
            case {"role": _}:
                messages.append(item)
            case {"type": "item_reference"}:
                problem = f'has a reference, which {_STATELESS}, with "store": false'
                raise bad_field("input", problem)
            case _:
                kind = item.get("type") if isinstance(item, dict) else item
                raise bad_field(
                    "input", f"has {brief(kind)}: only text and functions are supported"
                )
    return messages
