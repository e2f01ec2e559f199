"""The fields to extract, as a JSON schema in which each may be null and text is quoted."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from beamchat.chat.batch.records import as_text, fold, listed
from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import SWITCH
from beamchat.chat.search.constraints.schema.keywords import QUOTE
from beamchat.chat.search.constraints.schema.reading import read_schema
from beamchat.chat.verbs.extract.shapes import PARTS, Shape, referred, with_parts

MAX_FIELDS = 100
DESCRIBED_LEVELS = 4  # a schema may hold itself
NUMBERS = {"number", "integer"}

_NOT_QUOTED = {"enum", "const", "format", QUOTE}
_ANNOTATIONS = {"title", "description", "default", "examples", "$comment", QUOTE}


class Fields:
    def __init__(self, named: Sequence[tuple[str, str]], schema: Mapping[str, Any] | None) -> None:
        if named and schema is not None:
            raise UsageError("--field and --json-schema can't be combined: give one of them.")
        if schema is None:
            properties = {name: {"type": "string", "description": about} for name, about in named}
            schema = {"properties": properties}
        elif "properties" not in schema and (model := referred(schema, schema)):
            schema = {**model, **{key: held for key, held in schema.items() if key != "$ref"}}
        if not isinstance(schema.get("properties"), Mapping):
            raise UsageError('To extract, the schema needs "properties": one for each field.')
        # Refused now if malformed: the grammar never sees the rules of a number or a date.
        read_schema(json.dumps({**schema, "type": "object"}))
        typed = {name: text_unless_said(each) for name, each in schema["properties"].items()}
        self.root: dict[str, Any] = _with_quotes({**schema, "type": "object", "properties": typed})
        self.names = _checked([name for name, _ in named] or list(typed))
        self.shape = Shape(self.root, self.root)

    def described(self) -> str:
        """A line for each field, for the prompt."""
        return "\n".join(_line(name, self.shape.member(name)) for name in self.names)

    def is_copied(self, name: str) -> bool:
        """Whether the field is one value, which the text has to spell out."""
        shape = self.shape.member(name)
        return bool(shape.types) and shape.types <= {"string", *NUMBERS} and is_open(shape)

    def typed(self, name: str, cell: Any) -> Any:
        """An example's cell as the schema would have it: a table holds only text."""
        if not (text := as_text(cell).strip()):
            return None
        shape = self.shape.member(name)
        for choice in shape.choices:
            if fold(as_text(choice)) == fold(text):
                return choice
        if "string" in shape.types:
            return text
        if "boolean" in shape.types:
            with suppress(ValueError):
                return SWITCH.parse(text)
        with suppress(ValueError, RecursionError):
            value = json.loads(text.lower() if text.isalpha() else text)
            return int(value) if isinstance(value, float) and value.is_integer() else value
        return text


def text_unless_said(schema: Any) -> Any:
    schema = {} if schema is True else schema
    says_nothing = isinstance(schema, Mapping) and schema.keys() <= _ANNOTATIONS
    return {"type": "string", **schema} if says_nothing else schema


def nullable(schema: Any) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "null"}]}


def is_open(shape: Shape) -> bool:
    """Whether the value is the text's to give. ISO's P3D is never in one."""
    return not shape.choices and all(shape.said(QUOTE)) and "duration" not in shape.said("format")


def _line(name: str, shape: Shape, level: int = 0) -> str:
    """An object's members follow it, indented."""
    is_list = "array" in shape.types
    each = shape.item() if is_list else shape
    parts = [shape.description, "a list" * is_list, ", ".join(map(as_text, each.choices))]
    own = "  " * level + f"{name}: {'; '.join(filter(None, parts))}".removesuffix(": ")
    members = each.members if level < DESCRIBED_LEVELS else []
    return "\n".join([own, *(_line(member, each.member(member), level + 1) for member in members)])


def _is_free(schema: Any) -> bool:
    """Whether neither the schema nor its parts say what a string must be."""
    if isinstance(schema, list):
        return all(map(_is_free, schema))
    if not isinstance(schema, Mapping):
        return True
    return not schema.keys() & {*_NOT_QUOTED, "$ref"} and _is_free([*map(schema.get, PARTS)])


def _with_quotes(schema: Any) -> Any:
    """Each string that the schema leaves free becomes a quote."""
    if not isinstance(schema, Mapping):
        return schema
    free = _is_free(schema)
    changed = with_parts(
        schema, lambda part, keyword: _with_quotes(part) if free or keyword != "allOf" else part
    )
    return changed | {QUOTE: True} if free and "string" in str(schema.get("type")) else changed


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
