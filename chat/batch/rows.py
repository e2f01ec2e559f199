"""Turns each record into a request for the engine, or into the reason why it can't be one."""

import difflib
import functools
import itertools
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from beamchat.chat.batch import openai_lines
from beamchat.chat.batch.reading import read_records
from beamchat.chat.batch.records import Record, as_text, listed, matching, to_json
from beamchat.chat.batch.row_options import RowOptions
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.source import UNDECODED, Source
from beamchat.chat.batch.tables import UNNAMED
from beamchat.chat.batch.template import CHOICES, RowTemplate, list_choices
from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.errors import BeamchatError, InputError
from beamchat.chat.options.declarations import SEARCH_OPTIONS, SearchOptions
from beamchat.chat.prompt.messages import Message, check_messages, with_system

LOOK_AHEAD = 100  # rows searched for a readable one, which shows what kind of file this is


@dataclass(frozen=True)
class Row:
    id: str
    record: Record
    request: Request | BeamchatError
    openai: bool  # whether it gets a line of OpenAI's Batch API


class RowReader:
    """One pass over the input. Flags that don't fit it are refused here, before any row is used."""

    def __init__(self, source: Source, settings: BatchSettings, options: RowOptions) -> None:
        self._options = options
        self._notify = source.notify
        self._template = None if settings.template is None else RowTemplate(settings.template)
        self._wanted = [] if settings.prompt_column is None else [settings.prompt_column]
        if self._template:
            self._wanted = [name for name in self._template.names if name != CHOICES]
        self._format, records = read_records(source, self._wanted, settings)
        self._is_json = self._format in ("json", "jsonl")

        head: list[Record] = []
        for record in itertools.islice(records, LOOK_AHEAD):
            head.append(record)
            if record.fields:
                break
        if not head:
            raise InputError(f"There are no rows in {source.name}.")
        self._first = head[-1].fields
        self.records = itertools.chain(head, records)

    def __iter__(self) -> Iterator[Row]:
        for number, record in enumerate(self.records, 1):
            fields = record.fields
            ordinary = fields.keys() & {"prompt", "messages"}
            openai = openai_lines.is_request(fields) or (
                openai_lines.is_request(self._first) and not ordinary
            )
            own_id = next(iter(matching("custom_id" if openai else "id", fields)), "")
            row_id = as_text(fields.get(own_id)) if own_id else ""
            request: Request | BeamchatError
            try:
                request = self._request(record, openai)
            except BeamchatError as error:
                request = error.with_traceback(None)
            yield Row(row_id if row_id.strip() else str(number), record, request, openai)

    def _request(self, record: Record, openai: bool) -> Request:
        if record.problem:
            raise InputError(record.problem)
        fields = record.fields
        if UNDECODED.search(to_json(fields)):
            raise InputError("The row has bytes that are not text. Give the file's --encoding.")
        if openai:
            return self._openai_request(fields)
        spare = self._spare(fields)
        options, system = self._options.with_own(self._own_options(spare)), spare.get("system")
        if self._template:
            return self._filled(self._template, fields, options, system)
        if self._is_json and not self._wanted and fields.get("messages") is not None:
            if fields.get("prompt") is not None:
                raise InputError('The row has both "prompt" and "messages". Keep one of them.')
            return Request(_chat(fields["messages"], system), options)
        return Request(_turn(self._prompt(fields), system), options)

    def _openai_request(self, fields: Mapping[str, Any]) -> Request:
        if not openai_lines.is_request(fields):
            raise InputError('A request needs a "custom_id" and a "body".')
        if self._template or self._wanted:
            raise InputError("--template and --prompt-column don't apply to OpenAI requests.")
        messages, own = openai_lines.read_request(fields, self._notify)
        return Request(_chat(messages), self._options.with_own(own, widen=True))

    def _spare(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """What a JSON row may set for itself. A field that the prompt is made of is only data."""
        if not self._is_json:
            return {}
        names = self._wanted if self._template else [self._prompt_name(fields)]
        used = {key for name in names for key in matching(name, fields)}
        return {key: v for key, v in fields.items() if key not in used and v is not None}

    def _own_options(self, spare: Mapping[str, Any]) -> dict[str, Any]:
        for key in spare:
            if key not in SEARCH_OPTIONS and (near := _nearest_option(key[:40])):
                self._notify(f'The rows\' "{key:.40}" is kept as data. The option is "{near}".')
        return {key: value for key, value in spare.items() if key in SEARCH_OPTIONS}

    def _prompt_name(self, fields: Mapping[str, Any]) -> str:
        """The column that was asked for, else "prompt", else the only one."""
        if self._wanted:
            return self._wanted[0]
        if matching("prompt", fields) or (self._is_json and fields.get("messages") is not None):
            return "prompt"
        named = [key for key in self._first if not key.startswith(UNNAMED)] or list(self._first)
        return named[0] if len(named) == 1 and named[0] not in ("id", "messages") else "prompt"

    def _prompt(self, fields: Mapping[str, Any]) -> str:
        name = self._prompt_name(fields)
        if isinstance(self._field(name, fields), dict | list):
            raise InputError(f'The row\'s {name!r:.40} should be text. A chat goes in "messages".')
        if not (prompt := self._text(name, fields)).strip():
            raise InputError(f"The row's {name!r:.40} is empty.")
        return prompt

    def _filled(
        self,
        template: RowTemplate,
        fields: Mapping[str, Any],
        options: SearchOptions,
        system: object,
    ) -> Request:
        given = {CHOICES: list_choices(options.choice)} if options.choice else {}
        if CHOICES in template.names and not (given or matching(CHOICES, fields)):
            raise InputError("The template has {choices}: give --choice or --choices-file.")
        values = {name: self._text(name, fields) for name in template.names if name not in given}
        quotable = tuple(value for value in values.values() if value.strip())
        if values and not quotable:
            raise InputError(f"The row's {listed(values)} is empty.")
        blanked = template.fill(dict.fromkeys(values, BLANK) | given)
        prompt = _turn(template.fill(values | given), system)
        return Request(prompt, options, quotable=quotable, blanked=blanked)

    def _field(self, name: str, fields: Mapping[str, Any]) -> Any:
        keys = ["prompt"] if self._format == "text" else matching(name, fields)
        if len(keys) != 1:
            hint = "" if self._wanted else " Pick one with --prompt-column, or use --template."
            problem = "several fields named" if keys else "no"
            raise InputError(f"The row has {problem} {name!r:.40}, among [{listed(fields)}].{hint}")
        return fields[keys[0]]

    def _text(self, name: str, fields: Mapping[str, Any]) -> str:
        text = _composed(as_text(self._field(name, fields)))
        return text if self._is_json else text.strip()  # only JSON shows that a space is meant


def _turn(prompt: str, system: object) -> list[Message]:
    return _chat([{"role": "user", "content": prompt}], system)


def _chat(messages: object, system: object = None) -> list[Message]:
    chat = with_system(check_messages(messages), as_text(system) or None)
    return [message | {"content": _composed(message["content"])} for message in chat]


def _composed(text: str) -> str:
    """Accents joined to their letters, as in the text that models learn from."""
    return unicodedata.normalize("NFC", text)


@functools.lru_cache(maxsize=1024)
def _nearest_option(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), SEARCH_OPTIONS, 1, cutoff=0.8)), None)
