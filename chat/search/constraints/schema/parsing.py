"""JSON, parsed and checked piece by piece as a beam writes it. The grammar sees to its syntax."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from typing import Any

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search.constraints.patterns import HALF_WRITTEN
from beamchat.chat.search.constraints.schema.keywords import Schema
from beamchat.chat.search.constraints.schema.prefixes import (
    MAX_LISTED,
    OpenContainer,
    Unknown,
    applicable,
    listed_values,
)
from beamchat.chat.search.constraints.schema.validation import SchemaValidator

MAX_NESTING = 48  # of an answer; validation is recursive


class JsonPlace:
    """A place between two pieces of JSON. A piece is a key, a scalar, a bracket or a comma."""

    def __init__(
        self, validator: SchemaValidator, outer: Schema, containers: tuple[OpenContainer, ...]
    ) -> None:
        self._validator = validator
        self._outer = outer
        self._containers = containers
        self._following: dict[bytes, JsonPlace | None] = {}  # beams share most of their places

    @classmethod
    def start(cls, validator: SchemaValidator) -> "JsonPlace":
        """The answer is read as the one item of an array, so that every value is a member."""
        return cls(validator, {"items": validator.root}, (OpenContainer([]),))

    @property
    def finished(self) -> bool:
        """Whether the whole answer has been read, and so has been found to fit."""
        return bool(self._containers[0].members)

    @property
    def depth(self) -> int:
        """How many objects and arrays are open."""
        return len(self._containers) - 1

    @property
    def at_key(self) -> bool:
        members, key = self._containers[-1]
        return isinstance(members, dict) and key is None

    @property
    def has_optional_keys(self) -> bool:
        schemas = self._applicable(*self._containers) or []
        required = {key for schema in schemas for key in schema.get("required", ())}
        return any(schema.get("properties", {}).keys() - required for schema in schemas)

    def after(self, piece: bytes) -> "JsonPlace | None":
        if piece == b",":
            return None if self.choices == [] else self
        if piece not in self._following:
            containers = self._containers_after(piece)
            place = JsonPlace(self._validator, self._outer, containers) if containers else None
            self._following[piece] = place
        return self._following[piece]

    def may_begin(self, begun: bytes) -> bool:
        """Whether the next key or scalar may begin so."""
        if self.choices is not None and begun[:1] in b'"tfn':  # a number has many spellings
            return any(choice.startswith(begun) for choice in self.choices)
        if self.at_key or not begun.startswith(b'"') or not self._has_string_rules:
            return True
        return self._applicable(*self._containers, _decode(begun)) is not None

    @functools.cached_property
    def choices(self) -> list[bytes] | None:
        """The keys or values that may come next, if they are few."""
        choices = self._keys() if self.at_key else self._values()
        if choices is None:
            return None
        return [json.dumps(choice, ensure_ascii=False).encode() for choice in choices]

    def _keys(self) -> list[str] | None:
        *outer, inner = self._containers
        if self._applicable(*outer, inner._replace(key=Unknown.UNLISTED)) is not None:
            return None
        schemas = self._applicable(*self._containers) or []
        named = {key for schema in schemas for key in self._named_keys(schema)}
        return [key for key in named if self._with_key(key)]

    def _named_keys(self, schema: Schema) -> Iterator[str]:
        yield from schema.get("properties", ())
        yield from schema.get("required", ())
        for needs in schema.get("dependentRequired", {}).values():
            yield from needs
        if "propertyNames" in schema:
            for part in applicable(self._validator, schema["propertyNames"], (Unknown.ANY,)) or ():
                yield from (key for key in listed_values(part) or () if isinstance(key, str))

    def _values(self) -> list[Any] | None:
        if self._applicable(*self._containers, Unknown.UNLISTED) is not None:
            return None
        listed = [value for schema in self._next_schemas for value in listed_values(schema) or ()]
        if len(listed) > MAX_LISTED:
            return None
        return [value for value in listed if self._with_value(self._containers, value)]

    @functools.cached_property
    def _next_schemas(self) -> list[Schema]:
        return self._applicable(*self._containers, Unknown.ANY) or []

    @functools.cached_property
    def _has_string_rules(self) -> bool:
        return any(schema.keys() & {"pattern", "maxLength"} for schema in self._next_schemas)

    def _containers_after(self, piece: bytes) -> tuple[OpenContainer, ...] | None:
        if piece in (b"{", b"["):
            opened = (*self._containers, OpenContainer({} if piece == b"{" else []))
            doomed = len(self._containers) > MAX_NESTING or self._applicable(*opened) is None
            return None if doomed else opened
        if piece in (b"}", b"]"):
            return self._with_value(self._containers[:-1], self._containers[-1].members)
        try:
            value = json.loads(piece)
        except ValueError:  # an unfinished number, or more digits than Python reads
            return None
        if value in (math.inf, -math.inf):
            return None
        return self._with_key(value) if self.at_key else self._with_value(self._containers, value)

    def _with_key(self, key: str) -> tuple[OpenContainer, ...] | None:
        *outer, inner = self._containers
        changed = (*outer, inner._replace(key=key))
        doomed = key in inner.members or self._applicable(*changed, Unknown.ANY) is None
        return None if doomed else changed

    def _with_value(
        self, containers: tuple[OpenContainer, ...], value: Any
    ) -> tuple[OpenContainer, ...] | None:
        changed = (*containers[:-1], containers[-1].plus(value))
        return None if self._applicable(*changed) is None else changed

    def _applicable(self, *unfinished: OpenContainer | str | Unknown) -> list[Schema] | None:
        try:
            return applicable(self._validator, self._outer, unfinished)
        except RecursionError:
            raise ConstraintError("The schema's references go too deep to follow.") from None


def _decode(begun: bytes) -> str:
    """The text of an unfinished string, which may end within a character or an escape."""
    for cut in range(len("\\u000") + 1):
        with contextlib.suppress(ValueError):
            text: str = json.loads(begun[: len(begun) - cut].decode() + '"')
            return text + HALF_WRITTEN if cut else text
    return ""


def advance(place: JsonPlace, begun: bytes, text: bytes) -> tuple[JsonPlace, bytes] | None:
    """Read more text, given the piece that has begun. None if the answer can no longer fit."""
    for index in range(len(text)):
        byte, pieces = text[index : index + 1], []
        if begun.startswith(b'"'):
            escaped = (len(begun) - len(begun.rstrip(b"\\"))) % 2
            begun += byte
            if byte == b'"' and not escaped:
                pieces, begun = [begun], b""
        elif byte in b"{}[],":
            pieces, begun = [begun, byte] if begun else [byte], b""
        elif byte not in b": ":
            begun += byte
        for piece in pieces:
            if not (following := place.after(piece)):
                return None
            place = following
    return (place, begun) if not begun or place.may_begin(begun) else None
