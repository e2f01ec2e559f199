"""From a schema to the constraint that its beams start with."""

import json
from collections.abc import Mapping
from typing import Any

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.grammar import json_grammar, json_problem
from beamchat.chat.search.constraints.schema.checked import CheckedJson
from beamchat.chat.search.constraints.schema.keywords import NOTHING, QUOTE, Schema, map_subschemas
from beamchat.chat.search.constraints.schema.loosening import NOT_A_STRING, loosen
from beamchat.chat.search.constraints.schema.parsing import JsonPlace
from beamchat.chat.search.constraints.schema.quoting import QuotingJson, can_finish, escape
from beamchat.chat.search.constraints.schema.reading import read_schema
from beamchat.chat.search.constraints.schema.validation import SchemaValidator
from beamchat.chat.search.constraints.spans import Spans
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.search.protocol import Task


def json_constraint(task: Task, spelling: Spelling, written: Mapping[str, Any]) -> Constraint:
    root, notices, has_quotes = read_schema(json.dumps(dict(written)))
    if not has_quotes:
        return _checked(spelling, root, None, task.dummy_space, notices)
    spans = Spans.of(task.quotable, spelling, escape)
    json_grammar(spelling, loosen(root), task.dummy_space)  # the schema's faults before the text's
    root = _without_impossible_quotes(spelling, root, spans)
    if json_problem(loosen(root)):
        raise ConstraintError(
            f'The text has nothing to quote that fits a required "{QUOTE}" string. '
            "Let that string be null, or loosen its rules."
        )
    slotted = json_grammar(spelling, loosen(root, slots=True), task.dummy_space)
    checked = _checked(spelling, root, spans, task.dummy_space, notices)
    return QuotingJson.start(spans, checked, slotted)


def _checked(
    spelling: Spelling, root: Schema, spans: Spans | None, space: str, notices: tuple[str, ...] = ()
) -> CheckedJson:
    def is_quote(text: str) -> bool:
        return spans is not None and spans.includes(escape(text).encode())

    place = JsonPlace.start(SchemaValidator(root, is_quote))
    return CheckedJson(spelling, json_grammar(spelling, loosen(root), space), place, notices)


def _without_impossible_quotes(spelling: Spelling, root: Schema, spans: Spans) -> Schema:
    """Rule out each string that no span fits, so that no beam sets out to write it."""

    def visit(schema: Schema, _: str = "") -> Schema:
        schema = map_subschemas(schema, visit)
        if not schema.get(QUOTE) or schema.keys() <= {QUOTE, "type"} or has_quote(schema):
            return schema
        rest = {"allOf": [schema, NOT_A_STRING]}
        return NOTHING if json_problem(loosen(rest | {"$defs": root["$defs"]})) else rest

    def has_quote(schema: Schema) -> bool:
        alone = {"allOf": [schema], "$defs": root["$defs"]}
        if json_problem(loosen(alone)) or not (marks := spelling.tokens.get(b'"')):
            return True  # there is no telling
        opened = _checked(spelling, alone, spans, "").after(marks[0])
        return opened is not None and can_finish(opened, spans) is not False

    return visit(root)
