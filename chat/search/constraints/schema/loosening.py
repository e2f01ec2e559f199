"""The part of a schema that llguidance can hold. It admits every value that the whole does."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from beamchat.chat.search.constraints.grammar import SLOT, json_problem
from beamchat.chat.search.constraints.patterns import matches, without_assertions
from beamchat.chat.search.constraints.schema.formats import IN_GRAMMAR, PATTERNS
from beamchat.chat.search.constraints.schema.keywords import (
    NOTHING,
    QUOTE,
    TYPES,
    Schema,
    definition,
    map_subschemas,
)

MAX_UNORDERED = 100  # properties of one object; llguidance compares every two of their patterns
NOT_A_STRING = {"type": [kind for kind in TYPES if kind not in ("string", "integer")]}

_HELD = {
    *("$ref", "$defs", "allOf", "anyOf", "oneOf", "type", "enum", "const", "required"),
    *("properties", "patternProperties", "additionalProperties", "minProperties", "maxProperties"),
    *("items", "prefixItems", "minItems", "maxItems", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


def loosen(root: Schema, *, slots: bool = False, unordered: bool = False) -> Schema:
    """With `slots`, each string that must be a quote is held to SLOT alone.

    An object whose keys are all required has them in their order, unless `unordered`.
    """
    for any_order, intersect in (True, True), (False, True), (True, False), (False, False):
        loosened: Schema = _Loosener(root, slots, unordered, any_order, intersect).loosen(root)
        problem = json_problem(loosened)
        if not problem or "Unsatisfiable" in problem:
            break
    return loosened


@dataclass(frozen=True)
class _Loosener:
    root: Schema
    slots: bool
    unordered: bool
    any_order: bool  # for optional properties, whose patterns may overlap those of another branch
    intersect: bool  # rules with one another; it can't where they are recursive or intricate

    def loosen(self, schema: Schema, _: str = "") -> Any:
        if schema == NOTHING:
            return False
        held = {keyword: schema[keyword] for keyword in schema if keyword in _HELD}
        self._loosen_object(held, schema)
        held = map_subschemas(held, self.loosen)
        self._loosen_string(held, schema)
        if "oneOf" in held and "anyOf" in held:
            held["allOf"] = [*held.get("allOf", []), {"anyOf": held.pop("oneOf")}]
        # In the same position, since that decides the order of properties.
        held = {"anyOf" if keyword == "oneOf" else keyword: held[keyword] for keyword in held}
        if not self.intersect:
            held = _one_rule(held)
        if self.slots and schema.get(QUOTE):
            slot = {"type": "string", "pattern": f"^{SLOT}$"}
            return {"anyOf": [slot, {"allOf": [held, NOT_A_STRING]}]}
        return held

    def _loosen_string(self, held: Schema, schema: Schema) -> None:
        rules = [{"pattern": pattern} for pattern in _patterns(schema)]
        if schema.get("format") in IN_GRAMMAR:
            rules.append({"format": schema["format"]})
        if rules and self.intersect:
            held["allOf"] = [*held.get("allOf", []), *rules]
        elif rules and not held.keys() & {"minLength", "maxLength"}:
            held.update(rules[-1])

    def _loosen_object(self, held: Schema, schema: Schema) -> None:
        names = held.get("properties", {})
        patterns = held.pop("patternProperties", {})
        others = held.pop("additionalProperties", {})
        optional = names.keys() - held.get("required", ())
        if not _separable(tuple(patterns)) or (patterns and not self.intersect):
            patterns, others = {}, {}
        elif not names and not patterns and (key := self._key_pattern(schema)):
            patterns, others = {key: others}, NOTHING
        any_order = self.any_order and len(names) <= MAX_UNORDERED
        any_order &= bool(names if self.unordered else optional)
        if any_order and not any(matches(p, n) for p in patterns for n in names):
            # llguidance keeps `properties` in order, but takes patterns in any, and any number of
            # times. Which keys are missing and which are used up is then for `prefixes` to say.
            patterns = patterns | {_literal(name): part for name, part in names.items()}
            del held["properties"]
            held.pop("required", None)
        elif optional:
            held.pop("minProperties", None)
            held.pop("maxProperties", None)
        # Side by side, since llguidance reads them together only if no applicator comes between.
        if patterns:
            held["patternProperties"] = patterns
        if others:
            held["additionalProperties"] = others

    def _key_pattern(self, schema: Schema) -> str | None:
        rules = schema.get("propertyNames", {})
        if "$ref" in rules:
            rules = definition(self.root, rules["$ref"])
        lengths = f"^(?s:.{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}})$"
        bounded = rules.keys() & {"minLength", "maxLength"}
        return next(_patterns(rules), lengths if bounded else None)


def _patterns(schema: Schema) -> Iterator[str]:
    """Patterns that llguidance can follow, and that a string must match."""
    if "pattern" in schema and _separable((pattern := without_assertions(schema["pattern"]),)):
        yield pattern
    if schema.get("format") in PATTERNS:
        yield PATTERNS[schema["format"]]


@functools.lru_cache(maxsize=256)
def _separable(patterns: tuple[str, ...]) -> bool:
    """Whether llguidance can follow each of these patterns, and no text matches two."""
    return not patterns or not json_problem({"patternProperties": dict.fromkeys(patterns, True)})


def _literal(text: str) -> str:
    return "^" + re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) + "$"


def _one_rule(held: Schema) -> Schema:
    """Of the rules that a value must meet together, the one that says most about it."""
    if "$ref" in held:
        return {keyword: held[keyword] for keyword in ("$ref", "$defs") if keyword in held}
    own = {keyword: held[keyword] for keyword in held if keyword not in ("allOf", "anyOf")}
    if own.keys() - {"type", "required"} or own == held:
        return own
    return {"anyOf": held["anyOf"] if "anyOf" in held else held["allOf"][:1]}
