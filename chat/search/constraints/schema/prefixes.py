"""Whether an unfinished value may yet fit a schema, so that a doomed beam is dropped early.

When in doubt, it may: a finished value is validated in any case.
"""

import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

from beamchat.chat.search.constraints.patterns import may_match
from beamchat.chat.search.constraints.schema.keywords import NOTHING, Schema, definition, types_of
from beamchat.chat.search.constraints.schema.validation import SchemaValidator, member_schemas

MAX_LISTED = 256  # values that are tried one by one

_OPENERS = {"additionalProperties", "patternProperties"}
_ANYTHING: Schema = {}
_UNIQUE = {"uniqueItems": True}


class Unknown(enum.Enum):
    """A key or value that is still to be written."""

    ANY = enum.auto()
    UNLISTED = enum.auto()  # any but those that the schema names


class OpenContainer(NamedTuple):
    """An object or array that has not been closed."""

    members: Any  # a dict or list of the finished ones, which is never changed
    key: str | Unknown | None = None  # of the member being written; None in an array

    def plus(self, value: Any) -> "OpenContainer":
        if isinstance(self.members, list):
            return OpenContainer([*self.members, value])
        return OpenContainer(self.members | {self.key: value})

    @property
    def keys(self) -> set[Any]:
        return {*self.members, self.key} - {None}


# What is unfinished, each within the one before. A str is the beginning of a string.
Unfinished = tuple[OpenContainer | str | Unknown, ...]


def applicable(
    validator: SchemaValidator, schema: Schema, unfinished: Unfinished
) -> list[Schema] | None:
    """The schemas that may apply to the innermost unfinished value, or None if it is doomed."""
    found = _PrefixCheck(validator, unfinished).visit(schema, 0)
    return None if found is None else list(found.values())


def listed_values(schema: Schema) -> list[Any] | None:
    """Every value that the schema could admit, if it names them or they are few."""
    if "const" in schema or "enum" in schema:
        return [schema["const"]] if "const" in schema else list(schema["enum"])
    if set(types := types_of(schema)) <= {"boolean", "null"}:
        return [True, False, None]
    if types == ["integer"] and schema.keys() >= {"minimum", "maximum"}:
        low, high = int(schema["minimum"]), int(schema["maximum"])
        return list(range(low, high + 1)) if high - low < 16 else None
    return None


_Found = dict[int, Schema]  # by id, since many branches may lead to one schema


class _PrefixCheck:
    def __init__(self, validator: SchemaValidator, unfinished: Unfinished) -> None:
        self._validator = validator
        self._fits = validator.fits
        self._unfinished = unfinished
        self._visited: dict[tuple[int, int], _Found | None] = {}

    def visit(self, schema: Schema, depth: int) -> _Found | None:
        if (key := (id(schema), depth)) not in self._visited:
            self._visited[key] = self._visit(schema, depth)
        return self._visited[key]

    def _visit(self, schema: Schema, depth: int) -> _Found | None:
        value = self._unfinished[depth]
        if not self._may_fit(value, schema):
            return None
        innermost = depth + 1 == len(self._unfinished)
        found = {id(schema): schema} if innermost else {}
        # Each entry is a set of alternatives, of which one must remain.
        demands = [(parts, depth) for parts in self._in_place(value, schema)]
        if isinstance(value, OpenContainer) and not innermost:
            key = value.key if isinstance(value.key, str) else len(value.members)
            demands += [([part], depth + 1) for part in member_schemas(schema, key)]
        for parts, at in demands:
            remaining = [seen for part in parts if (seen := self.visit(part, at)) is not None]
            if not remaining:
                return None
            for seen in remaining:
                found |= seen
        return None if _is_unevaluated(value, schema, found) else found

    def _in_place(self, value: object, schema: Schema) -> Iterator[list[Schema]]:
        if "$ref" in schema:
            yield [definition(self._validator.root, schema["$ref"])]
        yield from ([part] for part in schema.get("allOf", ()))
        yield from (schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema)
        if isinstance(value, OpenContainer) and isinstance(value.members, dict):
            dependents = schema.get("dependentSchemas", {})
            yield from ([dependents[key]] for key in dependents if key in value.keys)
            if "if" in schema:
                yield [schema["if"], _ANYTHING]  # no demand, but it may name keys
                yield [schema.get(branch, _ANYTHING) for branch in self._branches(value, schema)]

    def _branches(self, value: OpenContainer, schema: Schema) -> list[str]:
        if self._is_sure_to_fit(value, schema["if"]):
            return ["then"]
        undecided = self._validator.members_fit(value.members, schema["if"])
        return ["then", "else"] if undecided else ["else"]

    def _may_fit(self, value: OpenContainer | str | Unknown, schema: Schema) -> bool:
        """Judge by the schema's own keywords."""
        if value is Unknown.ANY:
            return schema != NOTHING
        if value is Unknown.UNLISTED:
            return listed_values(schema) is None
        if isinstance(value, str):
            if "string" not in types_of(schema) or len(value) > schema.get("maxLength", len(value)):
                return False
            return may_match(schema.get("pattern", ""), value)
        kind, listed = type(value.members), listed_values(schema)
        if ("object" if kind is dict else "array") not in types_of(schema):
            return False
        if listed is not None and kind not in map(type, listed):
            return False
        if not self._validator.members_fit(value.members, schema):
            return False
        if kind is dict:
            return self._object_may_fit(value, schema)
        return self._array_may_fit(value.members, schema)

    def _array_may_fit(self, items: list[Any], schema: Schema) -> bool:
        if schema.keys() >= {"contains", "maxContains"}:
            contained = sum(self._fits(item, schema["contains"]) for item in items)
            if contained > schema["maxContains"]:
                return False
        return not schema.get("uniqueItems") or self._fits(items, _UNIQUE)

    def _object_may_fit(self, value: OpenContainer, schema: Schema) -> bool:
        keys, required = value.keys, set(schema.get("required", ()))
        for key, needs in schema.get("dependentRequired", {}).items():
            required.update(needs if key in keys else ())
        if "maxProperties" in schema and len(keys | required) > schema["maxProperties"]:
            return False
        if "not" in schema and self._is_sure_to_fit(value, schema["not"]):
            return False
        if sum(self._is_sure_to_fit(value, part) for part in schema.get("oneOf", ())) > 1:
            return False
        names = schema.get("propertyNames")
        if isinstance(value.key, str):
            return not names or self._fits(value.key, names)
        if value.key is Unknown.UNLISTED:
            # A model's own keys wait for the required ones, or it might never come to those.
            closed = schema.get("additionalProperties") == NOTHING
            if not required <= keys or (closed and not schema.get("patternProperties")):
                return False
            return not names or applicable(self._validator, names, (value.key,)) is not None
        return True

    def _is_sure_to_fit(self, value: OpenContainer, schema: Schema) -> bool:
        """Whether the object fits whatever is added to it."""
        if schema.keys() == {"$ref"}:
            return self._is_sure_to_fit(value, definition(self._validator.root, schema["$ref"]))
        if schema.keys() == {"anyOf"}:
            return any(self._is_sure_to_fit(value, part) for part in schema["anyOf"])
        return (
            schema.keys() <= {"type", "properties", "required"}
            and "object" in types_of(schema)
            and value.keys.issuperset(schema.get("required", ()))
            and value.members.keys() >= schema.get("properties", {}).keys()
            and self._validator.members_fit(value.members, schema)
        )


def _is_unevaluated(value: object, schema: Schema, found: _Found) -> bool:
    """Whether an unlisted key is one that `unevaluatedProperties` forbids."""
    return (
        schema.get("unevaluatedProperties") == NOTHING
        and isinstance(value, OpenContainer)
        and value.key is Unknown.UNLISTED
        and all(_OPENERS.isdisjoint(part) for part in found.values())
    )
