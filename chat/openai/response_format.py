"""The schema that a `response_format` asks for, wherever in it a client has put that."""

from typing import Any

from beamchat.chat.errors import InputError
from beamchat.chat.options.declarations import SEARCH_OPTIONS
from beamchat.chat.search.constraints.schema.dialects import unwrap

_LABELS = ("name", "strict", "metadata")  # of a wrapper, and no part of its schema
_ANNOTATIONS = ("description", "default", "examples", "example")
# Those that jsonschema has no check of its own for.
_MORE_KEYWORDS = (
    *("$defs", "definitions", "dependencies", "then", "else", "minContains", "maxContains"),
    *("nullable", "x-quote"),
)
_OTHER_SERVERS = ("grammar", "ebnf", "value")  # their words for a constraint


def schema_of(response_format: Any) -> Any:
    """None for plain text. Whatever else could shape the answer is in the schema, or refused."""
    match response_format:
        case {"type": "text", **rest}:
            if _held(rest):
                raise _malformed("has a schema, so its type should be json_schema, not text")
            return None
        case {"type": "json_object", **rest}:
            schema = _held(rest) or {}
            return {"type": "object"} | schema if "properties" in schema or not schema else schema
        case {"type": "json_schema", **rest}:
            if (held := _held(rest)) is not None:
                return held
            if isinstance(named := rest.get("json_schema"), dict) and "name" in named:
                return {"type": "object"}
    raise _malformed(
        "should have the type text, json_object, or json_schema with its schema under "
        "json_schema.schema"
    )


def _held(wrapper: dict[Any, Any]) -> dict[str, Any] | None:
    """The schema in a wrapper, with any keywords that lie beside it or in its place."""
    fields = {
        k: v for k, v in wrapper.items() if k not in _LABELS and (v is not None or k == "const")
    }
    if fields.get("type") in ("json_schema", "json_object"):  # the outer one's, said again
        del fields["type"]
    schema, inner = _take_object(fields, "schema"), _take_object(fields, "json_schema")
    if inner and (within := _held(inner)) is not None:
        if schema and within and schema != within:
            raise _malformed("has two schemas, which differ. Keep one")
        schema = schema or within
    keywords = {name: value for name, value in fields.items() if _is_keyword(name, value)}
    if not keywords:
        return schema
    if not schema:
        return fields
    schema = unwrap(schema)
    for name, value in keywords.items():
        if schema.get(name, value) != value:
            raise _malformed(f'has one "{name}" in its schema, and another beside it. Keep one')
    return schema | keywords


def _take_object(fields: dict[str, Any], name: str) -> dict[str, Any] | None:
    value = fields.pop(name, None)
    if value is None or isinstance(value, dict):
        return value
    raise _malformed(f'should have an object as its "{name}"')


def _is_keyword(name: str, value: object) -> bool:
    """Any other field is a label, such as an id, or is refused for seeming to ask for something."""
    if name in _ANNOTATIONS:
        return False
    from jsonschema import Draft202012Validator  # slow to import, and few requests come here

    if name in Draft202012Validator.VALIDATORS or name in _MORE_KEYWORDS:
        return True
    asks = isinstance(value, dict | list) or name in SEARCH_OPTIONS or name in _OTHER_SERVERS
    if asks and value and not name.startswith("x-"):
        raise _malformed(f'has "{name:.40}", which is not supported. Give a "schema"')
    return False


def _malformed(problem: str) -> InputError:
    return InputError(f'The "response_format" {problem}.')
