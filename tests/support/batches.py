"""Runs batches in this process, on an engine that answers by echoing."""

import io
import itertools
import json
import zipfile

import openpyxl
import pyarrow.parquet

from beamchat.chat.batch.read.source import InputFile
from beamchat.chat.batch.row import RowOptions, RowReader
from beamchat.chat.batch.run import run_batch
from beamchat.chat.batch.settings import BATCH_OPTIONS, BatchSettings
from beamchat.chat.batch.verb import Verb
from beamchat.chat.errors import InputError
from beamchat.chat.options.declarations import MODEL_OPTIONS, ModelOptions
from beamchat.chat.options.kinds import parse_options
from beamchat.chat.options.sources import read_files
from beamchat.chat.results import Answer, Result, Timing, Usage


class EchoEngine:
    """Like the real one, it reads ahead of what it has answered."""

    def __init__(self):
        self.requests = []
        self.loaded = []
        self.before_answer = lambda request: None
        self.fault = lambda request: None  # or the error that a request gets

    def load(self, options, notify):
        self.loaded.append(options)
        return self

    def results(self, requests, batch_size=None):
        requests = iter(requests)
        while batch := list(itertools.islice(requests, batch_size or 3)):
            for request in batch:
                self.before_answer(request)
                self.requests.append(request)
                yield self.fault(request) or echo(request)


def echo(request):
    text = request.prompt[-1]["content"]
    if text == "too long":
        return InputError("The prompt is too long.")
    answers = [
        Answer(
            text=text.upper() + "!" * rank,
            token_ids=[7, 2],
            logprob=-1.0,
            score=-0.5,
            finish_reason="stop",
        )
        for rank in range(request.options.top)
    ]
    return Result(
        model="echo",
        backend="echo",
        answers=answers,
        usage=Usage(prompt_tokens=len(text), reused_tokens=0, completion_tokens=2),
        timing=Timing(load_s=0, prefill_s=0, decode_s=0, steps=2),
    )


class Words(Verb):
    """A verb with columns of its own, which keeps what it is given to review."""

    columns = ("first", "rest")

    def __init__(self, key=None, gold=None, version=1):
        self.key, self.gold, self.version = key, gold, version
        self.reviewed = []

    def identity(self):
        return {"--words": self.version}

    def answerer(self, load):
        model = load()

        def outcomes(requests):
            for outcome in model(requests):
                if isinstance(outcome, Result):
                    first, _, rest = outcome.answers[0].text.partition(" ")
                    outcome = {"first": first, "rest": rest or None}
                yield outcome

        return outcomes

    def review(self, fields, values):
        self.reviewed.append((fields.get(self.gold), values and values["first"]))


def run(source, verb=None, **options):
    """`run_batch`, with the three kinds of option sorted as the command line sorts them."""
    model = {name: options.pop(name) for name in MODEL_OPTIONS if name in options}
    settings = {name: options.pop(name) for name in BATCH_OPTIONS if name in options}
    return run_batch(
        str(source),
        ModelOptions.of(model),
        read_files(options),
        BatchSettings(**parse_options(BATCH_OPTIONS, settings)),
        verb,
    )


def read_rows(name, content, *, search=None, notices=None, **settings):
    """The rows of a file called `name` that holds `content`."""
    settings = BatchSettings(**parse_options(BATCH_OPTIONS, settings))
    content = content.encode() if isinstance(content, str) else content
    notify = (notices if notices is not None else []).append
    source = InputFile(name, io.BufferedReader(io.BytesIO(content)), settings.encoding, notify)
    return list(RowReader(source, settings, RowOptions(read_files(search or {}))))


def prompts(name, content, **settings):
    """Each row's last message, or for a bad row the number of its line."""
    return [
        row.record.line if isinstance(row.request, Exception) else row.request.prompt[-1]["content"]
        for row in read_rows(name, content, **settings)
    ]


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def parquet(columns, **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), content := io.BytesIO(), **options)
    return content.getvalue()


def rewritten(content, change):
    """A workbook whose parts went through `change(name, xml)`. None drops a part."""
    changed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            if (xml := change(name, old.read(name).decode())) is not None:
                new.writestr(name, xml)
    return changed.getvalue()


def sheet_of(rows, shared=()):
    """A workbook with the header `prompt`, and below it this XML. `shared` texts are XML too."""
    header = '<row><c t="inlineStr"><is><t>prompt</t></is></c></row>'
    sheet = f"<worksheet><sheetData>{header}{rows}</sheetData></worksheet>"
    content = rewritten(saved(workbook(Data=[])), lambda n, xml: sheet if "sheet1" in n else xml)
    with zipfile.ZipFile(file := io.BytesIO(content), "a", zipfile.ZIP_DEFLATED) as archive:
        texts = "".join(f"<si>{text}</si>" for text in shared)
        archive.writestr("xl/sharedStrings.xml", f"<sst>{texts}</sst>")
    return file.getvalue()
