"""`beamchat batch`: read the rows, skip those that are done, answer and write the rest."""

import dataclasses
import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamchat.chat.batch.read import InputFile, open_source
from beamchat.chat.batch.records import to_json
from beamchat.chat.batch.report import Notices, Tally
from beamchat.chat.batch.resume import Done, Manifest, OutputFile, Write, fingerprint
from beamchat.chat.batch.row import Row, RowOptions, RowReader
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.table import MAX_COLUMNS
from beamchat.chat.batch.write import (
    Csv,
    JsonLines,
    Outcome,
    OutputFormat,
    describe_failure,
    encode,
)
from beamchat.chat.display import messages
from beamchat.chat.display.terminal import is_screen
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, InputError, UsageError
from beamchat.chat.options.declarations import MODEL_OPTIONS, SEARCH_OPTIONS, ModelOptions
from beamchat.chat.prompt.messages import with_system
from beamchat.models.checkpoint.find import find_checkpoint

MAX_BAD_ROWS_AHEAD = 256

# The engine, or a cluster of them: it reads ahead as it likes, and answers in order.
Answerer = Callable[[Iterable[Request]], Generator[Outcome, None, None]]


def run_batch(
    source: str, model: ModelOptions, search: Mapping[str, Any], settings: BatchSettings
) -> int:
    """Answer every row of a file, or of stdin for "-". Returns 1 if any row failed, else 0."""
    options = RowOptions(search)
    path = None if str(settings.output) == "-" else settings.output
    if path and path.suffix.lower() not in (".jsonl", ".ndjson", ".csv"):
        raise UsageError(f"The output's name should end in .jsonl or .csv, unlike {path}.")
    as_csv = path is not None and path.suffix.lower() == ".csv"
    # CSV's header needs every row's fields before the first row is answered.
    with open_source(source, settings.encoding, Notices(), twice=as_csv) as opened:
        _refuse_writing_to(opened, path)
        if settings.dry_run:
            return _dry_run(RowReader(opened, settings, options), model.system)
        total, layout = _survey(opened, settings, options, as_csv)
        batch = _Batch(opened, model, search, options, settings, layout, total)
        tally = batch.to_file(OutputFile(path)) if path else batch.to_stdout()
    messages.notice(tally.summary() + (f": {path}" if path else "."))
    return int(tally.failed > 0)


@dataclass
class _Batch:
    source: InputFile
    model: ModelOptions
    search: Mapping[str, Any]
    options: RowOptions
    settings: BatchSettings
    layout: OutputFormat
    total: int | None  # rows; unknown for a pipe

    def to_stdout(self) -> Tally:
        rows = iter(RowReader(self.source, self.settings, self.options))
        # On one screen, the bar would draw over the rows.
        return self._answer(rows, Done(), nullcontext(_print), bar=not sys.stdout.isatty())

    def to_file(self, output: OutputFile) -> Tally:
        with output.locked():
            manifest = Manifest.of(self.model, self.search, self.settings)
            earlier = None if self.settings.overwrite else output.earlier_manifest()
            if earlier:
                self._keep(earlier.kept_for(manifest, output.path))
                earlier.check_model(self.model, output.path)
            manifest = earlier or dataclasses.replace(manifest, fingerprint=fingerprint(self.model))
            rows = iter(RowReader(self.source, self.settings, self.options))
            done = output.skip_done(rows, self.layout) if earlier else Done()
            writing = output.appending(done, manifest, self.layout.header)
            try:
                return self._answer(rows, done, writing, bar=True)
            except KeyboardInterrupt:
                without = " without --overwrite" if self.settings.overwrite else ""
                messages.notice(f"Stopped. To carry on, run the same command{without}.")
                raise

    def _keep(self, kept: Mapping[str, Any]) -> None:
        """Go back to the defaults that the batch began with."""
        for name, value in kept.items():
            flag = (MODEL_OPTIONS | SEARCH_OPTIONS)[name].flag
            messages.notice(f"Keeping {flag} {value}, which this batch began with.")
        for_model = {name: value for name, value in kept.items() if name in MODEL_OPTIONS}
        self.model = dataclasses.replace(self.model, **for_model)
        self.options = RowOptions(self.search, {n: kept[n] for n in kept.keys() - for_model})

    def _answer(
        self, rows: Iterator[Row], done: Done, writing: AbstractContextManager[Write], *, bar: bool
    ) -> Tally:
        first = next(rows, None)
        if first is None:
            with writing:  # there may still be a torn end to drop
                return Tally(done, self.total)
        if done.rows:
            messages.notice(f"Resuming after row {done.rows:,}.")
        name = find_checkpoint(self.model.model).name
        with ExitStack() as stack:
            answerer = self._answerer(stack)
            tally = Tally(done, self.total, shown=bar and is_screen(sys.stderr))
            stack.enter_context(tally.bar)
            answered = _outcomes(itertools.chain([first], rows), answerer)
            write = None
            for row, outcome in stack.enter_context(closing(answered)):
                if tally.rows == tally.failed:  # no answer has shown yet that the flags work
                    self._refuse_if_misused(row, outcome)
                # Opened this late, an old output outlives a model or a flag that doesn't work.
                write = write or stack.enter_context(writing)
                write(self.layout.start(row) + self.layout.end(row, outcome, name))
                tally.add(row, outcome)
        return tally

    def _refuse_if_misused(self, row: Row, outcome: Outcome) -> None:
        """Only the engine can tell that, say, --regex is invalid, and every row would say so."""
        if isinstance(outcome, UsageError) and isinstance(request := row.request, Request):
            assert isinstance(request.prompt, list)
            has_own_system = request.prompt[0]["role"] == "system"  # it may be what fills a budget
            if request.options is self.options.shared and not has_own_system:
                raise outcome

    def _answerer(self, stack: ExitStack) -> Answerer:
        # Imported late, so that a dry run need not wait for them.
        if self.settings.ray is not None:
            from beamchat.chat.batch.cluster import Cluster

            return Cluster(self.model, self.settings, self.source.notify, stack).results
        from beamchat.chat.engine.loading import load_engine

        engine = load_engine(self.model, self.source.notify)
        return lambda requests: engine.results(requests, self.settings.batch_size)


def _outcomes(
    rows: Iterator[Row], answerer: Answerer
) -> Generator[tuple[Row, Outcome], None, None]:
    """Each row with its outcome, in order, holding only a few rows at a time."""
    waiting: deque[Row] = deque()

    def requests(first: Row) -> Iterator[Request]:
        bad = 0
        for row in itertools.chain([first], rows):
            waiting.append(row)
            bad = 0 if isinstance(row.request, Request) else bad + 1
            if isinstance(row.request, Request):
                yield row.request
            elif bad in (len(waiting), MAX_BAD_ROWS_AHEAD):
                return  # or the answerer would read a million of them in search of a request

    for first in rows:
        with closing(answerer(requests(first))) as outcomes:
            for outcome in itertools.chain(outcomes, [None]):
                while waiting and isinstance(error := waiting[0].request, BeamchatError):
                    yield waiting.popleft(), error
                if outcome is not None:
                    yield waiting.popleft(), outcome


def _survey(
    source: InputFile, settings: BatchSettings, options: RowOptions, as_csv: bool
) -> tuple[int | None, OutputFormat]:
    """The number of rows, and the layout for them. A file that breaks off is refused here."""
    if not source.stream.seekable():
        return None, JsonLines()
    total = 0
    columns: dict[str, None] = {}
    for record in RowReader(source, settings, options).records:
        total += 1
        if as_csv:
            columns |= dict.fromkeys(record.fields)
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"The rows have over {MAX_COLUMNS:,} different fields. Write .jsonl.")
    return total, Csv(list(columns)) if as_csv else JsonLines()


def _dry_run(reader: RowReader, system: str | None) -> int:
    failed = 0
    for row in reader:
        shown: dict[str, Any] = {"id": row.id, "messages": None}
        if isinstance(row.request, Request):
            assert isinstance(row.request.prompt, list)
            shown["messages"] = with_system(row.request.prompt, system)
        else:
            shown["error"] = describe_failure(row, row.request)
            failed += 1
            if failed == 1:
                messages.error(shown["error"])
        _print(encode(to_json(shown) + "\n"))
    if failed > 1:
        messages.notice(f"{failed:,} rows can't be used.")
    return int(failed > 0)


def _refuse_writing_to(source: InputFile, path: Path | None) -> None:
    with suppress(OSError):
        target = path.stat() if path else os.fstat(sys.stdout.fileno())
        if source.stream.seekable() and os.path.samestat(os.fstat(source.stream.fileno()), target):
            raise UsageError("The output is the input file itself. Give -o another name.")


def _print(entry: bytes) -> None:
    try:
        sys.stdout.buffer.write(entry)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BeamchatError(f"Can't write the answers: {error.strerror}. -o can resume.") from error
