"""`beamchat label` and `beamchat extract`: a batch whose prompt is built in."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from beamchat.chat.batch.records import listed, matching
from beamchat.chat.batch.report import Notices
from beamchat.chat.batch.row import RowTemplate
from beamchat.chat.batch.run import run_batch
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.jobs.examples import answered_examples
from beamchat.chat.jobs.extract import SEARCH, Extractor
from beamchat.chat.jobs.label import Labeller
from beamchat.chat.jobs.settings import DESCRIBED, ExtractSettings, JobSettings, LabelSettings
from beamchat.chat.jobs.verbs import Extract, Label
from beamchat.chat.options.declarations import ExampleOptions, ModelOptions
from beamchat.chat.options.sources import read_lines


@dataclasses.dataclass(frozen=True)
class JobRun:
    source: str
    model: ModelOptions
    examples: ExampleOptions
    batch: BatchSettings
    job: JobSettings

    def label(self, settings: LabelSettings) -> int:
        notify, batch, labels = Notices(), self._reading(), settings.label
        if settings.labels_file:
            try:
                labels += DESCRIBED.parse(read_lines(str(settings.labels_file), notify))
            except ValueError as error:
                raise InputError(f"--labels-file: {error}") from None
        solved = answered_examples(self.examples, notify, batch, gold=self.job.gold)
        least = settings.min_probability
        labeller = Labeller(labels, solved, self.examples, self.model.system, least)
        return self._run(Label(labeller, self.job), {}, batch)

    def extract(self, settings: ExtractSettings, search: Mapping[str, Any]) -> int:
        batch, search = self._reading(), {name: search[name] for name in SEARCH if name in search}
        system = self.model.system
        extractor = Extractor(settings.field, search, self.examples, Notices(), system, batch)
        return self._run(Extract(extractor, self.job), search, batch)

    def _reading(self) -> BatchSettings:
        """Several columns are read as a template that names each."""
        columns, template = self.job.column, self.batch.template
        if columns and template is not None:
            raise UsageError("--column and --template can't be combined: give one of them.")
        if len(columns) > 1:
            template = "\n".join(f"{name}: {{{name}}}" for name in columns)
        return dataclasses.replace(
            self.batch,
            template=template,
            prompt_column=columns[0] if len(columns) == 1 else None,
            usual_columns=("text", "prompt"),
            column_flag="--column",
            only_text=True,
        )

    def _run(self, verb: Label | Extract, search: Mapping[str, Any], batch: BatchSettings) -> int:
        read = RowTemplate(batch.template).names if batch.template else self.job.column
        gold = verb.gold_names().values()
        if shown := [name for name in gold if matching(name, read or batch.usual_columns)]:
            raise UsageError(f"The model would be shown the right answers, {listed(shown)}.")
        if report := self.job.report:
            others = (self.source, batch.path, self.examples.examples)
            if os.path.realpath(report) in (os.path.realpath(str(each)) for each in others):
                raise UsageError(f"--report would replace {report}. Give it a file of its own.")
            if not report.parent.is_dir():
                raise UsageError(f"Can't write {report}: there is no folder {report.parent}.")
        return run_batch(self.source, self.model, search, batch, verb)
