"""`label`, `extract`, and `batch` with examples, as the batch runner sees them."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from beamchat.chat.batch.records import as_text, listed, matching
from beamchat.chat.batch.verb import Answerer, Values, Verb
from beamchat.chat.display import messages
from beamchat.chat.engine.files import WithFiles
from beamchat.chat.engine.request import Request
from beamchat.chat.engine.tasks import Tasks
from beamchat.chat.errors import BeamchatError, UsageError
from beamchat.chat.options.passages import PASSAGE_OPTIONS
from beamchat.chat.passages.library import Library, digest_of
from beamchat.chat.results import Labelled
from beamchat.chat.verbs.examples import TEXT_COLUMNS, Examples, cell_of
from beamchat.chat.verbs.extract.extractor import Extractor
from beamchat.chat.verbs.gold import Comparison, field_figures, label_figures, show_figures
from beamchat.chat.verbs.label.labeller import Labeller
from beamchat.chat.verbs.settings import VerbSettings
from beamchat.models.files import replacing

REPORT_VERSION = 1
LABEL_METHOD = 2
NEARLY_ALL = 0.9
ENOUGH_ROWS = 10  # to say that nearly all have one label


class AnswerWithExamples(Verb):
    def __init__(self, examples: Examples) -> None:
        self._examples = examples

    def identity(self) -> dict[str, Any]:
        return self._examples.identity()

    def preview(self, request: Request) -> Request:
        return self._examples.shown(request)

    def answerer(self, load: Callable[[], Answerer]) -> Answerer:
        self._examples.prepare()
        return super().answerer(load)


class AnswerFromFiles(AnswerWithExamples):
    cites = True

    def __init__(self, examples: Examples, library: Library, tasks: Tasks) -> None:
        super().__init__(examples)
        self._library, self._with_files = library, WithFiles(library, tasks, examples.shown)
        if self._with_files.whole is None:
            library.prepare()

    def identity(self) -> dict[str, Any]:
        whole, options = self._with_files.whole, vars(self._library.options)
        digest = self._library.digest() if whole is None else digest_of(map(ascii, whole))
        chosen = {PASSAGE_OPTIONS[name].flag: value for name, value in options.items()}
        return {"--file": f"of digest {digest}"} | chosen | super().identity()

    def preview(self, request: Request) -> Request:
        """A quote comes from the files, and not from what fills the row's template."""
        return self._with_files(dataclasses.replace(request, quotable=()))


class _Checked(Verb):
    """A verb whose columns may be compared with the input's gold."""

    def __init__(
        self,
        asker: Labeller | Extractor,
        settings: VerbSettings,
        read: Sequence[str],
        gold_names: Mapping[str, str],
    ) -> None:
        """`read` has the columns that --column or --template name."""
        self._asker, self._report, self.gold = asker, settings.report, settings.gold
        self._column, self._read = settings.column, read
        # Each is by the column of ours that it is the gold of.
        self._gold_names, self._gold_columns = gold_names, dict[str, str]()
        self._compared: list[Comparison] = []

    def identity(self) -> dict[str, Any]:
        return self._asker.identity() | {"--column": self._column}

    def preview(self, request: Request) -> Request:
        return self._asker.prompted(request)

    def answerer(self, load: Callable[[], Answerer]) -> Answerer:
        return self._asker.answerer(load)

    def check(self, columns: Sequence[str]) -> None:
        wanted = self._gold_names
        if shown := [n for n in wanted.values() if matching(n, self._read or TEXT_COLUMNS)]:
            raise UsageError(f"The model would be shown the right answers, {listed(shown)}.")
        found = {ours: matching(name, columns) for ours, name in wanted.items()}
        self._gold_columns = {ours: names[0] for ours, names in found.items() if names}
        missing = listed(name for ours, name in wanted.items() if not found[ours])
        if missing and not self._gold_columns:
            raise UsageError(f"--gold needs the column {missing}; there are {listed(columns)}.")
        # Else the text would be "the only column", which may be the gold itself.
        if wanted and not (self._read or any(matching(n, columns) for n in TEXT_COLUMNS)):
            raise UsageError(f"There is no column 'text', but [{listed(columns)}]. Give --column.")
        if missing:
            messages.notice(f"There is no column {missing}, so not every field is checked.")

    def _publish(self, figures: Mapping[str, Any]) -> None:
        show_figures(figures)
        if self._report:
            is_pipe = self._report.exists() and not self._report.is_file()
            try:
                with nullcontext(self._report) if is_pipe else replacing(self._report) as scratch:
                    stored = json.dumps({"version": REPORT_VERSION, **figures}, indent=2)
                    scratch.write_text(stored + "\n")
            except OSError as error:
                raise BeamchatError(f"Can't write {self._report}: {error.strerror}.") from error


class Label(_Checked):
    columns = tuple(field.name for field in dataclasses.fields(Labelled))

    def __init__(self, labeller: Labeller, settings: VerbSettings, read: Sequence[str]) -> None:
        gold = {} if settings.gold is None else {"label": settings.gold}
        super().__init__(labeller, settings, read, gold)
        self._labeller, self._left = labeller, 0
        self._counts: Counter[str] = Counter()
        self._method = {"method": LABEL_METHOD}

    def identity(self) -> dict[str, Any]:
        return super().identity() | self._method

    def resume(self, earlier: Mapping[str, Any]) -> None:
        """An output with no method has the embedding's probabilities, so its other rows do too."""
        if "--label" in earlier and "method" not in earlier:
            self._method = {}
            self._labeller.left_out = "this output was begun without its hidden states"
            self._labeller.keep_to([(name, about) for name, about in earlier["--label"]])

    def review(self, fields: Mapping[str, Any], values: Values | None) -> None:
        best, probability = None, 0.0
        if values:
            best = as_text(values.get("label") or values.get("runner_up"))
            self._counts[best] += 1
            self._left += not values.get("label")
            with suppress(ValueError):  # a person may have edited the cell
                probability = min(1.0, max(0.0, float(as_text(values.get("probability")))))
        if gold := as_text(cell_of(fields, self._gold_columns.get("label", ""))).strip():
            labels = self._labeller.labels
            gold = gold if (place := labels.place_of(gold)) is None else labels.names[place]
            self._compared.append(Comparison(gold, best, probability=probability))

    def finish(self) -> None:
        rows = self._counts.total()
        if why := self._labeller.left_out:
            messages.notice(f"The language model was left out: {why}.")
        if self._left:
            messages.notice(f"Below --min-probability, and left empty: {self._left:,} of {rows:,}.")
        for label, count in self._counts.most_common(rows >= ENOUGH_ROWS):
            if count >= NEARLY_ALL * rows:
                messages.notice(
                    f"Warning: {label!r:.40} takes {count:,} of {rows:,} rows. If that is wrong, "
                    "say what each label covers, or give --examples."
                )
        if self.gold is None:
            return
        if not self._compared:
            raise UsageError(f"--gold {self.gold} is empty in every row, so nothing was checked.")
        if strange := {each.gold for each in self._compared} - {*self._labeller.labels.names}:
            names = listed(sorted(strange))
            messages.notice(f"These right answers are not among the labels: {names}.")
        self._publish(label_figures(self._compared))


class Extract(_Checked):
    key = "fields"

    def __init__(self, extractor: Extractor, settings: VerbSettings, read: Sequence[str]) -> None:
        self.columns, self._spelled = extractor.fields.names, extractor.compared
        gold = {} if settings.gold is None else {n: settings.gold + n for n in self.columns}
        super().__init__(extractor, settings, read, gold)

    def review(self, fields: Mapping[str, Any], values: Values | None) -> None:
        if not fields:  # the row can't be read, so neither can its gold
            return
        for name, column in self._gold_columns.items():
            gold = self._spelled(name, cell_of(fields, column))
            given = None if values is None else self._spelled(name, values.get(name))
            self._compared.append(Comparison(gold, given, name))

    def finish(self) -> None:
        if self._compared:
            self._publish(field_figures(self._compared))
