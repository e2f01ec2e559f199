"""Jinja as chat templates expect it, with limits on the time and memory that a template takes."""

import json
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial, update_wrapper
from operator import length_hint
from types import GeneratorType
from typing import Any, NoReturn

from jinja2 import Template, ext, nodes, parser, runtime, sandbox, visitor

MAX_SECONDS = 5.0  # of processor time, for one rendering
MAX_LENGTH = 32 << 20  # characters: of the output, and of any value on the way
_ITEM, _BIT = 8, 1 << 12  # in characters: a list's item, and a bit, as long arithmetic is slow
_PADDING = ("center", "ljust", "rjust", "zfill", "to_bytes", "indent", "expandtabs", "tojson")

_deadline: ContextVar[float] = ContextVar("deadline")  # each thread has its own


class Refusal(Exception):
    """The template called raise_exception: it doesn't take these messages."""


class OverLimit(Exception):
    """The template wants more time or memory than it may have."""


def build(tree: nodes.Template) -> Template:
    _deadline.set(time.thread_time() + MAX_SECONDS)  # compiling works out constant expressions
    return JINJA.from_string(_Checks().visit(tree).set_environment(JINJA))


def render(template: Template, variables: Mapping[str, Any]) -> str:
    _deadline.set(time.thread_time() + MAX_SECONDS)
    return template.render(variables)


def _check(length: int) -> None:
    if time.thread_time() > _deadline.get():
        raise OverLimit(f"it ran for more than {MAX_SECONDS:g} seconds")
    if length > MAX_LENGTH:
        raise OverLimit(f"it made something longer than {MAX_LENGTH:,} characters")


def _checked(value: Any) -> Any:
    _check(_length(value))
    return _each_checked(value) if isinstance(value, GeneratorType) else value


def _each_checked(items: Iterable[Any], length: int = 0) -> Iterator[Any]:
    for item in items:
        _check(length := length + (len(item) if isinstance(item, str) else 0))
        yield item


def _length(value: object) -> int:
    """About the length of `value` written out, counted no further than the limit."""
    total, pending = 0, [value]
    while pending and total <= MAX_LENGTH:
        if isinstance(item := pending.pop(), str | bytes):
            total += len(item)
        elif isinstance(item, list | tuple | dict):
            total += _ITEM * len(item)
            pending += [*item, *item.values()] if isinstance(item, dict) else item
    return total


def _forecast(operation: str, operands: list[Any]) -> int:
    """How long a result may get. The operations left out at most double a value."""
    match operation, operands:
        case "*", [int(left), int(right)]:
            return _BIT * (left.bit_length() + right.bit_length())
        case "**" | "round", [base, int(power), *_]:
            return _BIT * power * (base.bit_length() if isinstance(base, int) else 1)
        case "replace", [text, old, new, *_]:
            return str(text).count(str(old)) * _length(new)
        case "translate", [text, table]:
            return len(text) * _length(table)
        case "%", [text, tuple(values)]:
            return _forecast("format", [text, *values])
        case "%" | "format" | "format_map", [str(text), *values]:
            widths = [int(n[:12]) for n in re.findall(r"[%:][^\d\s%:}]{0,4}(\d+)", text)]
            widths += [abs(value) for value in values if isinstance(value, int)]
            return sum(map(text.count, "%{")) * max([_length(values), *widths])
        case name, _ if name in ("*", "join", "batch", "slice", *_PADDING):
            return math.prod(max(x if isinstance(x, int) else length_hint(x), 1) for x in operands)
    return 0


def _run(name: str, function: Any, owner: list[Any], /, *args: Any, **kwargs: Any) -> Any:
    """Apply an operator, a filter or `owner`'s method, with checks before and after."""
    if name == "join":  # to count what it joins
        args = tuple(list(arg) if isinstance(arg, Iterator) else arg for arg in args)
    given = args[1:] if hasattr(function, "jinja_pass_arg") else args  # Jinja's own comes first
    _check(_forecast(name, [*owner, *given, *kwargs.values()]))
    return _checked(function(*args, **kwargs))


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})
    concat = staticmethod(lambda texts: "".join(_each_checked(texts)))

    def call(self, context: runtime.Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        name, owner = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        return _run(name, partial(super().call, context, function), [owner], *args, **kwargs)


class _Checks(visitor.NodeTransformer):
    """Puts checks where the sandbox has no hook: in loops, after `~`, and on new containers."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = nodes.Filter(node.iter, "_each_checked", [], [], None, None)
        builds = isinstance(node, nodes.Concat | nodes.List | nodes.Tuple | nodes.Dict)
        if builds and getattr(node, "ctx", "load") == "load":  # not as in {% for a, b in pairs %}
            return nodes.Filter(node, "_checked", [], [], None, None)
        return node


class _Generation(ext.Extension):
    """{% generation %} marks the assistant's text for training. Here it is just its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _raise_exception(message: object) -> NoReturn:
    raise Refusal(message)


def _tojson(value: Any, ensure_ascii: bool = False, indent: Any = None, **layout: Any) -> str:
    """Unlike Jinja's own, it escapes no HTML and keeps the order of keys."""
    encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, **layout)
    return "".join(_each_checked(encoder.iterencode(value)))


def _bounded(table: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    return {name: update_wrapper(partial(_run, name, f, []), f) for name, f in table.items()}


JINJA = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, _Generation])
JINJA.binop_table = _bounded(JINJA.binop_table)
JINJA.filters = _bounded(JINJA.filters | {"tojson": _tojson})
JINJA.filters |= {"_checked": _checked, "_each_checked": _each_checked}
JINJA.globals["raise_exception"] = _raise_exception
del JINJA.globals["lipsum"]  # random text of any length
