"""The options of `beamchat batch`, beside those of the model and the search."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import (
    PATH,
    PATHS,
    SWITCH,
    Kind,
    integer,
    one_of,
    option,
    options_of,
    text,
)
from beamchat.chat.textfiles import UNDECODED, encoding_name

FORMATS = ("text", "jsonl", "json", "csv", "tsv", "xlsx", "parquet")
EXPORTS = (".xlsx", ".parquet")  # outputs that can't be appended to
CHOICES = "choices"  # the hole in a template that lists the search's choices

_BRACES = re.compile(r'\{\{|\}\}|\{([^{}"\n]+)\}|[{}]')


class RowTemplate:
    """A prompt with holes for a row's values. What fills a hole is never read as a template."""

    def __init__(self, text: str) -> None:
        self._text = text
        found = list(_BRACES.finditer(text))
        if any(len(braces[0]) == 1 for braces in found):
            raise UsageError(
                "--template has a brace that names no column. For a brace itself, write {{ or }}."
            )
        self.names = tuple(dict.fromkeys(braces[1].strip() for braces in found if braces[1]))
        if not self.names:
            raise UsageError("--template uses no column. Name one in braces: 'Translate: {text}'.")

    def fill(self, values: Mapping[str, str]) -> str:
        return _BRACES.sub(lambda b: values[b[1].strip()] if b[1] else b[0][0], self._text)


def _delimiter(value: Any) -> str:
    character = "\t" if value in ("tab", "\\t") else value
    if not isinstance(character, str) or len(character) != 1 or character in '"\r\n':
        raise ValueError('one character, or "tab"')
    return character


@dataclass(frozen=True)
class BatchSettings:
    """How a file of prompts is read, and where its answers go."""

    output: Path | None = option(
        None, PATH, "A .jsonl, .csv, .xlsx or .parquet file; else JSONL on stdout.", "-o"
    )
    prompt_column: str | None = option(
        None, text("NAME"), "The column that holds the prompt; else prompt, or the only one."
    )
    template: str | None = option(
        None, text(), "Build the prompt from columns, as in 'Translate: {text}'."
    )
    format: str | None = option(
        None, one_of(*FORMATS), "The input's format; else told from its name and content."
    )
    encoding: str | None = option(
        None, Kind("NAME", encoding_name), "The input's encoding; else Unicode or Windows-1252."
    )
    delimiter: str | None = option(
        None, Kind("CHAR", _delimiter), "What separates a table's columns; else told from it."
    )
    header_line: int | None = option(
        None, integer(0), "The line that names a table's columns; 0 if there is none."
    )
    sheet: str | None = option(None, text("NAME"), "The workbook's sheet; else its first.")
    no_row_options: bool = option(False, SWITCH, "Take all of a JSON row's fields as data.")
    limit: int | None = option(
        None, integer(1), "Only the first N rows; a later run without it carries on."
    )
    batch_size: int | None = option(None, integer(1, 1024), "Rows to search for at once.")
    ray: str | None = option(
        None, text("ADDRESS"), "Spread the rows over a Ray cluster; local starts one here."
    )
    ray_workers: int | None = option(
        None, integer(1, 4096), "Models to load with --ray; else as many as the cluster fits."
    )
    overwrite: bool = option(False, SWITCH, "Start the output afresh instead of resuming it.")
    retry_errors: bool = option(False, SWITCH, "Answer the output's error rows again.")
    dry_run: bool = option(False, SWITCH, "Print each row's messages and load no model.")
    # What a command reads if the user names no column, and the flag that names one.
    usual_columns: tuple[str, ...] = ("prompt",)
    column_flag: str = "--prompt-column"
    only_text: bool = False  # no row is a chat or a request, whatever its fields are called

    def __post_init__(self) -> None:
        if self.prompt_column is not None and self.template is not None:
            raise UsageError("--prompt-column and --template can't be combined: give one of them.")
        if self.ray_workers is not None and self.ray is None:
            raise UsageError("--ray-workers needs --ray.")
        if self.retry_errors and (self.overwrite or not self.path):
            raise UsageError("--retry-errors mends an earlier output: give -o, and no --overwrite.")
        if self.path and self.path.suffix.lower() not in (".jsonl", ".ndjson", ".csv", *EXPORTS):
            raise UsageError(
                "The output's name should end in .jsonl or .csv, or in .xlsx or .parquet, "
                f"unlike {self.path}."
            )
        if UNDECODED.search(self.template or ""):
            raise UsageError("--template has bytes that are not UTF-8. Set the terminal to UTF-8.")

    @cached_property
    def row_template(self) -> RowTemplate | None:
        return None if self.template is None else RowTemplate(self.template)

    @cached_property
    def named_columns(self) -> list[str]:
        """Those that the user makes the prompt of."""
        if self.row_template:
            return [name for name in self.row_template.names if name != CHOICES]
        return [] if self.prompt_column is None else [self.prompt_column]

    @property
    def path(self) -> Path | None:
        """The output file; None for stdout."""
        return None if str(self.output) == "-" else self.output

    @property
    def writes_json(self) -> bool:
        return self.path is None or self.path.suffix.lower() in (".jsonl", ".ndjson")


@dataclass(frozen=True)
class BatchFiles:
    file: tuple[Path, ...] = option(
        (), PATHS, "A file, folder or pattern to answer each row from; adds a column, source."
    )


BATCH_OPTIONS = options_of(BatchSettings)
