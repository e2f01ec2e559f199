"""Asking the model for each text's fields."""

import dataclasses
import functools
import json
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from typing import Any

from beamchat.chat.batch.records import as_text, fold, listed, matching, to_json
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.verb import Answerer, Outcome, in_order
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import Notify, UsageError
from beamchat.chat.options.declarations import ExampleOptions, SearchOptions
from beamchat.chat.results import Result
from beamchat.chat.verbs.examples import Examples, Solved, as_turns, read_examples, text_of
from beamchat.chat.verbs.extract.fields import Fields, nullable
from beamchat.chat.verbs.extract.form import Form
from beamchat.chat.verbs.extract.numbers import plain

SEARCH = ("beams", "max_new_tokens", "json_schema")  # the options that a user may set
BEAMS = 2  # more fill in fields no better
# A second beam finds that an empty list is likelier than any one long list.
_WITH_FIGURES = {"beams": 1, "max_new_tokens": 2048}
CHECKED_EXAMPLES = 50
# Copying costs a model almost nothing, so a reward for length would make quotes run on.
_FIXED = {"preset": "extract", "length_penalty": 0.0, "think": False, "guard": False}
_FIXED["show_schema"] = False  # the prompt lists the fields

_INSTRUCTION = "Extract these fields from the text as JSON. Use null for any that it does not give."
# With no examples, a small model fills in every field. These show it that it need not. They are for
# plain fields only: after them, it leaves numbers and lists empty that the text does give.
_LESSONS = [
    (
        "title\nformat: hardback, paperback, e-book\nlength: short, long\nauthor\nsigned: yes, no",
        "Salt Roads is a paperback by Ada Finch.",
        {
            "title": "Salt Roads",
            "format": "paperback",
            "length": None,
            "author": "Ada Finch",
            "signed": None,
        },
    ),
    (
        "guest\nroom: single, double\nview: sea, garden\nbreakfast: yes, no\narrival\nphone",
        "Mr Oduya wants a room by the garden from Friday, without breakfast.",
        {
            "guest": "Mr Oduya",
            "room": None,
            "view": "garden",
            "breakfast": "no",
            "arrival": "Friday",
            "phone": None,
        },
    ),
]


class Extractor:
    def __init__(
        self,
        named: Sequence[tuple[str, str]],
        search: Mapping[str, Any],
        options: ExampleOptions,
        notify: Notify,
        system: str | None = None,
        settings: BatchSettings | None = None,
    ) -> None:
        """`named` are fields with what each is. Else the schema in `search` or the examples say."""
        if options.answer_column is not None:
            raise UsageError("extract takes no --answer-column: each field has a column.")
        schema = SearchOptions.of(search).json_schema
        names = Fields(named, schema).names if named or schema is not None else []
        solved = read_examples(options, notify, settings, {}, names, lambda example: example)
        if solved and not names:
            named = [(name, "") for name in solved[0].values if fold(name) != "id"]
        self.fields, self._notify = Fields(named, schema), notify
        self._examples = Examples(self._answered(solved), options, notify)
        self._is_plain = Form(self.fields, "").is_plain
        usual = {"beams": BEAMS} if self._is_plain else _WITH_FIGURES
        self._options = SearchOptions.of(
            {**usual, **search, **_FIXED, "json_schema": self.fields.root}
        )
        self._system = "\n\n".join(filter(None, [system, _INSTRUCTION]))

    def identity(self) -> dict[str, Any]:
        fields = {name: nullable(each) for name, each in self.fields.root["properties"].items()}
        return {"--field": fields} | self._examples.identity()

    def prompted(self, request: Request) -> Request:
        return self._asking(request)[1]

    def answerer(self, load: Callable[[], Answerer]) -> Answerer:
        """Its outcomes are the fields of each request's text, or errors."""
        self._examples.prepare()
        return functools.partial(self._outcomes, load())

    def compared(self, name: str, cell: Any) -> str:
        """A cell's value in one spelling, so that $12.50 is 12.5, and yes is true."""
        value = {name: self.fields.typed(name, cell)}
        if not self._is_plain:
            value = Form(self.fields, as_text(cell)).values(value, lambda _: None)
        return as_text(json.loads(to_json(value[name]), parse_float=lambda n: plain(Decimal(n))))

    def _outcomes(
        self, model: Answerer, requests: Iterable[Request]
    ) -> Generator[Outcome, None, None]:
        with closing(in_order(map(self._asking, requests), model)) as outcomes:
            for form, outcome in outcomes:
                if isinstance(outcome, Result):
                    outcome = form.values(json.loads(outcome.answers[0].text), self._notify)
                assert outcome is not None
                yield outcome

    def _asking(self, request: Request) -> tuple[Form, Request]:
        assert isinstance(request.prompt, list)
        system, fields, asked = self._system, self.fields.described(), request.prompt[-1]
        form = Form(self.fields, text_of(request), unguided=not self._examples.shots)
        if self._examples.shots or not self._is_plain:
            system, turns = f"{system}\n{fields}", [asked]
        else:
            lessons = (Solved("", _form(*lesson), {}, _json(found)) for *lesson, found in _LESSONS)
            turns = [turn for lesson in lessons for turn in as_turns(lesson)]
            turns.append(asked | {"content": _form(fields, asked["content"])})
        prompt = [{"role": "system", "content": system}, *turns]
        options = dataclasses.replace(self._options, json_schema=form.schema)
        made = Request(prompt, options, quotable=request.quotable or (text_of(request),))
        return form, self._examples.shown(made, None if self._is_plain else self._as_spelled)

    def _as_spelled(self, example: Solved) -> Solved:
        answer = Form(self.fields, example.text).answer(json.loads(example.answer))
        return dataclasses.replace(example, answer=_json(answer))

    def _answered(self, solved: Sequence[Solved]) -> list[Solved]:
        fields = self.fields
        columns = {name: matching(name, solved[0].values) for name in fields.names if solved}
        if missing := [name for name, found in columns.items() if not found]:
            raise UsageError(
                f"The examples need a column for each field, and lack {listed(missing)}."
            )
        rows = [{n: fields.typed(n, e.values[c[0]]) for n, c in columns.items()} for e in solved]
        self._check_sources(rows[:CHECKED_EXAMPLES], solved)
        return [dataclasses.replace(e, answer=_json(r)) for r, e in zip(rows, solved, strict=True)]

    def _check_sources(self, rows: Sequence[Mapping[str, Any]], solved: Sequence[Solved]) -> None:
        """A field whose examples are judgements could never be filled in as they are."""
        texts = [each.text for each in solved]
        answers = [(Form(self.fields, t).answer(r), t) for r, t in zip(rows, texts, strict=False)]
        for name in filter(self.fields.is_copied, self.fields.names):
            given = [(as_text(answer[name]), text) for answer, text in answers if answer[name]]
            if 2 * sum(fold(value) not in fold(text) for value, text in given) > len(given):
                self._notify(
                    f"{name!r:.40} is quoted from the text, but most of its examples are not. "
                    'In --json-schema, list its values as an "enum", or give it "x-quote": false.'
                )


def _form(fields: str, text: str) -> str:
    return f"Fields:\n{fields}\n\nText: {text}"


def _json(values: Mapping[str, Any]) -> str:
    return json.dumps(values, ensure_ascii=False)
