"""Pulling fields out of each text."""

import dataclasses
import json
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from beamchat.chat.batch.records import fold, listed, matching
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.verb import Answerer, Outcome
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import Notify, UsageError
from beamchat.chat.jobs.examples import Examples, Solved, as_turns, read_examples, text_of
from beamchat.chat.jobs.fields import Fields
from beamchat.chat.options.declarations import ExampleOptions, SearchOptions
from beamchat.chat.results import Result

SEARCH = ("beams", "max_new_tokens", "json_schema")  # the options that a user may set
BEAMS = 2  # more fill in fields no better
# Copying costs a model almost nothing, so a reward for length would make quotes run on.
_FIXED = {"preset": "extract", "length_penalty": 0.0, "think": False, "guard": False}
_FIXED["show_schema"] = False  # the prompt lists the fields

_INSTRUCTION = "Extract these fields from the text as JSON. Use null for any that it does not give."
# With no examples, a small model fills in every field. These show it that it need not.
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
        self.fields = Fields(named, schema)
        self._examples = Examples(self._answered(solved, notify), options)
        self._options = SearchOptions.of(
            {"beams": BEAMS, **search, **_FIXED, "json_schema": self.fields.schema()}
        )
        self._system = "\n\n".join(filter(None, [system, _INSTRUCTION]))

    def identity(self) -> dict[str, Any]:
        return {"--field": self.fields.schema()["properties"]} | self._examples.identity()

    def prompted(self, request: Request) -> Request:
        assert isinstance(request.prompt, list)
        system, fields, asked = self._system, self.fields.described(), request.prompt[-1]
        options = self._options
        if self._examples.shots:
            system, turns = f"{system}\n{fields}", [asked]
        else:
            lessons = (Solved("", _form(*lesson), {}, _json(found)) for *lesson, found in _LESSONS)
            turns = [turn for lesson in lessons for turn in as_turns(lesson)]
            turns.append(asked | {"content": _form(fields, asked["content"])})
            # Left to itself, it takes a list's first value whatever the text says.
            options = dataclasses.replace(options, json_schema=self.fields.schema(text_of(request)))
        prompt = [{"role": "system", "content": system}, *turns]
        quotable = request.quotable or (text_of(request),)
        return self._examples.shown(Request(prompt, options, quotable=quotable))

    def outcomes(
        self, model: Answerer, requests: Iterable[Request]
    ) -> Generator[Outcome, None, None]:
        """The fields of each request's text, or its error."""
        with closing(model(map(self.prompted, requests))) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Result):
                    found = json.loads(outcome.answers[0].text)
                    outcome = {n: None if found[n] == "" else found[n] for n in self.fields.names}
                yield outcome

    def _answered(self, solved: Sequence[Solved], notify: Notify) -> list[Solved]:
        fields = self.fields
        columns = {name: matching(name, solved[0].values) for name in fields.names if solved}
        if missing := [name for name, found in columns.items() if not found]:
            raise UsageError(
                f"The examples need a column for each field, and lack {listed(missing)}."
            )
        rows = [{n: fields.typed(n, e.values[c[0]]) for n, c in columns.items()} for e in solved]
        for name in filter(fields.is_quoted, columns):
            given = [(row[name], e.text) for row, e in zip(rows, solved, strict=True) if row[name]]
            if 2 * sum(fold(value) not in fold(text) for value, text in given) > len(given):
                notify(
                    f"{name!r:.40} is quoted from the text, but most of its examples are not. "
                    'List its values as an "enum" in --json-schema.'
                )
        return [dataclasses.replace(e, answer=_json(r)) for r, e in zip(rows, solved, strict=True)]


def _form(fields: str, text: str) -> str:
    return f"Fields:\n{fields}\n\nText: {text}"


def _json(values: Mapping[str, Any]) -> str:
    return json.dumps(values, ensure_ascii=False)
