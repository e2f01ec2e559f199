"""The fields to extract, as a JSON schema in which each may be null and text is quoted."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from beamchat.chat.batch.records import as_text, fold, listed
from beamchat.chat.errors import UsageError

MAX_FIELDS = 100
QUOTE = "x-quote"

_NOT_QUOTED = {"enum", "const", "format", QUOTE}
_HOLD_SCHEMAS = ("anyOf", "oneOf", "items", "prefixItems")
_NAME_SCHEMAS = ("properties", "$defs", "definitions")


class Fields:
    def __init__(self, named: Sequence[tuple[str, str]], schema: Mapping[str, Any] | None) -> None:
        if named and schema is not None:
            raise UsageError("--field and --json-schema can't be combined: give one of them.")
        if schema is None:
            properties = {name: {"type": "string", "description": about} for name, about in named}
            schema = {"properties": properties}
        elif not isinstance(schema.get("properties"), Mapping):
            raise UsageError('To extract, the schema needs "properties": one for each field.')
        self._root = _with_quotes(schema)
        self._properties: dict[str, Any] = self._root["properties"]
        self.names = _checked([name for name, _ in named] or list(self._properties))

    def schema(self) -> dict[str, Any]:
        nullable = {n: {"anyOf": [each, {"type": "null"}]} for n, each in self._properties.items()}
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
        if not any("string" in str(each.get("type")) for each in self._kinds(name)):
            with suppress(ValueError, RecursionError):
                return json.loads(text.lower() if text.isalpha() else text)
        return text

    def _line(self, name: str) -> str:
        about = next((e["description"] for e in self._kinds(name) if e.get("description")), "")
        parts = filter(None, [str(about), ", ".join(map(as_text, self._choices(name)))])
        return f"{name}: {'; '.join(parts)}".removesuffix(": ")

    def _choices(self, name: str) -> list[Any]:
        lists = (each["enum"] for each in self._kinds(name) if isinstance(each.get("enum"), list))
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
                waiting += [schema.get(keyword) for keyword in ("anyOf", "oneOf", "allOf")]
                with suppress(KeyError, TypeError, ValueError):  # the grammar explains a bad one
                    _, place, defined = str(schema["$ref"]).split("/")
                    waiting.append(self._root[place][defined])


def _with_quotes(schema: Any) -> Any:
    """Each string that the schema leaves free becomes a quote."""
    if isinstance(schema, list):
        return [_with_quotes(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    changed = dict(schema)
    for keyword, held in schema.items():
        if keyword in _HOLD_SCHEMAS:
            changed[keyword] = _with_quotes(held)
        elif keyword in _NAME_SCHEMAS and isinstance(held, Mapping):
            changed[keyword] = {name: _with_quotes(each) for name, each in held.items()}
    if "string" in str(schema.get("type")) and not schema.keys() & _NOT_QUOTED:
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
