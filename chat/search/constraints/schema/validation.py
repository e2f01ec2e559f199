"""Whether a finished value fits a schema, as the jsonschema library judges it."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from beamchat.chat.search.constraints.patterns import matches
from beamchat.chat.search.constraints.schema.formats import CHECKER
from beamchat.chat.search.constraints.schema.keywords import QUOTE, Schema, definition, subschemas


class SchemaValidator:
    """Validates the values of one search, and remembers its verdicts: beams share most values.

    It replaces the library's keywords that would match with `re`, which has no time limit, and its
    `multipleOf`, by which 19.99 is no multiple of 0.01.
    """

    def __init__(self, root: Schema, is_quote: Callable[[str], bool]) -> None:
        self.root = root
        self._verdicts: dict[tuple[int, int], tuple[bool, Any, Schema]] = {}
        self._member_verdicts: dict[tuple[int, int], tuple[bool, Any, Schema]] = {}
        members = _keyword("object", lambda value, _, schema: self.members_fit(value, schema))
        keywords = {
            "$ref": _keyword(None, lambda value, to, _: self.fits(value, definition(root, to))),
            QUOTE: _keyword("string", lambda text, marked, _: not marked or is_quote(text)),
            "pattern": _keyword("string", lambda text, pattern, _: matches(pattern, text)),
            "multipleOf": MULTIPLE_OF,
            "properties": members,
            "patternProperties": members,
            "additionalProperties": members,
            "unevaluatedProperties": _keyword("object", self._unevaluated_fit),
        }
        extended = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
        self._library = extended(root, format_checker=CHECKER, registry=Registry())

    def fits(self, value: Any, schema: Schema) -> bool:
        key = id(value), id(schema)
        if key not in self._verdicts:  # both are kept, so that neither id is used again
            self._verdicts[key] = self._library.evolve(schema=schema).is_valid(value), value, schema
        return self._verdicts[key][0]

    def members_fit(self, members: dict[str, Any] | list[Any], schema: Schema) -> bool:
        """Whether each member fits what the schema's own keywords ask of it."""
        key = id(members), id(schema)
        if key not in self._member_verdicts:
            pairs = members.items() if isinstance(members, dict) else enumerate(members)
            fit = all(self.fits(v, part) for at, v in pairs for part in member_schemas(schema, at))
            self._member_verdicts[key] = fit, members, schema
        return self._member_verdicts[key][0]

    def _unevaluated_fit(self, members: dict[str, Any], rule: Schema, schema: Schema) -> bool:
        evaluated = self._evaluated(members, schema)
        return all(self.fits(members[key], rule) for key in members.keys() - evaluated)

    def _evaluated(self, members: dict[str, Any], schema: Schema) -> set[str]:
        parts = list(subschemas(schema, {"allOf", "anyOf", "oneOf", "if"}))
        dependents = schema.get("dependentSchemas", {})
        parts += [dependents[key] for key in dependents if key in members]
        if "if" in schema:
            parts += subschemas(schema, {"then" if self.fits(members, schema["if"]) else "else"})
        if "$ref" in schema:
            parts.append(definition(self.root, schema["$ref"]))
        keys = {key for key in members if member_schemas(schema, key)}
        for part in parts:
            if self.fits(members, part):
                takes_all = "unevaluatedProperties" in part
                keys.update(members if takes_all else self._evaluated(members, part))
        return keys


def member_schemas(schema: Schema, key: str | int) -> list[Schema]:
    """What an object's or array's own keywords ask of one member."""
    if isinstance(key, int):
        return schema.get("prefixItems", [])[key : key + 1] or list(subschemas(schema, {"items"}))
    patterns = schema.get("patternProperties", {})
    parts = [patterns[pattern] for pattern in patterns if matches(pattern, key)]
    if key in schema.get("properties", ()):
        parts.append(schema["properties"][key])
    return parts or list(subschemas(schema, {"additionalProperties"}))


def _is_multiple(number: float, factor: float, _: Schema) -> bool:
    return Fraction(str(number)) % Fraction(str(factor)) == 0


def _keyword(kind: str | None, holds: Callable[[Any, Any, Schema], bool]) -> Callable[..., Any]:
    """A test of values of one type, given the keyword's value and its schema, for the library."""

    def errors(library: Any, rule: Any, value: Any, schema: Schema) -> Iterator[ValidationError]:
        if (kind is None or library.is_type(value, kind)) and not holds(value, rule, schema):
            yield ValidationError("does not fit")

    return errors


MULTIPLE_OF = _keyword("number", _is_multiple)
