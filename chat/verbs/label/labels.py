"""The set of labels: from flags, a file or the examples, and however each is spelled."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path

from beamchat.chat.batch.read.source import InputFile, read_records, typed_format
from beamchat.chat.batch.read.table import SAMPLE_LINES
from beamchat.chat.batch.records import as_text, fold, listed, matching, whole_lines
from beamchat.chat.batch.settings import BatchSettings
from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.verbs.examples import cell_of, columns_of, open_beside
from beamchat.chat.verbs.settings import DESCRIBED

MAX_LABELS = 1000
NAME_COLUMNS = ("label", "labels", "category", "class", "name")

LabelList = Sequence[tuple[str, str]]  # each label, and what it covers

_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]0+|\.\d{1,30})?")
_CELLS = re.compile(r"[,;\t|]")


class Labels:
    def __init__(self, named: LabelList) -> None:
        if not 2 <= len(named) <= MAX_LABELS:
            raise UsageError(
                f"Labelling takes 2 to {MAX_LABELS:,} labels, not {len(named):,}. "
                "Give each with --label, or use --labels-file or --examples."
            )
        self.named, self.names = named, [name for name, _ in named]
        counts = Counter(map(fold, self.names))
        if twice := [name for name in self.names if counts[fold(name)] > 1 or not fold(name)]:
            raise UsageError(f"These labels can't be told apart: {listed(twice)}.")
        self.words = [" ".join(name.replace("_", " ").split()) for name in self.names]
        self.described = [
            f"{words}: {about}" if about else words
            for words, (_, about) in zip(self.words, named, strict=True)
        ]
        self._exact = {fold(name): place for place, name in enumerate(self.names)}
        self._alike = defaultdict(list)
        for place, name in enumerate(self.names):
            self._alike[_bare(name)].append(place)

    def place_of(self, spelling: str) -> int | None:
        """1.0 is 1, and "Delivery." is Delivery, unless both are labels."""
        alike = self._alike.get(_bare(spelling), [])
        return self._exact.get(fold(spelling), alike[0] if len(alike) == 1 else None)

    def nearly_equal(self) -> list[str]:
        return [self.names[p] for places in self._alike.values() if places[1:] for p in places]


def labels_among(answers: Iterable[str]) -> LabelList:
    """Equal numbers, and spellings that `fold` alike, are one label: the commonest."""
    spellings: dict[str, str] = {}
    for spelling, _ in Counter(answers).most_common():
        spellings.setdefault(_as_number(fold(spelling)), spelling)
    return [(spelling, "") for spelling in sorted(spellings.values(), key=fold)]


def read_labels(path: Path, notify: Notify) -> LabelList:
    """One on each line, or a table with a column of them."""
    if str(path) == "-":
        raise UsageError("Standard input is for the texts. Give --labels-file a file.")
    with open_beside(path, notify) as source:
        is_typed = typed_format(source) is not None
        texts = () if is_typed else (line.text for line in whole_lines(source.pieces()))
        texts = (text.replace(":\xa0", ": ") for text in texts)  # as pasted from a page
        lines = list(itertools.islice(filter(None, map(str.strip, texts)), 2 * MAX_LABELS))
        try:
            is_table = is_typed or _is_table(lines, path)
            named = _from_table(source) if is_table else DESCRIBED.parse(lines)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"Each label in {path} needs {error}.") from None
    if not named:
        raise InputError(f"There are no labels in {path}.")
    return tuple(named)


def _is_table(lines: Sequence[str], path: Path) -> bool:
    heads = [line.partition(": ")[0] for line in lines]  # later commas are a description's own
    rows = [[fold(cell.strip('" ')) for cell in _CELLS.split(head)] for head in heads]
    if rows[:1] in ([["label"]], [["labels"]]) and heads[0] == lines[0]:
        return True
    if any(row[1:] and {*row} & {*NAME_COLUMNS} for row in rows[:SAMPLE_LINES]):
        return sum(bool(_CELLS.search(line)) for line in lines) > len(lines) / 2
    has_cells = all(map(_CELLS.search, heads))
    return bool(lines) and has_cells and path.suffix.lower() in (".csv", ".tsv")


def _from_table(source: InputFile) -> LabelList:
    """What a label covers is in the column `description`, or in the only other one."""
    settings = BatchSettings(format=typed_format(source) or "csv", usual_columns=NAME_COLUMNS)
    unnamed = InputError(f"{source.name} is a table, but no column is named 'label'.")
    try:
        records = list(itertools.islice(read_records(source, settings)[1], 2 * MAX_LABELS))
    except UsageError:  # it would offer flags that are the input's
        raise unnamed from None
    columns = columns_of(records, f"{source.name}, ")
    found = [column for name in NAME_COLUMNS for column in matching(name, columns)]
    if columns and not found:
        raise unnamed
    others = [column for column in columns if column != found[0] and fold(column) != "id"]
    about = matching("description", others) or (others if len(others) == 1 else [])
    if others and not about:
        source.notify(f"No column is named 'description', so {listed(others)} are not used.")
    rows = (
        [as_text(cell_of(record.fields, column)).strip() for column in (found[0], *about[:1])]
        for record in records
    )
    # A table of one column is a list, whose lines may have descriptions.
    given = ({row[0]: row[1]} if about else row for row in rows if row[0])
    return tuple(pair for each in given for pair in DESCRIBED.parse(each))


@functools.lru_cache(maxsize=4096)
def _bare(spelling: str) -> str:
    return _as_number(fold(spelling).rstrip(".,;:!。 ").strip("\"'“”"))


def _as_number(text: str) -> str:
    """1,000 is no 1, since its comma may mark thousands."""
    is_number = _NUMBER.fullmatch(text) and not text.endswith(",000")
    return f"{Decimal(text.replace(',', '.')).normalize():f}" if is_number else text
