"""The paths that a chat searches, kept open from one message to the next."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.passages.library import Library, Meter, unmetered


@dataclass
class Shelf:
    notify: Notify
    options: PassageOptions = field(default_factory=PassageOptions)
    encoding: str | None = None
    meter: Meter = unmetered
    _paths: tuple[str, ...] = ()
    _open: Library | None = None

    def __post_init__(self) -> None:
        self.notify = cache(self.notify)  # several libraries in turn may meet one file's fault

    def library(self, paths: Sequence[Path]) -> Library:
        return Library(paths, self.options, self.notify, self.encoding, self.meter)

    def take(self, paths: tuple[str, ...], added: Library) -> None:
        """Index these, of which `added` has the last few, and may have read some already."""
        library = self.library([*map(near, paths)])
        library.prepare(*filter(None, [self._open, added]))
        self._paths, self._open = paths, library

    def searched(self, paths: tuple[str, ...]) -> Library:
        """As their files are now."""
        if self.options.passages == "off":
            raise UsageError("This chat searches files, so not with passages off. /detach them.")
        try:
            if self._open and self._paths == paths:
                self._open.refresh()
            else:
                self._paths, self._open = paths, self.library([*map(near, paths)])
        except InputError as error:
            raise InputError(f"{error}\n/detach PATH takes it out of this chat.") from error
        self._open.options = self.options
        return self._open


def absolute(path: Path) -> str:
    """With its links as they are, since their names are the ones that the user knows."""
    return os.path.abspath(path)  # noqa: PTH100


def near(path: str) -> Path:
    """From the current folder, if it lies within that."""
    whole, here = Path(path), Path.cwd()
    return whole.relative_to(here) if whole.is_relative_to(here) else whole
