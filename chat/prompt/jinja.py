"""Jinja chat templates, in whose output only the template's own markers are markers.

Before a template is compiled, a seal is put in front of each marker in its text. The seal is a
lone surrogate, and messages are cleared of those, so whatever a template does with a message,
the message can't bring one. What spells a marker without a seal stays text.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import jinja2
from jinja2 import nodes

from beamchat.chat.errors import BeamchatError, InputError, ModelError, UsageError
from beamchat.chat.prompt import sandbox
from beamchat.chat.request import Message
from beamchat.models.tokenizer import Tokenizer, well_formed

_WHOLE = "\udbfe"  # seals a marker that the template spells out
_BEGUN = "\udbff"  # seals the start of one that it assembles, as in '<|' + role + '|>'
_SEALS = re.compile(f"([{_WHOLE}{_BEGUN}])")
_OURS = ("messages", "add_generation_prompt")
_SAMPLE_ROLES = (["system", "user", "assistant", "user"], ["user", "assistant", "user"], ["user"])


class JinjaTemplate:
    def __init__(
        self, source: str, name: str, tokenizer: Tokenizer, variables: Mapping[str, Any]
    ) -> None:
        self._name = name
        self._tokenizer = tokenizer
        self._assembled: set[str] = set()
        self._variables = {"tools": None, "documents": None} | {
            key: self._seal(value) if key.endswith("_token") and isinstance(value, str) else value
            for key, value in {**tokenizer.named, **_cleared(variables)}.items()
        }
        with self._explaining(ModelError):
            self._require_used(variables, sandbox.parse(source))
            self._template = self._compile(source)
            self._assembled = self._unsealed_markers()
            if self._assembled:
                self._template = self._compile(source)

    def render(self, messages: list[Message], *, opening: bool) -> Iterator[str | int]:
        first, *rest = _SEALS.split(self._text(messages, opening))
        yield first
        for seal, text in zip(rest[::2], rest[1::2], strict=True):
            marker = self._tokenizer.marker_finder.at(text, 0)
            if marker and (seal == _WHOLE or marker in self._assembled):
                yield self._tokenizer.markers[marker]
                text = text[len(marker) :]
            yield text

    def _text(self, messages: list[Message], opening: bool) -> str:
        ours = {"messages": _cleared(messages), "add_generation_prompt": opening}
        with self._explaining(InputError):
            return sandbox.render(self._template, self._variables | ours)

    def _compile(self, source: str) -> jinja2.Template:
        tree = sandbox.parse(source)
        for data in tree.find_all(nodes.TemplateData):
            data.data = self._seal(data.data)
        for constant in tree.find_all(nodes.Const):
            if isinstance(constant.value, str):
                constant.value = self._seal(constant.value)
        return sandbox.build(tree)

    def _seal(self, text: str) -> str:
        parts = self._tokenizer.marker_finder.split(well_formed(text))
        return "".join(
            self._seal_begun(p) if isinstance(p, str) else _WHOLE + p.text for p in parts
        )

    def _seal_begun(self, text: str) -> str:
        """Seal an assembled marker's start that ends the text, or precedes a format's field."""
        starts = {re.escape(m[:n]) for m in self._assembled for n in range(1, len(m))}
        return re.sub(rf"(?=(?:{'|'.join(starts)})(?:\Z|[%{{]))", _BEGUN, text) if starts else text

    def _unsealed_markers(self) -> set[str]:
        """The markers that the template assembles by itself, from messages that spell nothing."""
        found = set()
        for roles in _SAMPLE_ROLES:
            messages = [{"role": role, "content": "…"} for role in roles]
            with suppress(InputError):  # many templates refuse a system message
                for part in self.render(messages, opening=True):
                    if isinstance(part, str):
                        spelled = self._tokenizer.marker_finder.split(part)
                        found |= {p.text for p in spelled if not isinstance(p, str)}
        return found

    def _require_used(self, variables: Mapping[str, Any], tree: nodes.Template) -> None:
        used = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"}
        for variable in variables:
            if variable in _OURS:
                raise UsageError(f"--template-var can't set {variable}.")
            if variable not in used:
                raise UsageError(f"The chat template {self._name} has no variable {variable!r}.")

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
