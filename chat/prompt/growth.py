"""How large a template's values are, and how large an operation is about to make one.

Most operations at most double a value, so measuring their result is soon enough. Those listed
here can multiply it, and are judged before they run.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

MAX_LENGTH = 32 << 20  # characters or items: of the output, and of any value on the way
_ITEM_WEIGHT = 8  # a list's item costs more than a character
_NUMBER_WEIGHT = 1 << 12  # for each bit, as arithmetic on long numbers is slow


def weight(value: object) -> int:
    """About the length of `value` written out, counted no further than MAX_LENGTH."""
    total, pending = 0, [value]
    while pending and total <= MAX_LENGTH:
        item = pending.pop()
        if isinstance(item, str | bytes):
            total += len(item)
        elif isinstance(item, list | tuple | dict):
            total += _ITEM_WEIGHT * len(item)
            pending += [*item, *item.values()] if isinstance(item, dict) else item
    return total


def of_operator(operator: str, left: Any, right: Any) -> int:
    if operator == "%" and isinstance(left, str):
        return of_call("format", left, right if isinstance(right, tuple) else [right])
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length()
        return _NUMBER_WEIGHT * (bits * right if operator == "**" else bits + right.bit_length())
    if operator == "*":
        times, repeated = (left, right) if isinstance(left, int) else (right, left)
        return weight(repeated) * times if isinstance(times, int) else 0
    return 0


def of_call(name: str, subject: Any, arguments: Sequence[Any]) -> int:
    """For a filter or a method: in how many places it inserts, times the most that it inserts."""
    if name not in _PLACES:
        return 0
    sizes = [abs(item) if isinstance(item, int) else weight(item) for item in arguments]
    if name.startswith("format"):
        sizes += _widths(str(subject))
    return _PLACES[name](subject, arguments) * max(sizes, default=0)


def _widths(format: str) -> Iterable[int]:
    return (int(digits[:12]) for digits in re.findall(r"[%:][^\d\s%:}]{0,4}(\d+)", format))


def _length(value: Any) -> int:
    return len(value) if hasattr(value, "__len__") else 1


def _occurrences(text: Any, arguments: Sequence[Any]) -> int:
    return str(text).count(str(arguments[0])) if arguments else 0


_PADDING = ("center", "ljust", "rjust", "zfill", "to_bytes")
_PLACES: dict[str, Callable[[Any, Sequence[Any]], int]] = {
    **dict.fromkeys(_PADDING, lambda *_: 1),
    **dict.fromkeys(("batch", "slice", "tojson"), lambda *_: _ITEM_WEIGHT),
    **dict.fromkeys(("join", "translate"), lambda subject, _: _length(subject)),
    **dict.fromkeys(("format", "format_map"), lambda text, _: sum(map(str(text).count, "%{"))),
    "round": lambda *_: _NUMBER_WEIGHT,
    "replace": _occurrences,
    "indent": lambda text, _: _occurrences(text, ["\n"]) + 1,
    "expandtabs": lambda text, _: _occurrences(text, ["\t"]),
}
