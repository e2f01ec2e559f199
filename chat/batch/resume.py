"""An output file that survives being cut off at any byte.

The file is its own record of progress: entries are only appended, in input order, and each
begins with its row. To resume is to walk the input and the file together.
"""

import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from filelock import FileLock, Timeout

from beamchat.chat.batch.row import Row
from beamchat.chat.batch.settings import BATCH_OPTIONS, BatchSettings
from beamchat.chat.batch.write import OutputFormat
from beamchat.chat.errors import BeamchatError, InputError
from beamchat.chat.options.declarations import (
    MODEL_OPTIONS,
    SEARCH_OPTIONS,
    ModelOptions,
    SearchOptions,
)
from beamchat.chat.textfiles import read_json, read_text
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.files import replacing, user_path

VERSION = 1
SYNC_SECONDS = 5  # the most work that a power cut can undo
START_AFRESH = "Give another -o, or --overwrite to start afresh."

# These decide how fast answers come. An option added later counts until it is listed here.
_SPEED_OPTIONS = ("backend", "device", "threads", "prefix_cache_mb")
# How the input is read is left out too: the rows themselves are compared with the output.
_OPTIONS = {
    name: option
    for name, option in (MODEL_OPTIONS | SEARCH_OPTIONS).items()
    if name not in _SPEED_OPTIONS and not name.endswith("_fn") and name != "choices_file"
} | {name: BATCH_OPTIONS[name] for name in ("template", "prompt_column")}


@dataclass(frozen=True)
class Manifest:
    """The settings that an output was made with, kept beside it."""

    named: frozenset[str]  # the options that the user gave
    options: Mapping[str, Any]  # every option that bears on answers, defaults included
    fingerprint: str = ""  # of the model

    @classmethod
    def of(cls, model: ModelOptions, search: Mapping[str, Any], settings: BatchSettings) -> Self:
        values = vars(model) | vars(SearchOptions.of(search)) | vars(settings)
        named = {"choice" if name == "choices_file" else name for name in search}
        named |= {
            n for n in _OPTIONS if n not in SEARCH_OPTIONS and values[n] != _OPTIONS[n].default
        }
        return cls(frozenset(named & _OPTIONS.keys()), {name: values[name] for name in _OPTIONS})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = read_json(path)
            if stored["version"] == VERSION and stored["options"].keys() <= _OPTIONS.keys():
                options = {n: _OPTIONS[n].parse(value) for n, value in stored["options"].items()}
                return cls(frozenset(stored["named"]), options, stored["fingerprint"])
            problem = "was written by a newer beamchat. Upgrade to resume."
        except (KeyError, TypeError, AttributeError, ValueError):
            problem = "is damaged, so the output can't be resumed."
        raise InputError(f"{path} {problem}\n{START_AFRESH}")

    def save(self, path: Path) -> None:
        stored = {"version": VERSION, **dataclasses.asdict(self), "named": sorted(self.named)}
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    def kept_for(self, now: "Manifest", output: Path) -> dict[str, Any]:
        """The values to carry on with where a default has changed since this was saved.

        An option that the user named, then or now, must still have its value.
        """
        kept = {}
        for name, value in now.options.items():
            before = self.options.get(name, _OPTIONS[name].default)  # it may be a new option
            if json.dumps(before) == json.dumps(value):  # a schema's order matters
                continue
            if name not in self.named | now.named:
                kept[name] = before
            elif name != "model":  # one model has many names: the fingerprint tells
                raise InputError(
                    f"{output} was made with {_OPTIONS[name].flag} {before!r:.60}, "
                    f"not {value!r:.60}.\n{START_AFRESH}"
                )
        return kept

    def check_model(self, model: ModelOptions, output: Path) -> None:
        if fingerprint(model) != self.fingerprint:
            raise InputError(
                f"{output} was made by another model than {model.model}, or its files or its chat "
                f"template have changed.\n{START_AFRESH}"
            )


def fingerprint(model: ModelOptions) -> str:
    """Tells a model from another, or from a retrained self, without reading all its weights."""
    checkpoint = find_checkpoint(model.model)
    digest = hashlib.sha256()
    if model.chat_template and user_path(model.chat_template).is_file():
        digest.update(read_text(user_path(model.chat_template)).encode())
    for part in checkpoint.identity():
        digest.update(part)
    return digest.hexdigest()


Write = Callable[[bytes], None]


@dataclass(frozen=True)
class Done:
    """What an earlier run left in the file."""

    rows: int = 0
    failed: int = 0
    size: int = 0  # bytes, up to the end of the last whole entry


class OutputFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._real = Path(os.path.realpath(path))  # every link to it shares the lock and manifest
        self._manifest = self._real.with_name(f"{self._real.name}.resume")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock however this process ends."""
        if not self._real.parent.is_dir():
            raise InputError(f"Can't write {self.path}: there is no folder {self.path.parent}.")
        if self._real.exists() and not self._real.is_file():
            raise InputError(f"Can't write {self.path}: it is not a regular file.")
        lock = FileLock(self._real.with_name(f".{self._real.name}.lock"))
        with self._explaining():
            held = lock.acquire(blocking=False)
        with held:
            yield

    def earlier_manifest(self) -> Manifest | None:
        """The settings of what is in the file; None if it holds nothing."""
        if not self._real.exists() or not self._real.stat().st_size:
            return None
        if not self._manifest.exists():
            raise InputError(
                f"{self.path} exists, and has no {self._manifest.name} beside it to resume from."
                f"\n{START_AFRESH}"
            )
        return Manifest.load(self._manifest)

    def skip_done(self, rows: Iterator[Row], layout: OutputFormat) -> Done:
        """Take from `rows` those that have a whole entry, checking each against it."""
        count = failed = 0
        with self._explaining(), self._real.open("rb") as file:
            header = file.read(len(layout.header))
            if header != layout.header:
                if layout.header.startswith(header):
                    return Done()
                raise self._mismatch("its columns differ")
            size = len(header)
            for entry in layout.entries(file):
                row = next(rows, None)
                if row is None:
                    raise self._mismatch(f"it goes on after row {count}, the input's last")
                try:
                    matches = entry.startswith(layout.start(row))
                    failed += matches and layout.failed(entry)
                except ValueError:
                    matches = False
                if not matches:
                    raise self._mismatch(f"the row from line {row.record.line} differs")
                count += 1
                size += len(entry)
        return Done(count, failed, size)

    @contextmanager
    def appending(self, done: Done, manifest: Manifest, header: bytes) -> Iterator[Write]:
        """Drop whatever follows `done`, and yield a function that adds an entry."""
        synced = time.monotonic()

        def write(entry: bytes) -> None:
            nonlocal synced
            with self._explaining():
                _append(file, entry)
                if time.monotonic() - synced > SYNC_SECONDS:
                    os.fsync(file.fileno())
                    synced = time.monotonic()

        with self._explaining():
            file = self._real.open("ab", buffering=0)
        with file:
            with self._explaining():
                file.truncate(done.size)
                if not done.size:
                    os.fsync(file.fileno())  # old entries must never be seen under a new manifest
                    manifest.save(self._manifest)
                    _append(file, header)
            yield write
            with self._explaining():
                os.fsync(file.fileno())

    def _mismatch(self, reason: str) -> InputError:
        return InputError(
            f"{self.path} was made from other input, or has been edited: {reason}.\n{START_AFRESH}"
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise InputError(f"Another run is writing {self.path}. Wait, or change -o.") from None
        except OSError as error:
            raise BeamchatError(
                f"Can't write {self.path}: {error.strerror}.\n"
                "Put that right and run the same command again: finished rows are kept."
            ) from error


def _append(file: BinaryIO, entry: bytes) -> None:
    """Write all of `entry` or, as far as the system lets us, none of it."""
    end = file.seek(0, os.SEEK_END)
    try:
        while entry:
            entry = entry[file.write(entry) :]
    except OSError:
        with suppress(OSError):
            file.truncate(end)
        raise
