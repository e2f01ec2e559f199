"""`beamchat batch`: read the rows, skip those that are done, answer and write the rest."""

import dataclasses
import functools
import io
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from beamchat.chat.batch.export import Export, beside_export
from beamchat.chat.batch.manifest import OPTIONS, Manifest, dated, fingerprint
from beamchat.chat.batch.read.source import InputFile, open_source
from beamchat.chat.batch.records import to_json
from beamchat.chat.batch.report import Notices, Tally
from beamchat.chat.batch.resume import Done, OutputFile
from beamchat.chat.batch.row import Row, RowOptions, RowReader
from beamchat.chat.batch.settings import EXPORTS, BatchSettings
from beamchat.chat.batch.verb import Answerer, Verb, in_order
from beamchat.chat.batch.write import (
    Csv,
    Entry,
    JsonLines,
    OutputFormat,
    added_columns,
    describe_failure,
    encode,
)
from beamchat.chat.display import messages
from beamchat.chat.display.terminal import is_closed_pipe, is_screen
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError, ConstraintError, InputError, Notify, UsageError
from beamchat.chat.options.declarations import MODEL_OPTIONS, ModelOptions
from beamchat.chat.prompt.messages import with_system
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.errors import OutOfMemoryError


def run_batch(
    source: str,
    model: ModelOptions,
    search: Mapping[str, Any],
    settings: BatchSettings,
    verb: Verb | None = None,
) -> int:
    """Answer every row of a file, or of stdin for "-". Returns 1 if any row failed, else 0."""
    verb, options, path, notify = verb or Verb(), RowOptions(search), settings.path, Notices()
    suffix = path.suffix.lower() if path else ""
    # A table's header needs every row's fields beforehand.
    by_column = suffix in (".csv", *EXPORTS) or verb.gold is not None
    twice = by_column or settings.retry_errors
    with (
        open_source(source, settings.encoding, notify, twice=twice) as opened,
        ExitStack() as stack,
    ):
        _refuse_writing_to(opened, path)
        reader = RowReader(opened, settings, options)
        total, columns = reader.survey(by_column) if opened.stream.seekable() else (None, [])
        verb.check(columns)
        if settings.dry_run:
            return _dry_run(itertools.islice(reader, settings.limit), model.system, verb)
        batch = _Batch(reader, model, search, settings, verb, total, notify, stack)
        try:
            if not path:
                batch.to_stdout()
            elif suffix in EXPORTS:
                added = added_columns(verb, reader.most_answers, reader.votes)
                batch.to_export(Export(path, columns, added))
            else:
                batch.to_file(path, columns if suffix == ".csv" else None)
        except (MemoryError, OutOfMemoryError) as error:
            raise BeamchatError(
                "Out of memory. Lower --batch-size or --beams, or try a --kv-budget or a smaller "
                "model.\nWith -o, finished rows are kept, and --batch-size may change on resuming."
            ) from error
    batch.tally.say_errors()
    messages.notice(batch.tally.summary() + (f": {path}" if path else "."))
    verb.finish()
    return int(batch.tally.failed > 0)


def files_of(output: Path | None) -> list[Path]:
    """All that a run with this -o writes."""
    if output is None:
        return []
    if output.suffix.lower() not in EXPORTS:
        return OutputFile(output, JsonLines(Verb())).files
    journal, digests = beside_export(output)
    return [output, digests, *files_of(journal)]


@dataclasses.dataclass
class _Batch:
    reader: RowReader
    model: ModelOptions
    search: Mapping[str, Any]
    settings: BatchSettings
    verb: Verb
    total: int | None  # rows; unknown for a pipe
    notify: Notify
    stack: ExitStack  # of what lasts until the run ends

    def __post_init__(self) -> None:
        self.tally = Tally(Done(), self.total)
        self._layout: OutputFormat = JsonLines(self.verb)
        self._failures: dict[str, str] = {}  # the first of each kind, described

    def to_stdout(self) -> None:
        self.model = dated(self.model)
        for row, written in self._answered(itertools.islice(self.reader, self.settings.limit)):
            _print(written)
            if self.verb.columns:
                self._review(row, *self._layout.entries(io.BytesIO(written)))

    def to_file(self, path: Path, columns: list[str] | None) -> None:
        """CSV, given the input's `columns`; else JSONL."""
        if columns is not None:
            self._layout = self._csv(path, columns)
        with OutputFile(path, self._layout).locked() as output:
            self._fill(output)

    def to_export(self, export: Export) -> None:
        self._layout = JsonLines(self.verb, openai=False)
        with OutputFile(export.journal, self._layout).locked() as output:
            export.check(self.reader, self.total or 0, self.settings.overwrite)
            try:
                self._fill(output)
            except KeyboardInterrupt:
                if self.tally.answered:
                    export.write(self._paired(output))
                raise
            export.write(self._paired(output))

    def _paired(self, output: OutputFile) -> Iterator[tuple[Row, Entry]]:
        """The input, read once more, beside its entries."""
        rows = iter(self.reader)
        for entry in output.entries():
            row = next(rows, None)
            if row is None or not (entry.failed or self._layout.is_for(entry, row)):
                raise InputError(f"The input changed during the run. Answers are in {output.path}.")
            yield row, entry

    def _csv(self, path: Path, columns: list[str]) -> Csv:
        """An output that was begun with fewer columns carries on with those."""
        most, votes = 1 if self.verb.columns else self.reader.most_answers, self.reader.votes
        if path.is_file() and not self.settings.overwrite:
            for answers, voted in itertools.product(range(most, 0, -1), (votes, False)):
                if OutputFile(path, begun := Csv(columns, self.verb, answers, voted)).has_header():
                    if answers < most:
                        self.notify(
                            f"{path} was begun without a column answer_{answers + 1}, so it lacks "
                            "runners-up. To get them, give --overwrite."
                        )
                    return begun
        return Csv(columns, self.verb, most, votes)

    def _fill(self, output: OutputFile) -> None:
        try:
            if not self.settings.overwrite and (earlier := output.earlier_manifest()):
                self._resume(output, earlier)
            else:
                self._start(output)
        except KeyboardInterrupt:
            begun = self.settings.overwrite and self.tally.answered
            without = " without --overwrite" if begun else ""
            messages.notice(f"Stopped. To carry on, run the same command{without}.")
            raise
        if self.verb.columns:
            rows = self.reader if self.verb.gold is not None else itertools.repeat(None)
            entries = itertools.islice(output.entries(), self.settings.limit)
            for entry, row in zip(entries, rows, strict=False):
                self._review(row, entry)

    def _review(self, row: Row | None, entry: Entry) -> None:
        self.verb.review(row.record.fields if row else {}, None if entry.failed else entry.values)

    def _start(self, output: OutputFile) -> None:
        """Whatever is in the output stays there until this run has an answer."""
        named = Manifest.of(self.model, self.search, self.settings).named
        self.model = dated(self.model)
        values = Manifest.of(self.model, self.search, self.settings).options
        manifest = Manifest(named, values, fingerprint(self.model), self.verb.identity())
        entries = self._entries(itertools.islice(self.reader, self.settings.limit))

        def to_first_answer() -> Iterator[bytes]:
            for entry in entries:
                yield entry
                if self.tally.answered:
                    return
            all_alike = len(self._failures) == 1 < self.tally.rows
            if all_alike or output.is_worth_keeping():
                first = next(iter(self._failures.values()))
                raise InputError(f"No row has an answer, so {output.path} is not written: {first}")

        output.start(to_first_answer(), manifest)
        output.append(entries)

    def _resume(self, output: OutputFile, earlier: Manifest) -> None:
        now = Manifest.of(self.model, self.search, self.settings)
        self.verb.resume(earlier.verb)
        earlier.check_verb(self.verb.identity(), output.path)
        self._keep(earlier.kept_for(now, output.path), earlier.younger_options)
        earlier.check_model(self.model, output.path)
        limit, retrying = self.settings.limit, self.settings.retry_errors
        done = output.skip_done(rows := iter(self.reader), retrying)
        self.tally = Tally(done, self.total)
        if retrying and done.failed:
            again = sum(entry.failed for entry in itertools.islice(output.entries(), limit))
            self.tally = Tally(Done(done.rows - again, done.failed - again), self.total)
            pairs = zip(itertools.islice(self.reader, limit), output.entries(), strict=False)
            failed = (row for row, entry in pairs if entry.failed)
            output.replace_errors(self._entries(failed))
            output.skip_done(rows := iter(self.reader), retrying)
        elif self.total is None or done.rows < self.total:
            messages.notice(f"Resuming after row {done.rows:,}.")
        output.append(self._entries(itertools.islice(rows, limit and max(limit - done.rows, 0))))

    def _keep(self, kept: Mapping[str, Any], younger: set[str]) -> None:
        """Go back to the options, the defaults and the day that the batch began with."""
        for name in kept.keys() - {"date"} - younger:
            messages.notice(
                f"Keeping {OPTIONS[name].flag} {kept[name]}, which this batch began with."
            )
        for_model = {name: value for name, value in kept.items() if name in MODEL_OPTIONS}
        self.model = dataclasses.replace(self.model, **for_model)
        for_search = {name: kept[name] for name in kept.keys() - for_model}
        self.reader.options = RowOptions(self.search, for_search, younger)

    def _entries(self, rows: Iterator[Row]) -> Iterator[bytes]:
        return (written for _, written in self._answered(rows))

    def _answered(self, rows: Iterator[Row]) -> Iterator[tuple[Row, bytes]]:
        """Answer rows. The model is loaded only if there are any."""
        if (first := next(rows, None)) is None:
            return
        answerer, name = self._answerer, find_checkpoint(self.model.model).name
        # On one screen, the bar would draw over the rows.
        if is_screen(sys.stderr) and (self.settings.path or not sys.stdout.isatty()):
            self.stack.enter_context(self.tally.bar)
        rows = itertools.chain([first], rows)
        asked = ((row, row.request if isinstance(row.request, Request) else None) for row in rows)
        for row, given in self.stack.enter_context(closing(in_order(asked, answerer))):
            outcome = row.request if given is None else given
            assert not isinstance(outcome, Request)
            if isinstance(outcome, BeamchatError):
                self._stop_if_fault_of_run(row, outcome)
                self._failures.setdefault(_kind(outcome), describe_failure(row, outcome))
            self.tally.add(row, outcome)
            yield row, self._layout.start(row) + self._layout.end(row, outcome, name)

    def _stop_if_fault_of_run(self, row: Row, error: BeamchatError) -> None:
        """What the settings would do to any row must not be written down as this one's error."""
        request = row.request
        if not isinstance(request, Request) or isinstance(error, ConstraintError):
            return
        assert isinstance(request.prompt, list)
        sets_own = request.options is not self.reader.options.shared
        sets_own |= request.prompt[0]["role"] == "system"
        if isinstance(error, UsageError) and not sets_own and not self.tally.answered:
            raise error
        if _kind(error) in self._failures:
            return
        [blank] = self._answerer([self.reader.blank_request()])
        if isinstance(blank, BeamchatError) and _kind(blank) == _kind(error):
            if isinstance(error, InputError):  # it speaks of a prompt, not of the flag at fault
                raise InputError(f"Even a blank row fails with these options. {error}")
            raise error

    @functools.cached_property
    def _answerer(self) -> Answerer:
        return self.verb.answerer(self._load)

    def _load(self) -> Answerer:
        # Imported late, so that a dry run need not wait for them.
        if self.settings.ray is not None:
            from beamchat.chat.batch.cluster import Cluster

            return Cluster(self.model, self.settings, self.notify, self.stack).results
        from beamchat.chat.engine.loading import load_engine

        engine = load_engine(self.model, self.notify)
        return lambda requests: engine.results(requests, self.settings.batch_size)


def _kind(error: BeamchatError) -> str:
    """What two errors with one cause share: their first words, less any figures and quotations."""
    return " ".join(re.findall(r"[a-zA-Z-]+", re.sub("'[^']*'", "", str(error)[:200]))[:5])


def _dry_run(rows: Iterable[Row], system: str | None, verb: Verb) -> int:
    failed = 0
    for row in rows:
        shown: dict[str, Any] = {"id": row.id, "messages": None}
        try:
            if isinstance(row.request, BeamchatError):
                raise row.request
            prompt = verb.preview(row.request).prompt
            assert isinstance(prompt, list)
            shown["messages"] = with_system(prompt, system)
        except BeamchatError as error:
            if error is not row.request and not isinstance(error, InputError):
                raise
            shown["error"] = describe_failure(row, error)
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
    except OSError as error:
        if is_closed_pipe(error):
            raise
        raise BeamchatError(f"Can't write the answers: {error.strerror}. -o can resume.") from error
