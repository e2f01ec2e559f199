"""What the model fills in for one text.

Where a field is a number or a date, the model picks one of those that the text has, as the text
spells it. Copying is all that a small model does well; the value is looked up afterwards.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator, validators
from referencing import Registry

from beamchat.chat.batch.records import as_text, fold
from beamchat.chat.errors import Notify
from beamchat.chat.search.constraints.schema.dialects import modernize
from beamchat.chat.search.constraints.schema.keywords import QUOTE
from beamchat.chat.search.constraints.schema.validation import MULTIPLE_OF
from beamchat.chat.search.constraints.spans import units
from beamchat.chat.verbs.extract.dates import dates_in, moments_in, times_in
from beamchat.chat.verbs.extract.fields import NUMBERS, Fields, is_open, nullable, text_unless_said
from beamchat.chat.verbs.extract.numbers import Mention, numbers_in
from beamchat.chat.verbs.extract.shapes import PARTS, Shape, with_parts

_BARE = ("yes", "no", "true", "false")
_INTO_MEMBER = re.compile(r"(?<!\$defs)(?<!definitions)/properties/[^/]+(?=/)")
_FINDERS: dict[str, Callable[[str, str], dict[str, Mention]]] = {
    "number": lambda text, _: numbers_in(text),
    "date": dates_in,
    "date-time": moments_in,
    "time": lambda text, _: times_in(text),
}

_Validator = validators.extend(Draft202012Validator, {"multipleOf": MULTIPLE_OF})  # type: ignore[no-untyped-call]


class Form:
    def __init__(self, fields: Fields, text: str, *, unguided: bool = False) -> None:
        """`unguided`: the model sees no examples."""
        self._fields, self._text, self._unguided = fields, text, unguided
        self._find = functools.cache(lambda kind, about: _FINDERS[kind](text, about))
        self._offered: dict[int, dict[str, Mention]] = {}  # by the id of a part of the schema
        self.schema: dict[str, Any] = self._asking(fields.root)

    @property
    def is_plain(self) -> bool:
        """Whether each field is one quote or one listed value."""
        shapes = map(self._fields.shape.member, self._fields.names)
        return not self._offered and not any(each.types & {"array", "object"} for each in shapes)

    def values(self, answer: Any, notify: Notify) -> dict[str, Any]:
        """The model's answer, with values for spellings. Whatever is empty is None."""

        def value(said: Any, offered: Mapping[str, Mention]) -> Any:
            found, doubt = offered.get(said, Mention(said))
            if doubt:
                notify(doubt)
            return found

        found = self._changed(answer, self._fields.shape, value) or {}
        return {name: found.get(name) for name in self._fields.names}

    def answer(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What the model should answer to give these values."""

        def spelling(value: Any, offered: Mapping[str, Mention]) -> Any:
            return next((said for said in offered if offered[said].value == value), value)

        found = self._changed(values, self._fields.shape, spelling) or {}
        return {name: found.get(name) for name in self._fields.names}

    def _asking(self, schema: Any, keyword: str = "") -> Any:
        if not isinstance(schema, Mapping):
            return schema
        shape = Shape(self._fields.root, schema)
        if kind := _spelled_kind(shape):
            self._offered[id(schema)] = offered = self._fitting(schema, kind, shape.description)
            return {"enum": [*offered, None]}
        if keyword not in PARTS:
            schema = text_unless_said(schema)
        asking = with_parts(schema, self._asking)
        if isinstance(reference := schema.get("$ref"), str):
            asking["$ref"] = _INTO_MEMBER.sub(r"\g<0>/anyOf/0", reference)  # past `nullable`
        types = Shape({}, {"type": schema.get("type", [])}).types
        if "string" in types and keyword != "allOf" and is_open(shape):
            if types & NUMBERS and isinstance(schema["type"], list):  # a number is quoted too
                asking["type"] = [each for each in schema["type"] if each not in NUMBERS]
            asking[QUOTE] = True
        if "array" in types and not shape.said("prefixItems"):
            asking.setdefault("items", self._asking({}))
        if isinstance(members := asking.get("properties"), Mapping):
            asking["properties"] = {name: nullable(each) for name, each in members.items()}
            asking["properties"] |= dict(self._narrowed(shape)) if self._unguided else {}
            asking["required"] = list(members)
            # One of several parts would shut out the others' members.
            if not keyword or (keyword != "allOf" and len(shape.members) == len(members)):
                asking["additionalProperties"] = False
        elif "object" in types and not shape.members:
            asking.setdefault("additionalProperties", self._asking({}))
        return asking

    def _narrowed(self, shape: Shape) -> Iterator[tuple[str, Any]]:
        required = [
            name for each in shape.said("required") if isinstance(each, list) for name in each
        ]
        for name in shape.kinds[0]["properties"]:
            if _is_optional_choice(member := shape.member(name), name in required):
                yield name, {"enum": [*_supported(name, member.choices, self._text), None]}

    def _fitting(self, schema: Mapping[str, Any], kind: str, about: str) -> dict[str, Mention]:
        """The text's mentions whose values the schema allows."""
        validator = _Validator(self._fields.root, registry=Registry())
        fits = validator.evolve(schema=modernize(dict(schema))).is_valid
        found = self._find(kind, about if kind.startswith("date") else "")
        return {
            said: each for said, each in found.items() if each.value is None or fits(each.value)
        }

    def _changed(
        self, held: Any, shape: Shape, change: Callable[[Any, Mapping[str, Mention]], Any]
    ) -> Any:
        if isinstance(held, Mapping):
            members = {n: self._changed(each, shape.member(n), change) for n, each in held.items()}
            return members if any(each is not None for each in members.values()) else None
        if isinstance(held, list):
            items = [self._changed(each, shape.item(n), change) for n, each in enumerate(held)]
            filled = [each for each in items if each is not None]
            return (items if filled and shape.said("prefixItems") else filled) or None
        if held is None or held == "":
            return None
        tables = (self._offered.get(id(each), {}) for each in reversed(shape.kinds))
        return change(held, {said: each for table in tables for said, each in table.items()})


def _is_optional_choice(shape: Shape, required: bool) -> bool:
    """One that the schema insists on is a judgement, such as a text's mood."""
    others = [each for each in shape.kinds if not each.keys() & {"enum", "const"}]
    is_closed = bool(shape.choices) and all(each.get("type") in (None, "null") for each in others)
    return is_closed and all(shape.said(QUOTE)) and (shape.allows_null or not required)


def _supported(name: str, choices: list[Any], text: str) -> list[Any]:
    """Those that the text has, as whole words; failing that all, if it names the field.

    With no examples, a small model takes some listed value whatever the text says, and is as sure
    of it. A bare yes or no may be about anything, and the code IT is not the word "it". What
    follows the field's name and a colon may be a value in other words.
    """
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    named = any(_has_words(text, word) for word in words if len(word) > 3 or len(words) == 1)
    found = [each for each in choices if _has_value(text, as_text(each))]
    given = re.search(rf"(?i)\b{'[ _-]?'.join(words)} ?[:：](.{{0,40}})", text)
    if given and not any(_has_value(re.split("[.;]", given[1])[0], as_text(e)) for e in found):
        return choices
    return found or (choices if named else [])


def _has_value(text: str, value: str) -> bool:
    is_code = re.fullmatch("[A-Z]{2}", value)
    return (not is_code or value in text) and fold(value) not in _BARE and _has_words(text, value)


def _has_words(text: str, phrase: str) -> bool:
    """Whatever stands between them."""
    wanted, found = (
        [unit for unit in units(fold(each)) if any(map(str.isalnum, unit))] or [fold(each)]
        for each in (phrase, text)
    )
    return f" {' '.join(wanted)} " in f" {' '.join(found)} "


def _spelled_kind(shape: Shape) -> str | None:
    """Which finder offers this value, if any does."""
    if not shape.types or not is_open(shape) or shape.said(QUOTE):
        return None
    if shape.types <= NUMBERS:
        return "number"
    formats = {str(each) for each in shape.said("format")}
    is_one = shape.types == {"string"} and len(formats) == 1 and formats <= _FINDERS.keys()
    return formats.pop() if is_one else None
