"""Looking into a schema as the user wrote it, descriptions and all."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

PARTS = ("anyOf", "oneOf", "allOf")
_HOLD_SCHEMAS = (*PARTS, "items", "prefixItems", "additionalProperties")
_NAME_SCHEMAS = ("properties", "$defs", "definitions")


class Shape:
    """All that some schemas say of one value: with their alternatives, and what they refer to."""

    def __init__(self, root: Mapping[str, Any], *schemas: Any) -> None:
        self._root = root
        self.kinds: list[Mapping[str, Any]] = []
        waiting = list(schemas)
        while waiting:
            if isinstance(schema := waiting.pop(0), list):
                waiting += schema
            elif isinstance(schema, Mapping) and all(schema is not seen for seen in self.kinds):
                self.kinds.append(schema)
                waiting += [*map(schema.get, PARTS), referred(schema, root)]

    @property
    def types(self) -> set[str]:
        """But for null."""
        return {str(name) for name in self._listed("type")} - {"null"}

    @property
    def choices(self) -> list[Any]:
        return [each for each in (*self._listed("enum"), *self.said("const")) if each is not None]

    @property
    def allows_null(self) -> bool:
        return "null" in self._listed("type") or None in self._listed("enum")

    @property
    def description(self) -> str:
        return str(next(filter(None, self.said("description")), ""))

    @property
    def members(self) -> list[str]:
        named = (each for each in self.said("properties") if isinstance(each, Mapping))
        return list({name: None for each in named for name in each})

    def member(self, name: str) -> "Shape":
        named = (each for each in self.said("properties") if isinstance(each, Mapping))
        own = [each[name] for each in named if name in each]
        return Shape(self._root, *(own or self.said("additionalProperties")))

    def item(self, place: int = 0) -> "Shape":
        placed = (each for key in ("prefixItems", "items") for each in self.said(key))
        own = [each[place : place + 1] for each in placed if isinstance(each, list)]
        return Shape(self._root, *(own if any(own) else self.said("items")))

    def said(self, keyword: str) -> list[Any]:
        return [each[keyword] for each in self.kinds if keyword in each]

    def _listed(self, keyword: str) -> Iterator[Any]:
        for held in self.said(keyword):
            yield from held if isinstance(held, list) else [held]


def referred(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Mapping[str, Any] | None:
    if "$ref" not in schema:
        return None
    with suppress(Unresolvable, AttributeError, TypeError, ValueError):  # the grammar explains it
        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(root))
        if isinstance(found := resolver.lookup(schema["$ref"]).contents, Mapping):
            return found
    return None


def with_parts(schema: Mapping[str, Any], change: Callable[[Any, str], Any]) -> dict[str, Any]:
    """Apply `change` to each schema directly inside this one, given the keyword that holds it."""
    changed = dict(schema)
    for keyword, held in schema.items():
        if keyword in _HOLD_SCHEMAS and isinstance(held, list):
            changed[keyword] = [change(each, keyword) for each in held]
        elif keyword in _HOLD_SCHEMAS:
            changed[keyword] = change(held, keyword)
        elif keyword in _NAME_SCHEMAS and isinstance(held, Mapping):
            changed[keyword] = {name: change(each, keyword) for name, each in held.items()}
    return changed
