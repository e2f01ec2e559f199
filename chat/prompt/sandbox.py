"""Jinja as chat templates expect it, with limits on what a template can spend."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from datetime import datetime
from functools import wraps
from typing import Any, NoReturn

import jinja2
import regex
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_SECONDS = 5.0  # of processor time, for one rendering
MAX_LENGTH = 32 << 20  # of the output, and of any text or list on the way
MAX_NUMBER_BITS = 4096

_deadline: ContextVar[float] = ContextVar("deadline")


class Refusal(Exception):
    """The template called raise_exception: it doesn't take these messages."""


class OverLimit(Exception):
    """The template wants more time or memory than it may have."""


def parse(source: str) -> nodes.Template:
    return _SANDBOX.parse(source)


def build(tree: nodes.Template) -> jinja2.Template:
    """Compile `tree`, which is used up."""
    tree = _Meter().visit(tree)
    tree.set_environment(_SANDBOX)
    return _SANDBOX.from_string(tree)


def render(template: jinja2.Template, variables: Mapping[str, Any]) -> str:
    token = _deadline.set(time.thread_time() + MAX_SECONDS)
    try:
        return _join(template.generate(variables))
    finally:
        _deadline.reset(token)


def _check(length: int = 0) -> None:
    # No deadline means that Jinja is folding constants: the error tells it to leave that be.
    if time.thread_time() > _deadline.get():
        raise OverLimit(f"it ran for more than {MAX_SECONDS:g} seconds")
    if length > MAX_LENGTH:
        raise OverLimit(f"it made more than {MAX_LENGTH:,} characters or items")


def _checked(value: Any) -> Any:
    _check(len(value) if isinstance(value, str | list | tuple) else 0)
    return value


def _metered(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _check()
        yield item


def _join(texts: Iterable[str]) -> str:
    kept, length = [], 0
    for text in texts:
        kept.append(text)
        _check(length := length + len(text))
    return "".join(kept)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})
    concat = staticmethod(_join)  # type: ignore[assignment]

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return _checked(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _checked(super().call(context, function, *args, **kwargs))


class _Meter(NodeTransformer):
    """Puts checks where the sandbox has no hook: in loops, and after `~`."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "_metered")
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _filtered(node, "_checked")


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Generation(Extension):
    """{% generation %} marks the assistant's text for training. Here it is just its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _raise_exception(message: object) -> NoReturn:
    raise Refusal(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own, it escapes no HTML and keeps the order of keys."""
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    return _join(encoder.iterencode(value))


_SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation])
_SANDBOX.filters |= {"tojson": _tojson, "_metered": _metered, "_checked": _checked}
_SANDBOX.globals |= {
    "raise_exception": _raise_exception,
    "strftime_now": lambda format: datetime.now().strftime(format),
}
