"""From the schema that a user wrote to a checked one, in the form that `keywords` describes."""

import difflib
import functools
import graphlib
import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from beamchat.chat.errors import UsageError
from beamchat.chat.search.constraints.patterns import compile_pattern
from beamchat.chat.search.constraints.schema.dialects import modernize, unwrap
from beamchat.chat.search.constraints.schema.formats import FORMATS
from beamchat.chat.search.constraints.schema.keywords import (
    IN_PLACE,
    NOTHING,
    ONE_SCHEMA,
    QUOTE,
    SCHEMA_LISTS,
    SCHEMA_MAPS,
    TYPES,
    Schema,
    definition,
    map_subschemas,
    subschemas,
    types_of,
)

MAX_DEPTH = 40  # of schemas within schemas
MAX_NOTICES = 5

_NAMES = {"type": "array", "items": {"type": "string"}}
_COUNT = {"type": "integer", "minimum": 0}
_COUNTED = ("Length", "Items", "Properties", "Contains")
# Each keyword that has an effect, and what its value must be.
_RULES: dict[str, Schema] = {
    **{keyword: {} for keyword in ("const", *ONE_SCHEMA)},
    **{keyword: {"type": "array"} for keyword in ("enum", *SCHEMA_LISTS)},
    **{keyword: {"type": "object"} for keyword in SCHEMA_MAPS},
    **{keyword: {"type": "string"} for keyword in ("$ref", "pattern", "format")},
    **{keyword: {"type": "boolean"} for keyword in ("uniqueItems", "nullable", QUOTE)},
    **{bound: {"type": "number"} for bound in ("minimum", "exclusiveMinimum")},
    **{bound: {"type": "number"} for bound in ("maximum", "exclusiveMaximum")},
    **{end + what: _COUNT for end in ("min", "max") for what in _COUNTED},
    "multipleOf": {"type": "number", "exclusiveMinimum": 0},
    "type": {"if": {"type": "array"}, "then": {"items": {"enum": TYPES}}, "else": {"enum": TYPES}},
    "required": _NAMES,
    "dependentRequired": {"type": "object", "additionalProperties": _NAMES},
}
_WELL_FORMED = Draft202012Validator({"properties": _RULES})
_KEYWORDS = {
    *_RULES,
    *("$schema", "$id", "id", "$anchor", "$comment", "$defs", "definitions", "dependencies"),
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly"),
    *("writeOnly", "contentEncoding", "contentMediaType", "contentSchema", "discriminator"),
    *("additionalItems", "externalDocs", "xml"),
}
_UNSUPPORTED = {"$dynamicRef", "$recursiveRef", "x-guidance", "extends", "disallow", "divisibleBy"}


class ReadSchema(NamedTuple):
    root: Schema
    notices: tuple[str, ...]  # about what has no effect
    has_quotes: bool


@functools.lru_cache(maxsize=16)  # the rows of a batch share their schema
def read_schema(text: str) -> ReadSchema:
    reader = _SchemaReader(unwrap(json.loads(text)))
    return ReadSchema(reader.read(), tuple(reader.notices.values()), bool(reader.quoted))


class _SchemaReader:
    def __init__(self, document: Schema) -> None:
        self._document = document
        self._dialect = specification_with(str(document.get("$schema")), default=DRAFT202012)
        self._targets: list[tuple[Any, str, Any]] = []  # as written, its path, and its resolver
        self._numbers: dict[int, int] = {}  # of each target, by its id
        self.quoted: list[tuple[Schema, str]] = []
        self.notices: dict[str, str] = {}  # by the word that each is about

    def read(self) -> Schema:
        # An empty registry, with no way to retrieve: a reference can't leave the document.
        resource = self._dialect.create_resource(self._document)
        registry: Registry[Any] = Registry()
        try:
            resolver = registry.resolver_with_root(resource)
        except (AttributeError, TypeError):
            raise _refusal("its id must be a URI", "#") from None
        root: Schema = {"$ref": self._define(self._document, "#", resolver), "$defs": {}}
        for number, target in enumerate(self._targets):  # which grows as references are met
            root["$defs"][str(number)] = self._read(*target, depth=0)
        self._check_for_circles(root)
        for schema, path in self.quoted:
            if not _admits_free_string(schema, root):
                raise _refusal(f'"{QUOTE}" belongs on a string that has no "enum" or "const"', path)
        return root

    def _read(self, written: Any, path: str, resolver: Any, depth: int) -> Schema:
        if depth > MAX_DEPTH:
            raise UsageError(f"--json-schema nests more than {MAX_DEPTH} levels deep.")
        if isinstance(written, bool):
            return {} if written else NOTHING
        if not isinstance(written, dict):
            raise _refusal(f"a schema must be an object, not {json.dumps(written):.40}", path)
        if depth and isinstance(written.get("$id", written.get("id")), str):
            try:
                resolver = resolver.in_subresource(self._dialect.create_resource(written))
            except (AttributeError, ValueError):
                raise _refusal("its id must be a URI", path) from None
        schema = map_subschemas(
            self._rules(modernize(written), path),
            lambda part, step: self._read(part, f"{path}/{step}", resolver, depth + 1),
        )
        if "$ref" in schema:
            schema["$ref"] = self._follow(schema["$ref"], path, resolver)
        if schema.get("not") == {}:  # as Zod writes `false`
            return NOTHING
        if schema.get(QUOTE):
            self.quoted.append((schema, path))
        return {"anyOf": [schema, {"type": "null"}]} if schema.pop("nullable", False) else schema

    def _rules(self, schema: Schema, path: str) -> Schema:
        """Check a schema's own keywords, and keep those that have an effect."""
        for error in _WELL_FORMED.iter_errors(schema):
            raise _refusal(f'in "{error.path[0]}", {error.message:.120}', path)
        for keyword in schema:
            if keyword in _UNSUPPORTED:
                raise _refusal(f"the keyword {keyword!r} is not supported", path)
            if keyword not in _KEYWORDS:
                self._note("keyword", keyword, _KEYWORDS, path)
        if "format" in schema and schema["format"] not in FORMATS:
            self._note("format", schema["format"], FORMATS, path)
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
            compile_pattern(pattern)
        return {keyword: schema[keyword] for keyword in schema if keyword in _RULES}

    def _note(self, kind: str, word: str, known: Collection[str], path: str) -> None:
        if word in self.notices or len(self.notices) == MAX_NOTICES:
            return
        near = difflib.get_close_matches(word, known, n=1, cutoff=0.8)
        # Tools make up formats and `x-` keywords freely, so those are noted only as misspellings.
        if near or (kind == "keyword" and not word.startswith("x-")):
            hint = f" Did you mean {near[0]!r}?" if near else ""
            self.notices[word] = (
                f"The schema's {kind} {word!r:.80} is unknown, and has no effect "
                f"(at {path!r:.120}).{hint}"
            )

    def _follow(self, reference: str, path: str, resolver: Any) -> str:
        try:
            found = resolver.lookup(reference)
        except (Unresolvable, AttributeError, TypeError, ValueError):  # or a malformed id
            problem = f"{reference!r:.120} is not within the schema, and nothing is fetched"
            raise _refusal(problem, path) from None
        return self._define(found.contents, reference, found.resolver)

    def _define(self, target: Any, path: str, resolver: Any) -> str:
        if id(target) not in self._numbers:
            self._numbers[id(target)] = len(self._targets)
            self._targets.append((target, path, resolver))
        return f"#/$defs/{self._numbers[id(target)]}"

    def _check_for_circles(self, root: Schema) -> None:
        """A schema may refer to itself for a member of a value, but not for the same value."""
        graph = {int(name): set(_referred_in_place(part)) for name, part in root["$defs"].items()}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            _, path, _ = self._targets[error.args[1][0]]
            raise _refusal('a "$ref" leads back to itself', path) from None


def _referred_in_place(schema: Schema) -> Iterator[int]:
    if "$ref" in schema:
        yield int(schema["$ref"].rpartition("/")[2])
    for part in subschemas(schema, IN_PLACE):
        yield from _referred_in_place(part)


def _admits_free_string(schema: Schema, root: Schema) -> bool:
    pending, visited = [schema], set()
    while pending:
        part = pending.pop()
        if id(part) in visited or "string" not in types_of(part) or part.keys() & {"enum", "const"}:
            continue
        visited.add(id(part))
        branches = list(subschemas(part, {"allOf", "anyOf", "oneOf"}))
        branches += [definition(root, part["$ref"])] if "$ref" in part else []
        if not branches:
            return True
        pending += branches
    return False


def _refusal(problem: str, path: str) -> UsageError:
    return UsageError(f"--json-schema can't be used: {problem} (at {path!r:.120}).")
