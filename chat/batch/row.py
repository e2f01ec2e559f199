"""Turns each record into a request for the engine, or into the reason why it can't be one."""

import dataclasses
import difflib
import functools
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from beamchat.chat.batch.read.number_formats import formatted
from beamchat.chat.batch.read.source import InputFile, read_records
from beamchat.chat.batch.read.table import UNNAMED
from beamchat.chat.batch.records import (
    MAX_COLUMNS,
    CellError,
    Record,
    as_text,
    listed,
    matching,
    to_json,
)
from beamchat.chat.batch.settings import CHOICES, BatchSettings
from beamchat.chat.engine.request import BLANK, Request
from beamchat.chat.errors import BeamchatError, InputError, Notify, UsageError
from beamchat.chat.openai.requests import read_body
from beamchat.chat.options.declarations import (
    CHECKING,
    SEARCH_OPTIONS,
    SearchOptions,
    without_idle_judging,
)
from beamchat.chat.options.overrides import idle_narrowing, is_foreign, overridable, overridden
from beamchat.chat.prompt.messages import Message, check_messages, with_system
from beamchat.chat.textfiles import UNDECODED
from beamchat.chat.tools.offer import TOOL_FIELDS, read_tools

LOOK_AHEAD = 100  # rows searched for a readable one, which shows what kind of file this is
MAX_ROW_TEMPERATURE = 5  # above it the answer is noise, so the field must mean something else

_SETTABLE = {*SEARCH_OPTIONS, *TOOL_FIELDS, "system"}  # by a JSON row, for itself


@dataclass(frozen=True)
class Row:
    id: str
    record: Record
    request: Request | BeamchatError
    openai: bool  # whether it gets a line of OpenAI's Batch API
    younger: Collection[str] = ()  # the options that came after its batch began


class RowWording:
    """How a row's fields become a prompt: one column as it is, or several in a template."""

    def __init__(self, settings: BatchSettings, format: str) -> None:
        self._settings, self._format = settings, format
        self.is_json = format in ("json", "jsonl")

    def request(
        self, fields: Mapping[str, Any], column: str, options: SearchOptions, system: object = None
    ) -> Request:
        """`column` is read if there is no template."""
        if not (template := self._settings.row_template):
            return Request(_turn(self._prompt(column, fields), system), options)
        between = "; " if any("," in choice for choice in options.choice) else ", "
        given = {CHOICES: between.join(options.choice)} if options.choice else {}
        if CHOICES in template.names and not (given or matching(CHOICES, fields)):
            raise InputError("The template has {choices}: give --choice or --choices-file.")
        values = {name: self._text(name, fields) for name in template.names if name not in given}
        quotable = tuple(value for value in values.values() if value.strip())
        if values and not quotable:
            raise InputError(f"The row's {listed(values)} is empty.")
        blanked = template.fill(dict.fromkeys(values, BLANK) | given)
        prompt = _turn(template.fill(values | given), system)
        return Request(prompt, options, quotable=quotable, blanked=blanked)

    def _prompt(self, name: str, fields: Mapping[str, Any]) -> str:
        if isinstance(self._field(name, fields), dict | list):
            raise InputError(f'The row\'s {name!r:.40} should be text. A chat goes in "messages".')
        if not (prompt := self._text(name, fields)).strip():
            raise InputError(f"The row's {name!r:.40} is empty.")
        return prompt

    def _field(self, name: str, fields: Mapping[str, Any]) -> Any:
        keys = ["prompt"] if self._format == "text" else matching(name, fields)
        if len(keys) != 1:
            named, flag = self._settings.named_columns, self._settings.column_flag
            hint = "" if named else f" Pick one with {flag}, or use --template."
            problem = "several fields named" if keys else "no"
            raise InputError(f"The row has {problem} {name!r:.40}, among [{listed(fields)}].{hint}")
        return fields[keys[0]]

    def _text(self, name: str, fields: Mapping[str, Any]) -> str:
        if isinstance(value := self._field(name, fields), CellError):
            raise InputError(f"The row's {name!r:.40} holds an error, not a value: {value:.60}.")
        text = unicodedata.normalize("NFC", as_text(value))
        return text if self.is_json else text.strip()  # only JSON shows that a space is meant


class RowOptions:
    """`named` is what the user gave.

    A resumed batch has `kept` the defaults that it began with, and heeds no `younger` options.
    """

    def __init__(
        self,
        named: Mapping[str, Any],
        kept: Mapping[str, Any] | None = None,
        younger: Collection[str] = (),
    ) -> None:
        self.younger = younger
        self.heeds_tools = "logit_bias" not in younger  # which came in the same release
        self._named = overridable(named)
        self._today = SearchOptions.of(named)
        self._kept = dict(kept or {})
        self.shared = dataclasses.replace(self._today, **self._kept)

    def with_own(
        self, own: Mapping[str, Any], notify: Notify, *, widen: bool = False
    ) -> SearchOptions:
        """With `widen`, the search gets as many beams as the row wants answers."""
        for name in filter(self.younger.__contains__, own):
            notify(f'The rows\' "{name}" is ignored, as it was when this batch began.')
        own = {name: value for name, value in own.items() if name not in self.younger}
        if not own:
            return self.shared
        for name in idle_narrowing(self._named, own):
            if own[name] != SEARCH_OPTIONS[name].default:
                notify(f'The rows\' "{name}" is ignored where there is no temperature above 0.')
        options = overridden(self._named, own, widen=widen)
        untouched = {
            name: value
            for name, value in self._kept.items()
            if name not in own and getattr(options, name) == getattr(self._today, name)
        }
        return dataclasses.replace(options, **untouched)


class RowReader:
    """The input's rows. Each iteration is a pass from its start, of which a pipe allows one."""

    def __init__(self, source: InputFile, settings: BatchSettings, options: RowOptions) -> None:
        self.options = options
        self.source, self._settings, self._notify = source, settings, source.notify
        self._template, self._wanted = settings.row_template, settings.named_columns
        self.most_answers = options.shared.top  # that any row surveyed asks for
        self.votes = options.shared.vote  # or any row surveyed does
        self.longest_value = 0  # in characters, if the columns were surveyed
        self._surveyed: list[str] = []  # all rows' fields, where the first's could mislead
        self._announced: set[str] = set()  # the fields that we have said are taken as options

    def __iter__(self) -> Iterator[Row]:
        return itertools.starmap(self._row, enumerate(self._records(), 1))

    def survey(self, columns_too: bool) -> tuple[int, list[str]]:
        """How many rows to answer, and the fields of all. A file that breaks off is refused."""
        total, limit = 0, self._settings.limit
        columns: dict[str, None] = {}
        options: set[str] = set()
        for record in itertools.islice(self._records(), None if columns_too else limit):
            total += 1
            spare = self._spare(record.fields)
            options |= spare.keys() & _SETTABLE
            self.most_answers = max(self.most_answers, _answers_asked(record.fields, spare))
            self.votes |= _votes(record.fields, spare)
            if columns_too:
                columns |= dict.fromkeys(record.fields)
                lengths = (len(as_text(value)) for value in record.fields.values())
                self.longest_value = max([self.longest_value, *lengths])
            if len(columns) > MAX_COLUMNS:
                raise InputError(f"The rows have over {MAX_COLUMNS:,} fields in all. Write .jsonl.")
        self._announce(options)
        self._surveyed = list(columns) if self._settings.only_text else []
        return min(total, limit or total), list(columns)

    def blank_request(self) -> Request:
        """A request with nothing of any row's in it: if this fails, the settings are at fault."""
        fields = dict.fromkeys(("prompt", *(self._template.names if self._template else ())), BLANK)
        return self._wording.request(fields, "prompt", self.options.shared)

    def _records(self) -> Iterator[Record]:
        """Flags that don't fit the input are refused here, before any row is used."""
        self.format, records = read_records(self.source, self._settings)
        self._wording = RowWording(self._settings, self.format)
        head: list[Record] = []
        for record in itertools.islice(records, LOOK_AHEAD):
            head.append(record)
            if record.fields:
                break
        if not head:
            raise InputError(f"There are no rows in {self.source.name}.")
        self._first = head[-1].fields
        return itertools.chain(head, records)

    def _row(self, number: int, record: Record) -> Row:
        fields, younger = record.fields, self.options.younger
        ordinary = fields.keys() & {"prompt", "messages"}
        openai = _is_openai(fields) or (_is_openai(self._first) and not ordinary)
        openai &= not self._settings.only_text
        own_id = matching("custom_id" if openai else "id", fields)
        row_id = as_text(fields[own_id[0]]) if own_id else ""
        try:
            request: Request | BeamchatError = dataclasses.replace(
                self._openai_request(shown_fields(record)) if openai else self._request(record),
                ignore_reasoning="think" in younger,
                row=to_json(fields) if self.options.shared.check else None,
            )
        except BeamchatError as error:
            request = error.with_traceback(None)
        return Row(row_id if row_id.strip() else str(number), record, request, openai, younger)

    def _request(self, record: Record) -> Request:
        spare = self._spare(fields := shown_fields(record))
        options, system = self._options_of(spare), spare.get("system")
        tools = read_tools(*map(spare.get, TOOL_FIELDS))
        if not self._template and self._is_chat(fields):
            if fields.get("prompt") is not None and not self._wanted:
                raise InputError('The row has both "prompt" and "messages". Keep one of them.')
            return Request(_chat(fields["messages"], system), options, tools=tools)
        request = self._wording.request(fields, self._prompt_name(fields), options, system)
        return dataclasses.replace(request, tools=tools) if tools else request

    def _openai_request(self, fields: Mapping[str, Any]) -> Request:
        if not _is_openai(fields):
            raise InputError('A request needs a "custom_id" and a "body".')
        if self._template or self._wanted:
            raise InputError("--template and --prompt-column don't apply to OpenAI requests.")
        if not str(url := fields.get("url", "/chat/completions")).endswith("/chat/completions"):
            raise InputError(f"Only /v1/chat/completions is supported, not {url!r:.60}.")
        if not isinstance(fields["body"], dict) or "messages" not in fields["body"]:
            raise InputError('The "body" should be an object with "messages".')
        body = fields["body"]
        if body.get("tools") and not self.options.heeds_tools:
            self._notify('The requests\' "tools" is ignored, as it was when this batch began.')
            body = {name: value for name, value in body.items() if name not in TOOL_FIELDS}
        messages, own, tools = read_body(body, self._notify)
        if not self._settings.writes_json and own.pop("logprobs", None) is not None:
            self._notify('The requests\' "logprobs" is ignored: only a .jsonl output has them.')
        options = self.options.with_own(own, self._notify, widen=True)
        return Request(_chat(messages), options, allow_unfinished=True, tools=tools)

    def _spare(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """What a JSON row may set for itself. A field that the prompt is made of is only data."""
        settings = self._settings
        may_set = self._wording.is_json or self._is_chat(fields)
        if not may_set or settings.no_row_options or settings.only_text or _is_openai(fields):
            return {}
        names = self._wanted if self._template else [self._prompt_name(fields)]
        used = {key for name in names for key in matching(name, fields)}
        if not settings.writes_json:
            used.add("logprobs")  # a table has no place for them
        if not (self.options.heeds_tools and _are_tools(fields.get("tools"))):
            used.update(TOOL_FIELDS)
        if "check" in fields.keys() - used:
            self._notify('The rows\' "check" is kept as data: only --check can name a command.')
        spare = {key: v for key, v in fields.items() if key not in used and not _is_data(key, v)}
        shared = self.options.shared
        heeded = without_idle_judging({"vote": shared.vote, "check": shared.check} | spare)
        return {key: value for key, value in spare.items() if key in heeded}

    def _options_of(self, spare: Mapping[str, Any]) -> SearchOptions:
        for key in spare:
            if key not in SEARCH_OPTIONS and (near := _nearest_option(key[:40])):
                self._notify(f'The rows\' "{key:.40}" is kept as data. The option is "{near}".')
        self._announce(spare.keys() & _SETTABLE)
        own = {key: value for key, value in spare.items() if key in SEARCH_OPTIONS}
        try:
            options = self.options.with_own(own, self._notify)
            if "temperature" in own and options.temperature > MAX_ROW_TEMPERATURE:
                raise UsageError(f"No one samples at a temperature of {options.temperature:g}.")
        except BeamchatError as error:
            raise InputError(f"{_taken_as_options(own)} {error}") from error
        return options

    def _announce(self, fields: set[str]) -> None:
        if new := fields - self._announced:
            self._announced |= new
            self._notify(_taken_as_options(new))

    def _is_chat(self, fields: Mapping[str, Any]) -> bool:
        messages = None if self._settings.only_text else fields.get("messages")
        if self._wanted:
            return self._settings.prompt_column == "messages" and isinstance(messages, list)
        if self._wording.is_json:
            return messages is not None
        # Data sets in Parquet often have a prompt, and beside it the chat that followed.
        return isinstance(messages, list) and not any(map(fields.get, matching("prompt", fields)))

    def _prompt_name(self, fields: Mapping[str, Any]) -> str:
        """The column that was asked for, else a usual one, else the only one."""
        if self._wanted:
            return self._wanted[0]
        usual = self._settings.usual_columns
        for name in usual:
            if matching(name, fields) or self._is_chat(fields):
                return name
        keys = self._surveyed or list(self._first)
        named = [key for key in keys if not key.startswith(UNNAMED)] or keys
        return named[0] if len(named) == 1 and named[0] not in ("id", "messages") else usual[0]


def shown_fields(record: Record, remedy: str = "Give the file's --encoding") -> dict[str, Any]:
    """With a workbook's numbers as their cells show them. A row that can't be read is refused."""
    fields = record.fields
    if record.problem:
        raise InputError(record.problem)
    if UNDECODED.search(to_json(fields)):
        raise InputError(f"The row has bytes that are not text. {remedy}.")
    shown = {name: formatted(fields[name], code) for name, code in record.formats.items()}
    return {**fields, **{name: text for name, text in shown.items() if text}}


def _is_data(key: str, value: object) -> bool:
    return value is None or key in CHECKING or is_foreign(key, value)


def _are_tools(value: object) -> bool:
    """As against data, such as a list of hammers."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and (
        first.get("type") == "function"
        or not first.keys().isdisjoint(("function", "parameters", "input_schema"))
    )


def _taken_as_options(fields: Iterable[str]) -> str:
    names = listed(sorted(fields))
    return f"Fields taken as options: {names}. If they are data, give --no-row-options."


def _answers_asked(fields: Mapping[str, Any], spare: Mapping[str, Any]) -> int:
    """By the row itself. A value that makes it an error row asks for one."""
    with suppress(BeamchatError):
        if _is_openai(fields) and isinstance(body := fields["body"], dict):
            spare = {"top": body.get("n") or body.get("top")}
        return int(SEARCH_OPTIONS["top"].parse(spare.get("top") or 1))
    return 1


def _votes(fields: Mapping[str, Any], spare: Mapping[str, Any]) -> bool:
    own = fields["body"] if _is_openai(fields) else spare
    return isinstance(own, dict) and own.get("vote") is True


def _is_openai(fields: Mapping[str, Any]) -> bool:
    return "custom_id" in fields and "body" in fields


def _turn(prompt: str, system: object) -> list[Message]:
    return _chat([{"role": "user", "content": prompt}], system)


def _chat(messages: object, system: object = None) -> list[Message]:
    """With accents joined to their letters, as in the text that models learn from."""
    chat = with_system(check_messages(messages), as_text(system) or None)
    return [each | {"content": unicodedata.normalize("NFC", each["content"])} for each in chat]


@functools.lru_cache(maxsize=1024)
def _nearest_option(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), SEARCH_OPTIONS, 1, cutoff=0.8)), None)
