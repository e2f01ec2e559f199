"""From a task's options to the constraint that its beams start with."""

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.choice import Choice, encode_choices
from beamchat.chat.search.constraints.quote import Quote
from beamchat.chat.search.constraints.require import Required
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
        # Here and below, because llguidance and jsonschema are slow to import.
        from beamchat.chat.search.constraints.grammar import regex_grammar

        return regex_grammar(spelling, options.regex, task.dummy_space)
    if options.json_schema is not None:
        from beamchat.chat.search.constraints.schema.build import json_constraint

        return json_constraint(task, spelling, options.json_schema)
    if options.quote:
        spans = Spans.of(task.quotable, spelling)
        return Quote(spelling, spans.preceded_by(task.dummy_space.encode()))
    return None
