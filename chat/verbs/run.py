"""`beamchat label` and `beamchat extract`: a batch whose prompt is built in."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from beamchat.chat.batch.records import listed
from beamchat.chat.batch.report import Notices
from beamchat.chat.batch.run import files_of, run_batch
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.display.sources import indexing
from beamchat.chat.engine.loading import load_tasks
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import ExampleOptions, ModelOptions
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.passages.library import Library
from beamchat.chat.verbs.adapters import AnswerFromFiles, AnswerWithExamples, Extract, Label
from beamchat.chat.verbs.examples import TEXT_COLUMNS, Examples, answered_examples
from beamchat.chat.verbs.extract.extractor import SEARCH, Extractor
from beamchat.chat.verbs.label.labeller import Labeller
from beamchat.chat.verbs.label.labels import read_labels
from beamchat.chat.verbs.settings import ExtractSettings, LabelSettings, VerbSettings


@dataclasses.dataclass(frozen=True)
class VerbRun:
    source: str
    model: ModelOptions
    examples: ExampleOptions
    batch: BatchSettings
    verb: VerbSettings

    def label(self, settings: LabelSettings) -> int:
        notify, batch, labels = Notices(), self._reading(), settings.label
        if settings.labels_file:
            labels += tuple(read_labels(settings.labels_file, notify))
        self._check_writing(settings.labels_file)
        solved = answered_examples(self.examples, notify, batch, gold=self.verb.gold)
        least = settings.min_probability
        labeller = Labeller(labels, solved, self.examples, notify, self.model.system, least)
        verb = Label(labeller, self.verb, self._named_columns())
        return run_batch(self.source, self.model, {}, batch, verb)

    def extract(self, settings: ExtractSettings, search: Mapping[str, Any]) -> int:
        self._check_writing()
        batch, search = self._reading(), {name: search[name] for name in SEARCH if name in search}
        system = self.model.system
        extractor = Extractor(settings.field, search, self.examples, Notices(), system, batch)
        verb = Extract(extractor, self.verb, self._named_columns())
        return run_batch(self.source, self.model, search, batch, verb)

    def _reading(self) -> BatchSettings:
        """Several columns are read as a template that names each."""
        columns, template = self.verb.column, self.batch.template
        if columns and template is not None:
            raise UsageError("--column and --template can't be combined: give one of them.")
        if len(columns) > 1:
            if odd := [name for name in columns if re.search(r'[{}"\n]', name)]:
                raise UsageError(
                    "To be read with others, a column's name can't have a brace, a double quote "
                    f"or a line break: {listed(odd)}."
                )
            template = "\n".join(f"{name}: {{{name}}}" for name in columns)
        return dataclasses.replace(
            self.batch,
            template=template,
            prompt_column=columns[0] if len(columns) == 1 else None,
            usual_columns=TEXT_COLUMNS,
            column_flag="--column",
            only_text=True,
        )

    def _named_columns(self) -> Sequence[str]:
        template = self.batch.row_template
        return template.names if template else self.verb.column

    def _check_writing(self, labels_file: Path | None = None) -> None:
        """What would lose a file, or fail only at the end, is refused before the run."""
        output, report = self.batch.path, self.verb.report
        read = [self.examples.examples, labels_file]
        _refuse_replacing("-o", files_of(output), read)
        _refuse_replacing("--report", [report], [*read, self.source, *files_of(output)])
        if report and (str(report) == "-" or report.is_dir()):
            raise UsageError(f"--report needs a file's path, not {report}.")
        if report and not report.parent.is_dir():
            raise UsageError(f"Can't write {report}: there is no folder {report.parent}.")


def run_with_context(
    source: str,
    model: ModelOptions,
    search: Mapping[str, Any],
    settings: BatchSettings,
    options: ExampleOptions,
    files: Sequence[Path],
    passages: PassageOptions,
) -> int:
    """`beamchat batch` with --examples or --file."""
    written = files_of(settings.path)
    _refuse_replacing("-o", written, [options.examples, *files])
    notify = Notices()
    examples = Examples(answered_examples(options, notify, settings, search), options, notify)
    verb = AnswerWithExamples(examples)
    if files:
        # In a folder, the questions would match best, and the output would be a change.
        own = [Path(source), *written]
        library = Library(files, passages, notify, settings.encoding, indexing, but=own)
        verb = AnswerFromFiles(examples, library, load_tasks(model))
    return run_batch(source, model, search, settings, verb)


def _refuse_replacing(flag: str, paths: Iterable[Path | None], others: Iterable[object]) -> None:
    files = {os.path.realpath(each) for each in others if isinstance(each, str | Path)}
    for path in filter(None, paths):
        if os.path.realpath(path) in files:
            raise UsageError(f"{flag} would replace {path}. Give it a file of its own.")
