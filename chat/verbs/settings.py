"""The options of `beamchat label` and `beamchat extract`, beside those of a batch."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamchat.chat.errors import UsageError
from beamchat.chat.options.kinds import PATH, TEXTS, Kind, number, option, text
from beamchat.chat.textfiles import UNDECODED

NAMES = dataclasses.replace(TEXTS, metavar="NAME")


def _described(value: Any) -> tuple[tuple[str, str], ...]:
    """Names with what each covers. A colon parts them only before a space, unlike type:bug's."""
    if isinstance(value, Mapping):
        pairs = [(name, "" if about is None else about) for name, about in value.items()]
    else:
        pairs = [f"{item} ".partition(": ")[::2] for item in TEXTS.parse(value)]
    if not all(isinstance(n, str) and n.strip() and isinstance(about, str) for n, about in pairs):
        raise ValueError("NAME, or 'NAME: a description'")
    if any(UNDECODED.search(name + about) for name, about in pairs):
        raise ValueError("text in UTF-8")
    return tuple((name.strip(), about.strip()) for name, about in pairs)


DESCRIBED = Kind("'NAME[: ABOUT]'", _described, repeatable=True)


@dataclass(frozen=True)
class VerbSettings:
    column: tuple[str, ...] = option((), NAMES, "The text to read; else text, or the only column.")
    gold: str | None = option(
        None,
        text("COLUMN"),
        "The right answers, to check against. For extract, their columns' prefix.",
    )
    report: Path | None = option(None, PATH, "Write what --gold shows to this file, as JSON.")

    def __post_init__(self) -> None:
        if self.report and self.gold is None:
            raise UsageError("--report needs --gold, the right answers.")


@dataclass(frozen=True)
class LabelSettings:
    label: tuple[tuple[str, str], ...] = option(
        (), DESCRIBED, "A label, and what it covers; else those in --examples."
    )
    labels_file: Path | None = option(None, PATH, "A file of labels: one on each line, or a table.")
    min_probability: float = option(
        0.0, number(0, 1), "Below this, leave the label empty for a person to decide."
    )


@dataclass(frozen=True)
class ExtractSettings:
    field: tuple[tuple[str, str], ...] = option(
        (), DESCRIBED, "A field, and what it is; else those of --json-schema or --examples."
    )
