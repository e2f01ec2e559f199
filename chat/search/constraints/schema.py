"""Checking a JSON schema, and finding the strings in it that must be quotes."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from beamchat.chat.errors import UsageError
from beamchat.chat.search.constraints.grammar import SLOT
from beamchat.chat.search.constraints.patterns import check_pattern

Schema = Mapping[str, Any]

MAX_DEPTH = 40  # of schemas within schemas
QUOTE = "x-quote"

_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_BRANCHES = {"anyOf", "allOf", "oneOf"}
_SCHEMAS = {"items", "prefixItems", "additionalItems", "additionalProperties", *_BRANCHES}
_RULES = {
    *("type", "enum", "const", "$ref", "required", "minProperties", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "minLength", "maxLength", "pattern", "format", QUOTE),
}
_ANNOTATIONS = {
    *("$schema", "$id", "id", "$anchor", "$comment", "title", "description", "default"),
    *("examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
}
_STAY_IN_PLACE = {QUOTE, "$defs", "definitions", *_ANNOTATIONS}  # references may lead to them
_NOT_STRINGS = ["null", "boolean", "number", "array", "object"]
_KEYWORDS = _SCHEMAS_BY_NAME | _SCHEMAS | _RULES | _ANNOTATIONS


def check_schema(schema: Schema) -> None:
    """Refuse what would not be enforced. llguidance passes over a keyword that it doesn't know."""

    def check(part: Schema, path: str) -> Schema:
        for keyword in part:
            _check_keyword(keyword, path)
        check_pattern(str(part.get("pattern", "")), "--json-schema")
        if not isinstance(quoted := part.get(QUOTE, False), bool):
            raise _refusal(f'"{QUOTE}" must be true or false', path)
        if quoted and not _admits_free_string(part, schema):
            raise _refusal(f'"{QUOTE}" belongs on a string that has no "enum" or "const"', path)
        return part

    _rewrite(schema, check)


def with_slots(schema: Schema) -> Schema:
    """The schema with each string that must be a quote held to SLOT alone."""

    def hold(part: Schema, path: str) -> Schema:
        if not part.get(QUOTE):
            return part
        rules = {keyword: part[keyword] for keyword in part if keyword not in _STAY_IN_PLACE}
        slot = {"type": "string", "pattern": f"^{SLOT}$"}
        anything_else = {"allOf": [rules, {"type": _NOT_STRINGS}]}
        in_place = {keyword: part[keyword] for keyword in part if keyword not in rules}
        return in_place | {"anyOf": [slot, anything_else]}

    return _rewrite(schema, hold)


def _rewrite(schema: Schema, change: Callable[[Schema, str], Schema]) -> Schema:
    """Apply `change` to the schema and to every schema in it, given its path."""

    def visit(part: Any, path: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise UsageError(f"--json-schema nests more than {MAX_DEPTH} levels deep.")
        if isinstance(part, list):
            return [visit(item, f"{path}/{i}", depth + 1) for i, item in enumerate(part)]
        if not isinstance(part, Mapping):
            return part
        changed = dict(change(part, path))
        for keyword, value in changed.items():
            inside = f"{path}/{keyword}"
            if keyword in _SCHEMAS:
                changed[keyword] = visit(value, inside, depth + 1)
            elif keyword in _SCHEMAS_BY_NAME and isinstance(value, Mapping):
                changed[keyword] = {n: visit(value[n], f"{inside}/{n}", depth + 1) for n in value}
        return changed

    rewritten: Schema = visit(schema, "#", 0)
    return rewritten


def _check_keyword(keyword: str, path: str) -> None:
    if keyword in _KEYWORDS:
        return
    near = difflib.get_close_matches(keyword, _KEYWORDS, n=1, cutoff=0.85)
    if near or not keyword.startswith("x-") or keyword == "x-guidance":  # others' extensions pass
        hint = f" Did you mean {near[0]!r}?" if near else " Remove it."
        raise _refusal(f"the keyword {keyword!r:.80} is not supported", path, hint)


def _admits_free_string(schema: Schema, root: Schema) -> bool:
    pending: list[Any] = [schema]
    visited: set[int] = set()
    while pending:
        part = pending.pop()
        if not isinstance(part, Mapping) or id(part) in visited:
            continue
        visited.add(id(part))
        kinds = part.get("type", "string")
        if "string" not in (kinds if isinstance(kinds, list) else [kinds]):
            continue
        if "enum" in part or "const" in part:
            continue
        lists = (part[keyword] for keyword in _BRANCHES if isinstance(part.get(keyword), list))
        branches = [branch for listed in lists for branch in listed]
        branches += [_resolve(str(part["$ref"]), root)] if "$ref" in part else []
        if not branches:
            return True
        pending += branches
    return False


def _resolve(reference: str, root: Schema) -> Any:
    """What a JSON pointer names. Any other reference is llguidance's to follow or refuse."""
    part: Any = root if reference == "#" or reference.startswith("#/") else {}
    for name in unquote(reference).split("/")[1:]:
        name = name.replace("~1", "/").replace("~0", "~")
        part = part.get(name, {}) if isinstance(part, Mapping) else {}
    return part


def _refusal(problem: str, path: str, hint: str = "") -> UsageError:
    return UsageError(f"--json-schema can't be used: {problem} (at {path:.120}).{hint}")
