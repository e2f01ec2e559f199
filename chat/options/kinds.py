"""How an option is declared once and then read from flags, variables, files and Python alike.

An option is a dataclass field made by `option`. Its `Kind` takes a Python value or its spelling
as text, and returns the checked value or raises ValueError with what it expected.
"""

import dataclasses
import datetime
import difflib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from beamchat.chat.errors import UsageError
from beamchat.chat.textfiles import UNDECODED, encoding_name
from beamchat.models.files import user_path

T = TypeVar("T")
_PYTHON_WORDS = {"True": True, "False": False, "None": None}  # as model cards spell them
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


@dataclass(frozen=True)
class Kind:
    metavar: str  # empty for a switch, which takes no value
    parse: Callable[[Any], Any]
    repeatable: bool = False
    words: tuple[str, ...] = ()  # for shell and chat completion


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: Kind
    help: str
    short: str | None

    @property
    def flag(self) -> str:
        return self.name if self.kind is FUNCTION else "--" + self.name.replace("_", "-")

    def parse(self, value: object) -> Any:
        if value is None and self.default is None:
            return None
        try:
            return self.kind.parse(value)
        except ValueError as error:
            raise UsageError(f"{self.flag} needs {error}, not {value!r:.80}.") from None


def option(default: T, kind: Kind, help: str, short: str | None = None) -> T:
    return dataclasses.field(default=default, metadata={"option": (kind, help, short)})


def options_of(group: type) -> dict[str, Option]:
    """The options that a dataclass declares, by name."""
    return {
        field.name: Option(field.name, field.default, *field.metadata["option"])
        for field in dataclasses.fields(group)
        if field.metadata
    }


def parse_options(known: Mapping[str, Option], given: Mapping[str, object]) -> dict[str, Any]:
    """Check the names and values in `given`."""
    for name in given.keys() - known.keys():
        near = difflib.get_close_matches(name, known, n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise UsageError(f"There is no option {name!r:.80}.{hint}")
    return {name: known[name].parse(value) for name, value in given.items()}


def integer(low: int, high: int | None = None, *, or_word: str = "") -> Kind:
    """A whole number, or the word, such as "off", that stands for None."""
    wanted = f"a whole number from {low}" + (f" to {high}" if high else " up")
    wanted += f' or "{or_word}"' if or_word else ""

    def parse(value: Any) -> int | None:
        if or_word and value in (None, or_word):
            return None
        number = _convert(value, int, wanted)
        if number != value and not isinstance(value, str):
            raise ValueError(wanted)
        if number < low or (high is not None and number > high):
            raise ValueError(wanted)
        return number

    return Kind(f"N|{or_word}", parse, words=(or_word,)) if or_word else Kind("N", parse)


def number(low: float, high: float) -> Kind:
    wanted = f"a number from {low:g} to {high:g}"

    def parse(value: Any) -> float:
        parsed = _convert(value, float, wanted)
        if not low <= parsed <= high:  # true of NaN too
            raise ValueError(wanted)
        return parsed

    return Kind("X", parse)


def one_of(*words: str) -> Kind:
    """One of `words`, of which "off" stands for None."""

    def parse(value: Any) -> str | None:
        if not isinstance(value, str) or value not in words:
            raise ValueError("one of " + ", ".join(words))
        return None if value == "off" else value

    return Kind("|".join(words), parse, words=words)


def text(metavar: str = "TEXT") -> Kind:
    def parse(value: Any) -> str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str):
            raise ValueError("text")
        return value

    return Kind(metavar, parse)


def _convert(value: Any, to: Callable[[Any], T], wanted: str) -> T:
    if isinstance(value, bool):
        raise ValueError(wanted)
    try:
        return to(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(wanted) from None


def _switch(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "on", "yes", "1", "false", "off", "no", "0"):
        raise ValueError("on or off")
    return word in ("true", "on", "yes", "1")


def _texts(value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(s, str) and s for s in items):
        raise ValueError("text that is not empty, or a list of such texts")
    return tuple(dict.fromkeys(items))


def _path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a file's path")
    return user_path(value)


def _paths(value: Any) -> tuple[Path, ...]:
    return tuple(map(_path, value if isinstance(value, list | tuple) else [value]))


def _separator(value: Any) -> str:
    """An argument can't hold a NUL, so it is spelled as printf has it."""
    if not isinstance(value, str) or not value or UNDECODED.search(value):
        raise ValueError(r"text such as '\n---\n' or '\0'")
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), value)


def _rows(value: Any) -> Any:
    is_rows = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return tuple(value) if is_rows else _path(value)


def _date(value: Any) -> str:
    return str(_convert(str(value), datetime.date.fromisoformat, "a date such as 2025-01-31"))


def _json_object(value: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(value, Mapping):
            return json.loads(json.dumps(dict(value)))
    raise ValueError("a JSON object")


def _lines(value: Any) -> tuple[str, ...]:
    if not isinstance(value, tuple) or not value:
        raise ValueError("a file with one choice on each line")
    return _texts(value)


def _function(value: Any) -> Any:
    if not callable(value):
        raise ValueError("a Python function")
    return value


def _command(value: Any) -> Any:
    if not (callable(value) or (isinstance(value, str) and value.strip() and "\0" not in value)):
        raise ValueError("a shell command or, in Python, a function")
    return value


def _assignments(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    assigned = {}
    for item in _texts(value):
        name, equals, spelled = item.partition("=")
        if not equals or not name.isidentifier():
            raise ValueError("NAME=VALUE")
        try:
            assigned[name] = (
                _PYTHON_WORDS[spelled] if spelled in _PYTHON_WORDS else json.loads(spelled)
            )
        except (ValueError, RecursionError):
            assigned[name] = spelled
    return assigned


def _biases(value: Any) -> tuple[tuple[int, float], ...]:
    """From a mapping, pairs, or texts such as 42=-5."""
    items = value.items() if isinstance(value, Mapping) else value
    items = [items] if isinstance(items, str) else items
    token, bias = integer(0).parse, number(-100, 100).parse
    with suppress(TypeError, ValueError):
        pairs = (item.split("=") if isinstance(item, str) else item for item in items)
        return tuple(sorted({token(id): bias(its) for id, its in pairs}.items()))
    raise ValueError("token ids, each with a number from -100 to 100")


SWITCH = Kind("", _switch, words=("on", "off"))
TEXTS = Kind("TEXT", _texts, repeatable=True)
PATH = Kind("FILE", _path)
PATHS = Kind("FILE", _paths, repeatable=True)
SEPARATOR = Kind("TEXT", _separator)
ROWS = Kind("FILE", _rows)  # or, from Python, the rows themselves
ENCODING = Kind("NAME", encoding_name)
DATE = Kind("YYYY-MM-DD", _date)
JSON_OBJECT = Kind("FILE", _json_object)  # these two take a file's content: see sources.read_files
LINES = Kind("FILE", _lines)
FUNCTION = Kind("FUNCTION", _function)
COMMAND = Kind("COMMAND", _command)
ASSIGNMENTS = Kind("NAME=VALUE", _assignments, repeatable=True)
BIASES = Kind("ID=X", _biases, repeatable=True)
