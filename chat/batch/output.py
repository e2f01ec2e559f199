"""An output file that survives being cut off at any byte.

The file is its own record of progress: entries are only appended, in input order, and each
begins with its row. To resume is to walk the input and the file together.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from beamchat.chat.batch.layouts import OutputFormat
from beamchat.chat.batch.manifest import START_AFRESH, Manifest
from beamchat.chat.batch.rows import Row
from beamchat.chat.errors import BeamchatError, InputError

SYNC_SECONDS = 5  # the most work that a power cut can undo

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
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise InputError(
                    f"Another run is writing {self.path}. Wait for it, or give another -o."
                ) from None
        try:
            yield
        finally:
            lock.release()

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
        with self._explaining():
            file = self._real.open("ab", buffering=0)
        synced = time.monotonic()

        def write(entry: bytes) -> None:
            nonlocal synced
            with self._explaining():
                _append(file, entry)
                if time.monotonic() - synced > SYNC_SECONDS:
                    os.fsync(file.fileno())
                    synced = time.monotonic()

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
