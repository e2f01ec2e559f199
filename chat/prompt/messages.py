"""OpenAI-style message lists, checked and reduced to a role, a text and any tool calls each."""

import json
from reprlib import repr as brief
from typing import Any

from beamchat.chat.errors import InputError
from beamchat.chat.prompt.attachments import after_files, saved_files
from beamchat.chat.results import ToolCall

# "role" and "content". The assistant's may have "reasoning_content", and "tool_calls" whose
# arguments are dicts, as chat templates take them. A tool's has "tool_call_id".
Message = dict[str, Any]

MAX_MESSAGES = 20_000

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"developer": "system"}


class PromptTooLong(InputError):
    """A prompt is past a limit, so that a shorter one may do."""


def check_messages(value: object) -> list[Message]:
    """A clean copy of `value`, with text parts joined and `developer` called `system`."""
    if not isinstance(value, list | tuple) or not value:
        raise InputError('Messages must be a list such as [{"role": "user", "content": "Hi"}].')
    if len(value) > MAX_MESSAGES:
        raise PromptTooLong(f"There are {len(value):,} messages; the limit is {MAX_MESSAGES:,}.")
    return [_message(item, f"Message {number}") for number, item in enumerate(value, 1)]


def with_system(messages: list[Message], system: str | None) -> list[Message]:
    """Put `system` first, unless the list begins with a system message."""
    if system is None or (messages and messages[0]["role"] == "system"):
        return list(messages)
    return [{"role": "system", "content": system}, *messages]


def last_from_user(messages: list[Message]) -> int | None:
    return max((i for i, each in enumerate(messages) if each["role"] == "user"), default=None)


def _message(item: object, where: str) -> Message:
    if not isinstance(item, dict):
        raise InputError(f'{where} must be an object with "role" and "content".')
    role = item.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise InputError(
            f"{where} has the role {brief(role)}. Use system, user, assistant or tool."
        )
    if item.get("function_call"):
        raise InputError(f'{where} has a "function_call". Use "tool_calls", its successor.')
    calls = item.get("tool_calls") or []
    if calls and (role != "assistant" or not isinstance(calls, list | tuple)):
        raise InputError(f'{where} has "tool_calls", which are a list that only the assistant has.')
    content = item.get("refusal") if item.get("content") is None else item["content"]
    if content is None and (role == "tool" or (role == "assistant" and "tool_calls" in item)):
        content = ""
    # Other programs' "files" are passed over, like any other field.
    files = [file for key in ("files", "passages") for file in saved_files(item, key) or ()]
    text = after_files(files, text_of(content, where))
    message: Message = {"role": _ROLES[role], "content": text}
    if isinstance(reasoning := item.get("reasoning_content"), str):
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = [_call(call, where) for call in calls]
    if role == "tool":
        message["tool_call_id"] = str(item.get("tool_call_id") or "")
    return message


def _call(given: object, where: str) -> dict[str, Any]:
    match given.to_dict() if isinstance(given, ToolCall) else given:
        case {"function": {"name": str(name), **function}, **call}:
            try:
                arguments = function.get("arguments") or {}
                written = arguments if isinstance(arguments, str) else json.dumps(arguments)
                if isinstance(arguments := json.loads(written), dict):
                    id, read = str(call.get("id") or ""), {"name": name, "arguments": arguments}
                    return {"id": id, "type": "function", "function": read}
            except (TypeError, ValueError, RecursionError):
                pass
            raise InputError(
                f'{where} calls {brief(name)}, but its "arguments" are no JSON object.'
            )
    like = '{"id": "1", "function": {"name": "add", "arguments": "{…}"}}'
    raise InputError(f"{where} has a tool call that is not like {like}.")


def text_of(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise InputError(f'{where} needs a "content" that is text, or a list of text parts.')
    return "\n".join(_part(part, where) for part in content)


def _part(part: object, where: str) -> str:
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": str(kind)} if kind != "text":
            raise InputError(f"{where} has a part of type {brief(kind)}; only text is supported.")
    raise InputError(f'{where} has a part that is not like {{"type": "text", "text": "Hi"}}.')
