"""`beamchat batch`: read the rows, skip those that are done, answer and write the rest."""

import dataclasses
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamchat.chat.batch.answering import Answerer, answer_rows
from beamchat.chat.batch.layouts import (
    Csv,
    JsonLines,
    Outcome,
    OutputFormat,
    describe_failure,
    encode,
)
from beamchat.chat.batch.manifest import Manifest, fingerprint
from beamchat.chat.batch.output import Done, OutputFile, Write
from beamchat.chat.batch.records import to_json
from beamchat.chat.batch.report import Notices, Tally
from beamchat.chat.batch.row_options import RowOptions
from beamchat.chat.batch.rows import Row, RowReader
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.batch.source import Source, open_source
from beamchat.chat.batch.tables import MAX_COLUMNS
from beamchat.chat.display import messages
from beamchat.chat.display.terminal import is_screen
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, InputError, UsageError
from beamchat.chat.options.declarations import MODEL_OPTIONS, SEARCH_OPTIONS, ModelOptions
from beamchat.chat.prompt.messages import with_system
from beamchat.models.checkpoint.find import find_checkpoint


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
    source: Source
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
            answerer = stack.enter_context(self._answerer())
            tally = Tally(done, self.total)
            stack.enter_context(tally.showing_bar(bar and is_screen(sys.stderr)))
            answered = answer_rows(itertools.chain([first], rows), answerer)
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

    @contextmanager
    def _answerer(self) -> Iterator[Answerer]:
        if self.settings.ray is None:
            from beamchat.chat.engine.loading import load_engine  # a dry run need not wait for this

            engine = load_engine(self.model, self.source.notify)
            yield lambda requests: engine.results(requests, self.settings.batch_size)
        else:
            from beamchat.chat.batch.cluster import open_cluster

            with open_cluster(self.model, self.settings, self.source.notify) as cluster:
                yield cluster.results


def _survey(
    source: Source, settings: BatchSettings, options: RowOptions, as_csv: bool
) -> tuple[int | None, OutputFormat]:
    """The number of rows, and the layout for them. A file that breaks off is refused here."""
    if not source.rereadable:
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


def _refuse_writing_to(source: Source, path: Path | None) -> None:
    target = None
    with suppress(OSError):
        target = path.stat() if path else os.fstat(sys.stdout.fileno())
    if target and source.is_same_file(target):
        raise UsageError("The output is the input file itself. Give -o another name.")


def _print(entry: bytes) -> None:
    try:
        sys.stdout.buffer.write(entry)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BeamchatError(f"Can't write the answers: {error.strerror}. -o can resume.") from error
