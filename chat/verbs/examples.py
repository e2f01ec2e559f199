"""Solved rows: reading them, choosing those to show with a text, and showing them as turns."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from beamchat.chat.batch.read.source import InputFile, open_source, read_records
from beamchat.chat.batch.read.table import UNNAMED
from beamchat.chat.batch.records import CellError, Record, as_text, fold, listed, matching, to_json
from beamchat.chat.batch.row import RowWording, shown_fields
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.write import encode
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.options.declarations import ExampleOptions, SearchOptions
from beamchat.chat.prompt.messages import Message
from beamchat.chat.textfiles import SAVE_AS_UTF8, guess_notice
from beamchat.chat.verbs.embedder import Vectors, embed, embed_all, products
from beamchat.chat.verbs.vectors import vectors_of
from beamchat.models.errors import first_line
from beamchat.models.tokenizer.tokenizer import well_formed

MAX_EXAMPLES = 50_000
# A file within both limits is shown whole, as a prefix that is read once for all rows.
WHOLE_ROWS, WHOLE_CHARS = 32, 12_000
NEAREST = 4
EMBEDDED_AT_ONCE = 512
TEXT_COLUMNS = ("text", "prompt")
ANSWER_COLUMNS = ("label", "answer")
# A row's number, an earlier output's errors and a column with no name are neither text nor answer.
_INCIDENTAL = re.compile(rf"id|error|{UNNAMED}\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Solved:
    text: str  # the row's own words, by which likeness is judged
    message: str  # the user's turn, in which a template may surround them
    values: Mapping[str, Any]  # its other columns
    answer: str = ""  # the assistant's turn


class Examples:
    def __init__(self, solved: Sequence[Solved], options: ExampleOptions, notify: Notify) -> None:
        self.solved, self._embedder, self._notify = solved, options.embedder, notify
        self._vectors: Vectors | None = None
        self._places = {fold(each.text): place for place, each in enumerate(solved)}
        size = sum(len(each.message) + len(each.answer) for each in solved)
        usual = len(solved) if len(solved) <= WHOLE_ROWS and size <= WHOLE_CHARS else NEAREST
        self.shots = min(usual if options.shots is None else options.shots, len(solved))

    def identity(self) -> dict[str, Any]:
        if not self.solved:
            return {}
        content = encode(to_json([[each.message, each.answer] for each in self.solved]))
        digest = f"of digest {hashlib.sha256(content).hexdigest()[:16]}"
        chosen = {"--embedder": self._embedder} if self._chooses else {}
        return {"--examples": digest, "--shots": self.shots, **chosen}

    def vectors(self) -> Vectors:
        if self._vectors is None:
            self._vectors = _embedded(
                self._embedder, tuple(each.text for each in self.solved), self._notify
            )
        return self._vectors

    def prepare(self) -> None:
        """Do now what the first row would wait for."""
        if self._chooses:
            self.vectors()

    def place_of(self, text: str) -> int | None:
        """Which example this text is, if any."""
        return self._places.get(fold(text))

    def shown(self, request: Request, worded: Callable[[Solved], Solved] | None = None) -> Request:
        """The request with examples as its first turns. A text is never shown as its own."""
        if not self.solved:
            return request
        if not isinstance(request.prompt, list):
            raise UsageError("--examples are turns of a chat, so they can't go with raw text.")
        opening = int(request.prompt[0]["role"] == "system")
        chosen = self._for(text_of(request))
        turns = [turn for each in chosen for turn in as_turns(worded(each) if worded else each)]
        said = tuple(each["content"] for each in request.prompt if each["role"] == "user")
        prompt = [*request.prompt[:opening], *turns, *request.prompt[opening:]]
        return dataclasses.replace(request, prompt=prompt, quotable=request.quotable or said)

    @property
    def _chooses(self) -> bool:
        return 0 < self.shots < len(self.solved)

    def _for(self, text: str) -> list[Solved]:
        own, places = self.place_of(text), np.arange(self.shots)
        if self._chooses:
            likeness = products(self.vectors(), embed(self._embedder, text))
            places = np.argsort(-likeness, kind="stable")[: self.shots + 1]
            places = places[places != own][: self.shots][::-1]  # the nearest comes last
        return [self.solved[place] for place in places.tolist() if place != own]


@functools.lru_cache(maxsize=2)  # a program may give the same examples with every call
def _embedded(embedder: str, texts: tuple[str, ...], notify: Notify) -> Vectors:
    encode = functools.partial(embed_all, embedder)
    return vectors_of(texts, encode, EMBEDDED_AT_ONCE, f"Embedding {len(texts):,} examples", notify)


def as_turns(example: Solved) -> list[Message]:
    return [
        {"role": "user", "content": example.message},
        {"role": "assistant", "content": example.answer},
    ]


def text_of(request: Request) -> str:
    """A row's own words: what fills its template, or else the user's last message."""
    assert isinstance(request.prompt, list)
    said = [each["content"] for each in request.prompt if each["role"] == "user"]
    return "\n".join(request.quotable or said[-1:])


def answered_examples(
    options: ExampleOptions,
    notify: Notify,
    settings: BatchSettings | None = None,
    search: Mapping[str, Any] | None = None,
    gold: str | None = None,
) -> list[Solved]:
    """The examples, for a command whose rows have one answer each."""
    names = [options.answer_column] if options.answer_column else [*ANSWER_COLUMNS, gold or ""]
    names = list(filter(None, names))
    if isinstance(options.examples, Sequence):
        options = dataclasses.replace(options, examples=list(map(_whole_answer, options.examples)))

    def with_answer(example: Solved) -> Solved | None:
        others = list(example.values)
        named = [key for name in names for key in matching(name, example.values)]
        if not named and (options.answer_column or len(others) != 1):
            raise UsageError(
                f"There is no column {names[0]!r:.40}, but [{listed(example.values)}]. "
                "Name the answers' with --answer-column."
            )
        answer = as_text(example.values[(named or others)[0]]).strip()
        return dataclasses.replace(example, answer=answer) if answer else None

    return read_examples(options, notify, settings, search, names, with_answer)


def _whole_answer(row: Any) -> Any:
    """To `extract`, a dict beside a text is its fields. To others it is an answer in JSON."""
    match row:
        case (str(text), Mapping() as answer):
            return text, to_json(answer)
    return row


def read_examples(
    options: ExampleOptions,
    notify: Notify,
    settings: BatchSettings | None,
    search: Mapping[str, Any] | None,
    answer_columns: Sequence[str],
    with_answer: Callable[[Solved], Solved | None],
) -> list[Solved]:
    """The examples that have an answer, each text once. `settings` say how a row is a message."""
    if options.examples is None:
        return []
    name = str(options.examples) if isinstance(options.examples, Path) else "examples"
    kept: dict[str, Solved] = {}
    unanswered = conflicting = 0
    given = settings or BatchSettings()
    reading = BatchSettings(
        template=given.template,
        prompt_column=given.prompt_column,
        usual_columns=tuple(dict.fromkeys([*given.usual_columns, *TEXT_COLUMNS, *answer_columns])),
        column_flag=given.column_flag,
    )
    try:
        if isinstance(options.examples, Path):
            format, records = _from_file(options.examples, reading, notify)
        else:
            format, records = "json", _from_python(options.examples, answer_columns)
        for row in _rows(records, format, reading, search or {}, answer_columns):
            if (example := with_answer(row)) is None:
                unanswered += 1
            else:
                first = kept.setdefault(fold(example.text), example)
                conflicting += fold(first.answer) != fold(example.answer)
    except (InputError, UsageError) as error:
        where = f"In the examples, {name}" if isinstance(options.examples, Path) else "In examples"
        # Its further lines offer flags that are only the input's.
        raise type(error)(f"{where}: {first_line(error)}") from error
    if not kept:
        raise InputError(f"No row of {name} has an answer.")
    if unanswered:
        notify(f"Rows of {name} with no answer are not used as examples: {unanswered:,}.")
    if conflicting:
        notify(f"Rows of {name} that give a text a second answer are skipped: {conflicting:,}.")
    return list(kept.values())


@contextmanager
def open_beside(path: Path, notify: Notify) -> Iterator[InputFile]:
    """A file beside the input. Flags such as --encoding are the input's, so are not offered."""
    advice = guess_notice(str(path), SAVE_AS_UTF8)
    with open_source(str(path), None, lambda text: notify(f"{path}: {text}"), twice=True) as source:
        yield dataclasses.replace(source, if_not_unicode=lambda _: notify(advice))


def _from_file(path: Path, settings: BatchSettings, notify: Notify) -> tuple[str, list[Record]]:
    if str(path) == "-":
        raise UsageError("Standard input is for the prompts. Give --examples a file.")
    with open_beside(path, notify) as source:
        format, records = read_records(source, settings)
        return format, list(itertools.islice(records, MAX_EXAMPLES + 1))


def _from_python(rows: Sequence[Any], answer_columns: Sequence[str]) -> list[Record]:
    if not rows:
        raise UsageError("There are none. Give None for no examples.")
    records = []
    for line, row in enumerate(rows, 1):
        match row:
            case (str(text), Mapping() as fields):
                row = {"text": text, **fields}
            case (str(text), answer):
                row = {"text": text, (answer_columns or ANSWER_COLUMNS)[0]: answer}
        if not isinstance(row, Mapping) or not all(isinstance(name, str) for name in row):
            raise UsageError(f"Each is a dict of columns, or a text and answer; not {row!r:.60}.")
        cells = {n: well_formed(each) if isinstance(each, str) else each for n, each in row.items()}
        records.append(Record(line, cells))
    return records


def _rows(
    records: Sequence[Record],
    format: str,
    settings: BatchSettings,
    search: Mapping[str, Any],
    answers: Sequence[str],
) -> Iterator[Solved]:
    if len(records) > MAX_EXAMPLES:
        raise InputError(f"There are over {MAX_EXAMPLES:,}, which is the limit.")
    columns = columns_of(records)
    wanted = settings.named_columns or [_text_column(columns, settings.usual_columns, answers)]
    if missing := [name for name in wanted if not matching(name, columns)]:
        raise UsageError(f"There is no column {listed(missing)}, but [{listed(columns)}].")
    used = {key for name in wanted for key in matching(name, columns)}
    others = [
        name
        for name in columns
        if name not in used and (matching(name, answers) or not _INCIDENTAL.fullmatch(name))
    ]
    wording, options = RowWording(settings, format), SearchOptions.of(search)
    for record in records:
        if not any(as_text(record.fields.get(name)).strip() for name in used):
            continue
        try:
            fields = shown_fields(record, "Save the file as UTF-8")
            request = wording.request(fields, wanted[0], options)
        except InputError as error:
            raise InputError(f"line {record.line}: {error}") from error
        assert isinstance(request.prompt, list)
        values = {name: cell_of(record.fields, name) for name in others}
        yield Solved(text_of(request), request.prompt[-1]["content"], values)


def columns_of(records: Sequence[Record], where: str = "") -> list[str]:
    """Those that any row has. Unlike in the input, a row that can't be read spoils the file."""
    if spoilt := next((record for record in records if record.problem), None):
        raise InputError(f"{where}line {spoilt.line}: {spoilt.problem}")
    return list({name: None for record in records for name in record.fields})


def cell_of(fields: Mapping[str, Any], name: str) -> Any:
    """A formula that failed gives no answer."""
    return None if isinstance(cell := fields.get(name), CellError) else cell


def _text_column(columns: Sequence[str], names: Sequence[str], answers: Sequence[str]) -> str:
    columns_left = [name for name in columns if not matching(name, answers)]
    usual = [key for name in names for key in matching(name, columns_left)]
    others = [name for name in columns_left if not _INCIDENTAL.fullmatch(name)]
    if not usual and len(others) != 1:
        raise UsageError(f"There is no column 'text', but [{listed(columns)}].")
    return (usual or others)[0]
