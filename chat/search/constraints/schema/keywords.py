"""JSON Schema's keywords, and ways to walk a schema.

Past `reading`, every schema is a dict in the 2020-12 dialect, with no annotations. The outermost is
{"$ref": ..., "$defs": ...}, and every reference names one of those definitions.
"""

from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

NOTHING: Schema = {"type": []}  # the schema `false`
QUOTE = "x-quote"
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]

# Keywords by what they hold: a schema, a list of them, or one for each name.
ONE_SCHEMA = {
    *("items", "contains", "unevaluatedItems", "not", "if", "then", "else"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
}
SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas"}
# Those whose schemas apply to the value itself, not to its members.
IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}


def definition(root: Schema, reference: str) -> Schema:
    target: Schema = root["$defs"][reference.rpartition("/")[2]]
    return target


def types_of(schema: Schema) -> list[str]:
    types = schema.get("type", TYPES)
    return [types] if isinstance(types, str) else list(types)


def map_subschemas(schema: Schema, change: Callable[[Any, str], Any]) -> Schema:
    """Apply `change` to each schema directly inside this one, given the path from here to it."""
    changed = dict(schema)
    for keyword, held in schema.items():
        if keyword in ONE_SCHEMA:
            changed[keyword] = change(held, keyword)
        elif keyword in SCHEMA_LISTS:
            changed[keyword] = [change(part, f"{keyword}/{i}") for i, part in enumerate(held)]
        elif keyword in SCHEMA_MAPS or keyword == "$defs":
            changed[keyword] = {name: change(held[name], f"{keyword}/{name}") for name in held}
    return changed


def subschemas(schema: Schema, keywords: set[str]) -> Iterator[Schema]:
    """The schemas directly under these keywords."""
    for keyword, held in schema.items():
        if keyword not in keywords:
            continue
        if keyword in ONE_SCHEMA:
            yield held
        else:
            yield from held if keyword in SCHEMA_LISTS else held.values()
