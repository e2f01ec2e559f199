"""Jinja chat templates, in whose output only the template's own markers are markers.

Before a template is compiled, a seal is put in front of each marker in its text. The seal is a
lone surrogate, and messages are cleared of those, so whatever a template does with a message,
the message can't bring one. What spells a marker without a seal stays text.

Some templates assemble markers, as in '<|' + role + '|>'. Sample chats show which, and where; a
seal in such a place counts only for the markers that the samples had there.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, cycle
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes

from beamchat.chat.errors import BeamchatError, InputError, ModelError
from beamchat.chat.prompt import sandbox
from beamchat.chat.prompt.builtin import Parts
from beamchat.chat.prompt.messages import Message
from beamchat.chat.prompt.reasoning import SWITCHES, THINK, tags_of_template
from beamchat.chat.prompt.variables import Variables
from beamchat.models.tokenizer import Tokenizer, well_formed

_SEALS = re.compile("([\ud800-\udbff])")
_OPEN, _CLOSE = "\udbfe", "\udbff"  # around a marker that the template spells out
_PLACE_SEALS = range(0xD800, ord(_OPEN))  # one for each place where it may begin to assemble one
_SAMPLE_ROLES = ("system user assistant user", "user assistant user", "user assistant", "user")


class _SealedText(NamedTuple):
    """The output from one seal to the next."""

    seal: str
    marker: str | None  # that the text begins with
    text: str


class JinjaTemplate:
    def __init__(self, source: str, name: str, tokenizer: Tokenizer, variables: Variables) -> None:
        self._name = name
        self._tokenizer = tokenizer
        self._place_seals = map(chr, cycle(_PLACE_SEALS))
        self._variables = {"tools": None, "documents": None, "strftime_now": variables.strftime} | {
            key: self._seal(value) if key.endswith("_token") and isinstance(value, str) else value
            for key, value in {**tokenizer.named, **_cleared(variables.values)}.items()
        }
        with self._explaining(ModelError):
            names = sandbox.JINJA.parse(source).find_all(nodes.Name)
            read = {node.name for node in names if node.ctx == "load"}
            given = variables.among(read, name)
            self._switches = [switch for switch in SWITCHES if switch in read]
            self.think = next((bool(given[s]) for s in self._switches if s in given), None)
            self.tags = tags_of_template(source) or (THINK if SWITCHES[0] in read else None)
            self._template = self._compile(source)
            if unsealed := self._unsealed_markers():
                self._template = self._compile(source, unsealed)
            samples = self._samples() if unsealed else ()
            self._assembled = {(seal, marker) for seal, marker, _ in samples}

    def render(
        self, messages: list[Message], *, opening: bool, think: bool | None, tools: object
    ) -> Parts:
        """With `opening`, up to where the assistant's text begins."""
        for seal, marker, text in self._stretches(messages, opening, think, tools):
            if marker and (seal == _OPEN or (seal, marker) in self._assembled):
                yield self._tokenizer.markers[marker]
                yield text.removeprefix(marker)
            else:
                yield text

    def _stretches(
        self, messages: list[Message], opening: bool, think: bool | None, tools: object
    ) -> Iterator[_SealedText]:
        ours = {"messages": _cleared(messages), "add_generation_prompt": opening}
        if tools:
            ours["tools"] = _cleared(tools)
        if think is not None and self.tags:
            ours |= dict.fromkeys(self._switches, think)
        with self._explaining(InputError):
            output = sandbox.render(self._template, self._variables | ours)
        cut = [_CLOSE, *_SEALS.split(output)]
        for seal, text in zip(cut[::2], cut[1::2], strict=True):
            marker = None if seal == _CLOSE else self._tokenizer.marker_finder.at(text, 0)
            yield _SealedText(seal, marker, text)

    def _samples(self) -> Iterator[_SealedText]:
        """What the template makes of messages that spell nothing."""
        for roles in _SAMPLE_ROLES:
            messages = [{"role": role, "content": "…"} for role in roles.split()]
            with suppress(InputError):  # many templates refuse a system message
                yield from self._stretches(messages, opening=True, think=None, tools=None)

    def _unsealed_markers(self) -> set[str]:
        texts = (stretch.text for stretch in self._samples() if stretch.seal != _OPEN)
        parts = chain.from_iterable(map(self._tokenizer.marker_finder.split, texts))
        return {part.text for part in parts if not isinstance(part, str)}

    def _compile(self, source: str, assembled: Collection[str] = ()) -> jinja2.Template:
        tree = sandbox.JINJA.parse(source)
        for data in tree.find_all(nodes.TemplateData):
            data.data = self._seal(data.data, assembled)
        for constant in tree.find_all(nodes.Const):
            if isinstance(constant.value, str):
                constant.value = self._seal(constant.value, assembled)
        return sandbox.build(tree)

    def _seal(self, text: str, assembled: Collection[str] = ()) -> str:
        parts = self._tokenizer.marker_finder.split(well_formed(text))
        text = "".join(p if isinstance(p, str) else _OPEN + p.text + _CLOSE for p in parts)
        # The start of an assembled marker ends the text, or comes before a format's field.
        starts = "|".join({re.escape(m[:n]) for m in assembled for n in range(1, len(m))})
        begun = rf"(?=(?:{starts})(?:\Z|[%{{]))"
        return re.sub(begun, lambda _: next(self._place_seals), text) if starts else text

    @contextmanager
    def _explaining(self, failure: type[BeamchatError]) -> Iterator[None]:
        template = f"The chat template {self._name}"
        try:
            yield
        except BeamchatError:
            raise
        except sandbox.Refusal as error:
            raise InputError(f"{template} refuses these messages: {_line(error)}") from error
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(
                f"{template} is not valid Jinja (line {error.lineno}): {_line(error.message)}"
            ) from error
        except Exception as error:  # a template is a program, and can fail as any program can
            # A runaway is stopped for good, rather than waited for again on other messages.
            kind = ModelError if isinstance(error, sandbox.OverLimit) else failure
            raise kind(
                f"{template} failed: {_line(error) or type(error).__name__}\n"
                "Choose another with --chat-template."
            ) from error


def _cleared(value: Any) -> Any:
    """A copy of JSON-like data with no seal in any of its texts."""
    if isinstance(value, Mapping):
        return {_cleared(key): _cleared(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cleared(item) for item in value]
    return well_formed(value) if isinstance(value, str) else value


def _line(reason: object) -> str:
    return " ".join(well_formed(_SEALS.sub("", str(reason)[:300])).split())
