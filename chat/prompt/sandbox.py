"""Jinja as chat templates expect it, with limits on what a template can spend."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from functools import wraps
from types import BuiltinMethodType, GeneratorType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from beamchat.chat.prompt import growth
from beamchat.chat.prompt.growth import MAX_LENGTH

MAX_SECONDS = 5.0  # of processor time, for one rendering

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
    # While Jinja folds constants there is no deadline, and the error makes it leave them be.
    if time.thread_time() > _deadline.get():
        raise OverLimit(f"it ran for more than {MAX_SECONDS:g} seconds")
    if length > MAX_LENGTH:
        raise OverLimit(f"it made something longer than {MAX_LENGTH:,} characters")


def _checked(value: Any) -> Any:
    _check(growth.weight(value))
    return _metered(value) if isinstance(value, GeneratorType) else value


def _metered(items: Iterable[Any]) -> Iterator[Any]:
    length = 0
    for item in items:
        _check(length := length + (len(item) if isinstance(item, str) else 0))
        yield item


def _join(texts: Iterable[str]) -> str:
    return "".join(_metered(texts))


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The filter `function`, with checks before and after."""
    subject_at = 1 if hasattr(function, "jinja_pass_arg") else 0  # after Jinja's own argument

    @wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        subject, *rest = args[subject_at:]
        if name == "join":
            subject = list(subject)
        _check(growth.of_call(name, subject, [*rest, *kwargs.values()]))
        return _checked(function(*args[:subject_at], subject, *rest, **kwargs))

    return limited


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})
    concat = staticmethod(_join)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "+":
            _check(growth.of_operator(operator, left, right))
        return _checked(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        if isinstance(method, BuiltinMethodType):
            subject, arguments = method.__self__, [*args, *kwargs.values()]
            if method.__name__ == "join" and args:  # the filter has them the other way round
                args = (list(args[0]),)
                subject, arguments = args[0], [subject]
            _check(growth.of_call(method.__name__, subject, arguments))
        return _checked(super().call(context, function, *args, **kwargs))


class _Meter(NodeTransformer):
    """Puts checks where the sandbox has no hook: in loops, after `~`, and on new containers."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "_metered")
        return node

    def _visit_value(self, node: nodes.Expr) -> nodes.Node:
        self.generic_visit(node)
        is_target = getattr(node, "ctx", "load") != "load"  # as in {% for a, b in pairs %}
        return node if is_target else _filtered(node, "_checked")

    visit_Concat = visit_List = visit_Tuple = visit_Dict = _visit_value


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


def _environment() -> _Sandbox:
    jinja = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation])
    jinja.filters["tojson"] = _tojson
    jinja.filters = {name: _limited(name, function) for name, function in jinja.filters.items()}
    jinja.filters |= {"_metered": _metered, "_checked": _checked}
    jinja.globals["raise_exception"] = _raise_exception
    jinja.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    del jinja.globals["lipsum"]  # random text of any length
    return jinja


_SANDBOX = _environment()
