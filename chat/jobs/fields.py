"""The fields to extract, as a JSON schema in which each may be null and text is quoted."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from beamchat.chat.batch.records import as_text, fold, listed
from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import SWITCH
from beamchat.chat.search.constraints.schema.keywords import QUOTE

MAX_FIELDS = 100

_NOT_QUOTED = {"enum", "const", "format", QUOTE}
_PARTS = ("anyOf", "oneOf", "allOf")
_HOLD_SCHEMAS = (*_PARTS, "items", "prefixItems", "additionalProperties")
_ANNOTATIONS = {"title", "description", "default", "examples", "$comment", QUOTE}
_NAME_SCHEMAS = ("properties", "$defs", "definitions")


class Fields:
    def __init__(self, named: Sequence[tuple[str, str]], schema: Mapping[str, Any] | None) -> None:
        if named and schema is not None:
            raise UsageError("--field and --json-schema can't be combined: give one of them.")
        if schema is None:
            properties = {name: {"type": "string", "description": about} for name, about in named}
            schema = {"properties": properties}
        elif "properties" not in schema and (model := _referred(schema, schema)):
            schema = {**model, **{key: held for key, held in schema.items() if key != "$ref"}}
        if not isinstance(schema.get("properties"), Mapping):
            raise UsageError('To extract, the schema needs "properties": one for each field.')
        typed = {name: _text_unless_said(each) for name, each in schema["properties"].items()}
        self._root = _with_quotes({**schema, "properties": typed})
        self._properties: dict[str, Any] = self._root["properties"]
        self.names = _checked([name for name, _ in named] or list(self._properties))

    def schema(self, text: str | None = None) -> dict[str, Any]:
        """Given the `text`, an optional field with listed values is held to what that mentions."""
        nullable = {n: {"anyOf": [each, {"type": "null"}]} for n, each in self._properties.items()}
        for name in filter(self._is_optional_choice, self.names if text is not None else ()):
            found = [each for each in self._choices(name) if _mentions(text, as_text(each))]
            words = re.findall(r"[^\W_]{4,}", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
            if found or not any(_mentions(text, word) for word in words):
                nullable[name] = {"enum": found or [None]}
        closed = {"type": "object", "required": self.names, "additionalProperties": False}
        return {**self._root, **closed, "properties": nullable}

    def described(self) -> str:
        """A line for each field, for the prompt."""
        return "\n".join(map(self._line, self.names))

    def is_quoted(self, name: str) -> bool:
        kinds = [each for each in self._kinds(name) if each.get("type") not in (None, "null")]
        return bool(kinds) and all(each.get(QUOTE) for each in kinds) and not self._choices(name)

    def typed(self, name: str, cell: Any) -> Any:
        """An example's cell as the schema would have it: a table holds only text."""
        if not (text := as_text(cell).strip()):
            return None
        for choice in self._choices(name):
            if fold(as_text(choice)) == fold(text):
                return choice
        types = str([each.get("type") for each in self._kinds(name)])
        if "string" in types:
            return text
        if "boolean" in types:
            with suppress(ValueError):
                return SWITCH.parse(text)
        with suppress(ValueError, RecursionError):
            value = json.loads(text.lower() if text.isalpha() else text)
            return int(value) if isinstance(value, float) and value.is_integer() else value
        return text

    def _line(self, name: str) -> str:
        about = next((e["description"] for e in self._kinds(name) if e.get("description")), "")
        parts = filter(None, [str(about), ", ".join(map(as_text, self._choices(name)))])
        return f"{name}: {'; '.join(parts)}".removesuffix(": ")

    def _is_optional_choice(self, name: str) -> bool:
        """One that the user's own schema insists on is a judgement, such as a text's mood."""
        kinds, required = list(self._kinds(name)), self._root.get("required")
        listing = [each for each in kinds if each.keys() & {"enum", "const"}]
        is_open = any(
            each.get("type") not in (None, "null") for each in kinds if each not in listing
        )
        allows_null = any(each.get("type") == "null" for each in kinds)
        allows_null |= any(None in e["enum"] for e in listing if isinstance(e.get("enum"), list))
        is_optional = allows_null or not (isinstance(required, list) and name in required)
        return bool(listing) and is_optional and not is_open

    def _choices(self, name: str) -> list[Any]:
        offered = (each.get("enum", [each.get("const")]) for each in self._kinds(name))
        lists = (choices for choices in offered if isinstance(choices, list))
        return [choice for choices in lists for choice in choices if choice is not None]

    def _kinds(self, name: str) -> Iterator[Mapping[str, Any]]:
        """The field's schema, and those that it offers as alternatives or refers to."""
        waiting, seen = [self._properties[name]], set()
        while waiting:
            if isinstance(schema := waiting.pop(0), list):
                waiting += schema
            elif isinstance(schema, Mapping) and id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                waiting += [*map(schema.get, _PARTS), _referred(schema, self._root)]


def _mentions(text: str | None, phrase: str) -> bool:
    """Whatever stands between its words. A longer word may have an ending, as "moderately" has."""
    words = re.findall(r"[^\W_]+", fold(phrase)) or [fold(phrase)]
    end = "" if words[-1].isalpha() and len(words[-1]) >= 4 else r"(?!\w)"
    pattern = r"(?<!\w)" + r"\W*".join(map(re.escape, words)) + end
    return re.search(pattern, fold(text or "")) is not None


def _referred(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Mapping[str, Any] | None:
    with suppress(KeyError, TypeError, ValueError):  # the grammar explains a bad one
        _, place, defined = str(schema["$ref"]).split("/")
        if isinstance(found := root[place][defined], Mapping):
            return found
    return None


def _text_unless_said(schema: Any) -> Any:
    schema = {} if schema is True else schema
    says_nothing = isinstance(schema, Mapping) and schema.keys() <= _ANNOTATIONS
    return {"type": "string", **schema} if says_nothing else schema


def _is_free(schema: Any) -> bool:
    """Whether neither the schema nor its parts say what a string must be."""
    if isinstance(schema, list):
        return all(map(_is_free, schema))
    if not isinstance(schema, Mapping):
        return True
    return not schema.keys() & {*_NOT_QUOTED, "$ref"} and _is_free([*map(schema.get, _PARTS)])


def _with_quotes(schema: Any) -> Any:
    """Each string that the schema leaves free becomes a quote."""
    if isinstance(schema, list):
        return [_with_quotes(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    changed = dict(schema)
    for keyword, held in schema.items():
        if keyword in _HOLD_SCHEMAS and (keyword != "allOf" or _is_free(schema)):
            changed[keyword] = _with_quotes(held)
        elif keyword in _NAME_SCHEMAS and isinstance(held, Mapping):
            changed[keyword] = {name: _with_quotes(each) for name, each in held.items()}
    if "string" in str(schema.get("type")) and _is_free(schema):
        changed[QUOTE] = True
    return changed


def _checked(names: list[str]) -> list[str]:
    if not 1 <= len(names) <= MAX_FIELDS:
        raise UsageError(
            f"Extracting takes 1 to {MAX_FIELDS} fields, not {len(names):,}. "
            "Give each with --field, or use --json-schema or --examples."
        )
    counts = Counter(map(fold, [*names, "error"]))
    if twice := [name for name in names if counts[fold(name)] > 1]:
        raise UsageError(f"Each field needs a name of its own, and not 'error': {listed(twice)}.")
    return names
