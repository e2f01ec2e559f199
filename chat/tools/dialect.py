"""What a chat template knows of tools, as sample chats show, and a plain form for the rest."""

import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from beamchat.chat.errors import InputError
from beamchat.chat.tools.offer import Tool
from beamchat.chat.tools.syntax import (
    ARGUMENTS,
    FIRST_MARKER,
    MARKER,
    NAME,
    CallSyntax,
    Ending,
    NamedArguments,
    learn_syntax,
)
from beamchat.models.tokenizer import Tokenizer

Objects = list[dict[str, Any]]  # messages, or tools
Rendering = Callable[[Objects, Objects | None], list[str | int]]  # of messages and tools

PLAIN = CallSyntax(
    '<tool_call>\n{"name": "',
    '", "arguments": ',
    Ending("}\n</tool_call>", '}\n</tool_call>\n<tool_call>\n{"name": "'),
)
# For templates that tell the model of a tag, but never write a call: SmolLM3's and Granite 3's.
_TOLD = (
    PLAIN,
    CallSyntax('<|tool_call|>[{"name": "', '", "arguments": ', Ending("}]", '}, {"name": "')),
)
# A model that was never taught to call follows an example, and ignores a description.
_INSTRUCTIONS = """You answer by calling tools. For example, given a tool set_timer, the answer to \
"Set a timer for 5 minutes" is:
<tool_call>
{{"name": "set_timer", "arguments": {{"minutes": 5}}}}
</tool_call>

Your tools:
{}

If a tool can do what the user asks, begin your answer with <tool_call>. Otherwise answer in \
words."""

_SCHEMA = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "Any."} for key in ARGUMENTS},
    "required": [*ARGUMENTS],
}
_TOOLS = [Tool(NAME, "Probes.", json.dumps(_SCHEMA)).to_dict()]
_ASKED, _TEXT, _ID = {"role": "user", "content": "hi"}, "sample text", "k3x9q2m7z"

# A template passes it on as it would any word, and no message can guess it. It parts two texts, or
# brings the id of a control token.
_CUT = f"cut{secrets.token_hex(16)}"
_CUTS = re.compile(rf"{_CUT}x(\d*)x")
_LIKE_A_TAG = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{1,40}\]")


class ToolDialect:
    def __init__(self, render: Rendering, tokenizer: Tokenizer, end_ids: Collection[int]) -> None:
        self._render, self._tokenizer, self._end_ids = render, tokenizer, end_ids
        self._characters: dict[int, str] = {}  # that stand for control tokens
        answered = self._sample(_ASKED, {"role": "assistant", "content": _TEXT})
        self._head = answered.partition(_TEXT)[0].rstrip()
        shown = NAME in self._head
        learned = learn_syntax(self._write_sample) if shown else None
        told = (s for s in map(self._with_markers, _TOLD) if shown and str(s.tag) in self._head)
        own = learned or next(told, None)
        self._shows_tools, self._writes_calls = bool(own), bool(learned)
        called = _calling([(NAME, ARGUMENTS)])
        result = {"role": "tool", "tool_call_id": _ID, "name": NAME, "content": _TEXT}
        self._writes_results = bool(own) and _TEXT in self._sample(_ASKED, called, result)
        self._has_system = _TEXT in self._sample({"role": "system", "content": _TEXT}, _ASKED)
        syntax = own or self._with_markers(PLAIN)
        used = ((c, id) for id, c in self._characters.items() if ascii(c)[1:-1] in ascii(syntax))
        self.syntax = replace(syntax, markers=tuple(used))

    def adapted(self, messages: Objects, tools: Sequence[Tool]) -> tuple[Objects, Objects | None]:
        """The messages and tools as the template can take them. `encode` takes its output."""
        chat: Objects = []
        for message in self._renumbered(messages):
            if "tool_calls" in message and not self._writes_calls:
                written = self._written([call["function"] for call in message.pop("tool_calls")])
                message["content"] = "\n".join(filter(None, [message["content"], written]))
            if message["role"] == "tool" and not self._writes_results:
                result = f"<tool_response>\n{message['content']}\n</tool_response>"
                message = {"role": "user", "content": result}
            if chat and chat[-1]["role"] == message["role"] == "user":  # many insist on turns
                message["content"] = f"{chat.pop()['content']}\n{message['content']}"
            chat.append(message)
        listed = self._defused([tool.to_dict() for tool in tools])
        if self._shows_tools or not tools:
            return chat, listed or None
        text = _INSTRUCTIONS.format("\n".join(_dumps(tool["function"]) for tool in listed))
        if chat[0]["role"] == "system":
            chat[0]["content"] += f"\n\n{text}"
        elif self._has_system:
            chat.insert(0, {"role": "system", "content": text})
        else:
            chat[0]["content"] = f"{text}\n\n{chat[0]['content']}"
        return chat, None

    def encode(self, parts: Iterable[str | int]) -> list[int]:
        runs: list[list[str | int]] = [[""]]  # each is encoded apart, and begins with a text
        for part in parts:
            if isinstance(part, int):
                runs[-1].append(part)
                continue
            first, *cut = _CUTS.split(part)
            runs[-1].append(first)
            for marker, text in zip(cut[::2], cut[1::2], strict=True):
                if marker:
                    runs[-1] += [int(marker), text]
                else:
                    runs.append([text])
        ids = self._tokenizer.encode_parts(runs[0])
        for run in runs[1:]:
            texts = [*map(str, takewhile(lambda part: isinstance(part, str), run))]
            ids += self._tokenizer.encode_fragment("".join(texts))
            ids += self._tokenizer.encode_parts(run[len(texts) :])
        return ids

    def _renumbered(self, messages: Objects) -> Iterator[dict[str, Any]]:
        """Copies whose ids have the nine characters that Mistral wants, and results their names."""
        numbers = (f"call{number:05}" for number in count(1))
        waiting: dict[str, Objects] = {}  # calls by their ids, which may repeat
        for message in map(dict, messages):
            if "tool_calls" in message:
                given, message["tool_calls"] = message["tool_calls"], []
                waiting |= {call["id"]: [] for call in given}
                for call in given:
                    id, function = next(numbers), self._defused(call["function"])
                    waiting[call["id"]].append({"tool_call_id": id, "name": function["name"]})
                    message["tool_calls"].append(call | {"id": id, "function": function})
            if message["role"] == "tool":
                calls = waiting.get(message["tool_call_id"]) or [{"tool_call_id": _ID, "name": ""}]
                message |= calls.pop(0) if len(calls) > 1 else calls[0]
                message["content"] = self._defused(message["content"])
            yield message

    def _defused(self, value: Any) -> Any:
        """Tags such as </tool_response> are often tokens that any text yields, unless it is cut."""

        def cut(tag: re.Match[str]) -> str:
            is_token = len(self._tokenizer.encode_fragment(tag[0])) == 1
            return f"{tag[0][0]}{_CUT}xx{tag[0][1:]}" if is_token else tag[0]

        return json.loads(_LIKE_A_TAG.sub(cut, _dumps(value)))

    def _written(self, functions: Objects) -> str:
        def fixed(text: str | None) -> str:
            return MARKER.sub(lambda found: f"{_CUT}x{ids[found[0]]}x", text or "")

        syntax, ids = self.syntax, dict(self.syntax.markers)
        calls = (f["name"] + syntax.to_arguments + _dumps(f["arguments"]) for f in functions)
        closing, between = map(fixed, syntax.ending)
        return fixed(syntax.opening) + between.join(calls) + closing

    def _with_markers(self, syntax: CallSyntax) -> CallSyntax:
        def marked(text: str | None) -> str:
            parts = self._tokenizer.marker_finder.split(text or "")
            return "".join(p if isinstance(p, str) else self._character(p.id) for p in parts)

        ending = Ending(*map(marked, syntax.ending))
        return replace(syntax, opening=marked(syntax.opening), ending=ending)

    def _write_sample(self, calls: Sequence[NamedArguments]) -> str:
        """The assistant's turn alone, up to the token that ends it."""
        whole = self._sample(_ASKED, _calling(calls))
        ends = {character for id, character in self._characters.items() if id in self._end_ids}
        turn = whole[len(self._head) :].lstrip() if whole.startswith(self._head) else ""
        return "".join(takewhile(lambda character: character not in ends, turn))

    def _sample(self, *messages: dict[str, Any]) -> str:
        """As the model sees it, with any spaces that the tokenizer adds; nothing if refused."""
        try:
            ids = self._tokenizer.encode_parts(self._render([*messages], _TOOLS))
        except InputError:
            return ""
        spelled = (self._tokenizer.token_bytes[id] or self._character(id).encode() for id in ids)
        return b"".join(spelled).decode(errors="replace")

    def _character(self, id: int) -> str:
        return self._characters.setdefault(id, chr(FIRST_MARKER + len(self._characters)))


def _calling(calls: Sequence[NamedArguments]) -> dict[str, Any]:
    functions = ({"name": name, "arguments": arguments} for name, arguments in calls)
    made = [{"id": _ID, "type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": "", "tool_calls": made}


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
