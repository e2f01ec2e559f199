"""A call's arguments, as JSON that fits the tool's schema."""

import functools
import json
from contextlib import suppress
from typing import Any, NamedTuple

from beamchat.chat.errors import UsageError
from beamchat.chat.search.constraints.grammar import json_grammar, json_problem
from beamchat.chat.search.constraints.schema.checked import CheckedJson
from beamchat.chat.search.constraints.schema.keywords import NOTHING, Schema, map_subschemas
from beamchat.chat.search.constraints.schema.loosening import loosen
from beamchat.chat.search.constraints.schema.parsing import JsonPlace
from beamchat.chat.search.constraints.schema.reading import read_schema
from beamchat.chat.search.constraints.schema.validation import SchemaValidator
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.tools.offer import MAX_TOOLS, Tool

_ANY_OBJECT = {"type": "object", "additionalProperties": True}


class Arguments(NamedTuple):
    """As far as they are written."""

    json: CheckedJson
    text: bytes = b""

    def after(self, token: int) -> "Arguments | None":
        following, text = self.json.after(token), self.json.spelling.token_bytes[token]
        return Arguments(following, self.text + text) if following else None

    def plus(self, text: bytes) -> "Arguments | None":
        longer: Arguments | None = self
        for token in self.json.spelling.longest_tokens(text):
            longer = longer and longer.after(token)
        return longer if longer and len(longer.text) == len(self.text) + len(text) else None


def no_arguments_yet(spelling: Spelling, tool: Tool, space: str = "") -> Arguments:
    root, loosened, _ = _usable(tool.parameters)
    place = JsonPlace.start(SchemaValidator(root, is_quote=lambda _: True))
    return Arguments(CheckedJson(spelling, json_grammar(spelling, loosened, space), place))


def schema_notices(tool: Tool) -> list[str]:
    problem = _usable(tool.parameters)[2]
    return [f"Not all of the schema of {tool.name!r} is enforced: {problem}"] if problem else []


@functools.lru_cache(maxsize=2 * MAX_TOOLS)
def _usable(parameters: str) -> tuple[Schema, Schema, str]:
    """The schema, its grammar's, and any fault. Whoever sends a tool seldom wrote it, and can't
    mend it, so a fault costs only the rules of the argument that has it."""
    written = json.loads(parameters) | {"type": "object"}
    try:
        return *_read(written), ""
    except UsageError as error:
        problem = str(error).removeprefix("--json-schema ").removeprefix("can't be used: ")
    bare = {key: written[key] for key in ("type", "$defs", "definitions") if key in written}

    def sound(name: str, rules: Any) -> Any:
        with suppress(UsageError):
            _read(bare | {"properties": {name: rules}, "required": [name]})
            return rules
        return {}

    with suppress(UsageError, AttributeError, KeyError, TypeError):
        properties = {name: sound(name, rules) for name, rules in written["properties"].items()}
        required = [name for name in properties if name in (written.get("required") or ())]
        return *_read(bare | {"properties": properties, "required": required}), problem
    return *_read(_ANY_OBJECT), problem


def _read(written: Schema) -> tuple[Schema, Schema]:
    root = _closed(read_schema(json.dumps(written)).root)
    # With its keys in any order, a required one that is impossible would be missed.
    if problem := json_problem(loosen(root)):
        raise UsageError(f"{problem}.")
    return root, loosen(root, unordered=True)


def _closed(root: Schema) -> Schema:
    """JSON Schema admits keys that it doesn't name, unless told not to. A function would fail.

    Where one object has the keys of several schemas, none of them can be closed.
    """
    merges = []

    def close(schema: Schema, path: str = "") -> Schema:
        sources = schema.keys() & {"properties", "$ref", "anyOf", "oneOf", "dependentSchemas"}
        branches = [key for key in ("then", "else") if schema.get(key, {}).keys() - {"required"}]
        merges.append(len(sources) + len(branches) + len(schema.get("allOf", ())) > 1)
        named = schema.get("properties", {})
        takes_none = path == "$defs/0" and schema.keys() <= {"type", "properties", "required"}
        is_open = schema.keys() & {"additionalProperties", "patternProperties", "minProperties"}
        schema = map_subschemas(schema, close)
        if (named or takes_none) and not is_open and named.keys() >= {*schema.get("required", ())}:
            schema["additionalProperties"] = NOTHING
        return schema

    closed = close(root)
    return root if any(merges) else closed
