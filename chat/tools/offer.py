"""The tools that a request offers, and which of them the model may or must call."""

import json
import re
from dataclasses import dataclass
from reprlib import repr as brief
from typing import Any

from beamchat.chat.errors import InputError
from beamchat.chat.textfiles import UNDECODED

TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
MAX_TOOLS = 512
MAX_TOOL_LENGTH = 100_000  # characters of one, as JSON

_NAME = re.compile(r"[\w.:/-]([\w.:/ -]{0,126}[\w.:/-])?")  # nothing that a syntax would escape


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: str  # a JSON schema, written out

    def to_dict(self) -> dict[str, Any]:
        """As chat templates expect it."""
        function = vars(self) | {"parameters": json.loads(self.parameters)}
        return {"type": "function", "function": function}


@dataclass(frozen=True, kw_only=True)
class ToolOffer:
    shown: tuple[Tool, ...]
    allowed: tuple[Tool, ...]  # those that may be called
    required: bool  # whether the answer must be a call
    parallel: bool  # whether a call may follow another


def read_tools(
    tools: object = None, tool_choice: object = None, parallel_tool_calls: object = None
) -> ToolOffer | None:
    """From the fields of OpenAI's API. None if there is nothing to call."""
    if not isinstance(parallel_tool_calls, bool | None):
        raise InputError('"parallel_tool_calls" must be true or false.')
    shown, parallel = _tools(tools or ()), parallel_tool_calls is not False
    names: list[str] | None = None
    match tool_choice:
        case "none":
            return None
        case None | "auto" | "required":
            required = tool_choice == "required"
        case {"type": "allowed_tools", **rest}:
            match rest.get("allowed_tools", rest):
                case {"mode": "auto" | "required" as mode, "tools": [*listed]}:
                    required, names = mode == "required", [*map(_chosen_name, listed)]
                case _:
                    raise InputError('"tool_choice" needs a "mode" and a list of "tools".')
        case _:
            required, names, parallel = True, [_chosen_name(tool_choice)], False
    for name in names or ():
        if name not in shown:
            raise InputError(f'"tool_choice" names {brief(name)}, which is not among the "tools".')
    allowed = tuple(tool for tool in shown.values() if names is None or tool.name in names)
    if allowed:
        return ToolOffer(
            shown=tuple(shown.values()), allowed=allowed, required=required, parallel=parallel
        )
    if required:
        raise InputError('"tool_choice" asks for a call, and there are no "tools" to call.')
    return None


def _tools(given: object) -> dict[str, Tool]:
    if not isinstance(given, list | tuple):
        raise InputError('"tools" must be a list.')
    if len(given) > MAX_TOOLS:
        raise InputError(f'There are {len(given):,} "tools"; the limit is {MAX_TOOLS}.')
    tools: dict[str, Tool] = {}
    for number, item in enumerate(given, 1):
        tool = _tool(item, f'Number {number} of the "tools"')
        if tools.setdefault(tool.name, tool) != tool:
            raise InputError(f'Two of the "tools" have the name {brief(tool.name)}.')
    return tools


def _tool(item: object, where: str) -> Tool:
    function = _function(item)
    if function is None:
        like = '{"type": "function", "function": {"name": "add", "parameters": {…}}}'
        raise InputError(f"{where} is not like {like}. Only functions are supported.")
    name, description = function["name"], function.get("description") or ""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{where} has the name {brief(name)}. Use up to 128 letters, digits and _.:/-"
        )
    parameters = function.get("parameters") or function.get("input_schema") or {}
    if not isinstance(description, str) or not isinstance(parameters, dict):
        raise InputError(f'{where} needs text as its "description", and a schema as "parameters".')
    try:
        schema = json.dumps(parameters or {"type": "object", "properties": {}}, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f'{where} has "parameters" that are not JSON: {error}.') from None
    if len(description) + len(schema) > MAX_TOOL_LENGTH:
        raise InputError(f"{where} is too long: the limit is {MAX_TOOL_LENGTH:,} characters.")
    return Tool(name, description, UNDECODED.sub("\ufffd", schema))


def _chosen_name(choice: object) -> str:
    if function := _function(choice):
        return str(function["name"])
    raise InputError(
        '"tool_choice" must be "auto", "none", "required", or like '
        '{"type": "function", "function": {"name": "add"}}.'
    )


def _function(item: object) -> dict[str, Any] | None:
    """Chat completions wrap it, and other APIs don't."""
    if not isinstance(item, dict) or item.get("type", "function") != "function":
        return None
    function = item.get("function", item)
    named = isinstance(function, dict) and isinstance(function.get("name"), str)
    return function if named else None
