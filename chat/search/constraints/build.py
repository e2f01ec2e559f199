"""From a task's options to the constraint that its beams start with."""

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.choice import Choice, encode_choices
from beamchat.chat.search.constraints.grammar import json_grammar, regex_grammar
from beamchat.chat.search.constraints.quote import Quote, QuotingJson
from beamchat.chat.search.constraints.require import Required
from beamchat.chat.search.constraints.schema import Schema, check_schema, with_slots
from beamchat.chat.search.constraints.spans import Spans
from beamchat.chat.search.constraints.spelling import Spelling, spelling_of
from beamchat.chat.search.protocol import Task


def build_constraint(task: Task) -> Constraint:
    spelling = spelling_of(task.tokenizer)
    shape = _shape(task, spelling)
    if shape and not shape.complete and not shape.allowed().any():
        raise ConstraintError("No text that this model can write meets the constraint.")
    if shape and not task.options.require:
        return shape
    return Required.start(spelling, task.options.require, task.dummy_space, shape)


def _shape(task: Task, spelling: Spelling) -> Constraint | None:
    """The constraint that dictates the whole answer, if there is one."""
    options = task.options
    if options.choice:
        return Choice(spelling, list(encode_choices(task)))
    if options.regex is not None:
        return regex_grammar(spelling, options.regex, task.dummy_space)
    if options.json_schema is not None:
        return _json(task, spelling, options.json_schema)
    if options.quote:
        spans = Spans.of(task.quotable, spelling)
        return Quote(spelling, spans.preceded_by(task.dummy_space.encode()))
    return None


def _json(task: Task, spelling: Spelling, schema: Schema) -> Constraint:
    check_schema(schema)
    grammar = json_grammar(spelling, schema, task.dummy_space)
    if (slotted := with_slots(schema)) == schema:
        return grammar
    slots = json_grammar(spelling, slotted, task.dummy_space)
    return QuotingJson.start(spelling, task.quotable, grammar, slots)
