"""An output file that survives being cut off at any byte.

The file is its own record of progress: entries are in input order, and each begins with its row.
To resume is to walk the input and the file together. Entries are only appended; any other change
is made in a draft, which then takes the file's place whole.
"""

import io
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from filelock import FileLock, Timeout

from beamchat.chat.batch.manifest import START_AFRESH, Manifest
from beamchat.chat.batch.row import Row
from beamchat.chat.batch.write import Entry, OutputFormat
from beamchat.chat.errors import BeamchatError, InputError
from beamchat.models.files import put_in_place

SYNC_SECONDS = 5  # the most work that a power cut can undo


@dataclass(frozen=True)
class Done:
    """What an earlier run left in the file."""

    rows: int = 0
    failed: int = 0


class OutputFile:
    def __init__(self, path: Path, layout: OutputFormat) -> None:
        self.path, self._layout = path, layout
        real = Path(os.path.realpath(path))  # every link to it shares the lock and the manifest
        self._real, self._manifest = real, real.with_name(f"{real.name}.resume")
        self._draft = real.with_name(f".{real.name}.draft")
        self._draft_manifest = real.with_name(f".{real.name}.draft.resume")
        self._lock = real.with_name(f".{real.name}.lock")
        self.files = [path, self._manifest, self._draft, self._draft_manifest, self._lock]
        self._size = 0  # up to the end of the last whole entry that `entries` has yielded
        self._readers = ExitStack()  # of `entries`, which a caller may leave half read

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Keep other runs out. The system frees the lock however this process ends."""
        if not self._real.parent.is_dir():
            raise InputError(f"Can't write {self.path}: there is no folder {self.path.parent}.")
        if self._real.exists() and not self._real.is_file():
            raise InputError(f"Can't write {self.path}: it is not a regular file.")
        with self._explaining():
            held = FileLock(self._lock).acquire(timeout=0)
        with held:
            self._settle()
            try:
                yield self
            finally:
                self._settle()

    def earlier_manifest(self) -> Manifest | None:
        """The settings of what is in the file; None if it holds nothing worth keeping."""
        if self._real.exists() and self._real.stat().st_size and not self._manifest.exists():
            raise InputError(
                f"{self.path} exists, and has no {self._manifest.name} beside it to resume from."
                f"\n{START_AFRESH}"
            )
        return Manifest.load(self._manifest) if self.is_worth_keeping() else None

    def has_header(self) -> bool:
        with self._explaining(), self._real.open("rb") as file:
            return self._layout.read_header(file) is not None

    def is_worth_keeping(self) -> bool:
        """Whether the file holds anything but our own error rows."""
        try:
            return self._real.exists() and any(e.annotated or not e.failed for e in self.entries())
        except InputError:
            return True

    def entries(self) -> Iterator[Entry]:
        """The file's whole entries. Only a torn one may follow them."""
        with self._explaining(), self._real.open("rb") as file:
            self._readers.push(file)
            header = self._layout.read_header(file)
            if header is None:
                file.seek(0)
                if self._layout.header.startswith(file.read(len(self._layout.header))):
                    return
                raise self._mismatch("its columns differ. Columns of your own go last")
            count, self._size = 0, len(header)
            for entry in self._layout.entries(file):
                count, self._size = count + 1, self._size + len(entry.written)
                yield entry
            file.seek(self._size)
            tail = file.read().strip(b"\0").lstrip()  # a power cut can leave zeros
            if not self._layout.may_be_torn(tail):
                raise self._mismatch(f"what follows row {count} is not a valid row")

    def skip_done(self, rows: Iterator[Row], retrying: bool) -> Done:
        """Take from `rows` those that have a whole entry, checking each against it."""
        count = failed = 0
        for entry in self.entries():
            if (row := next(rows, None)) is None:
                raise self._mismatch(f"it goes on after row {count}, the input's last")
            where = f"the row from line {row.record.line}"
            if retrying and entry.failed:  # its row may have been corrected
                if entry.annotated:
                    raise InputError(f"Retrying would lose your notes on {where}, in {self.path}.")
            elif not self._layout.is_for(entry, row):
                hint = ". If you corrected it, give --retry-errors" if entry.failed else ""
                raise self._mismatch(f"{where} differs{hint}")
            count, failed = count + 1, failed + entry.failed
        return Done(count, failed)

    def start(self, entries: Iterable[bytes], manifest: Manifest) -> None:
        """Replace the file by one with these entries, unless producing them fails."""
        self._write_draft(itertools.chain([self._layout.header], entries))
        with self._explaining():
            manifest.save(self._draft_manifest)
            self._adopt_draft()
        self._settle()

    def append(self, entries: Iterable[bytes]) -> None:
        """Add entries after the last whole one."""
        with self._explaining():
            file = self._real.open("ab+", buffering=0)
        with file:
            with self._explaining():
                file.truncate(self._size)
                file.seek(self._size - 1)
                line_end = {b"\n": b"", b"\r": b"\n"}.get(file.read(1), self._layout.line_end)
            self._write(file, itertools.chain([line_end], entries))

    def replace_errors(self, entries: Iterable[bytes]) -> None:
        """Put each entry in the next error row's place: as many as come, if they break off."""
        with tempfile.TemporaryFile(dir=self._real.parent, buffering=0) as retried:
            try:
                self._write(retried, entries)
            finally:
                retried.seek(0)
                with self._explaining(), self._real.open("rb") as old:
                    header = self._layout.read_header(old) or b""
                    new = self._layout.entries(io.BufferedReader(retried))
                    merged = (next(new, e) if e.failed else e for e in self._layout.entries(old))
                    self._write_draft(itertools.chain([header], (e.written for e in merged)))
                with self._explaining():
                    self._adopt_draft()

    def _write_draft(self, entries: Iterable[bytes]) -> None:
        with self._explaining():
            if self._real.exists():
                self._real.open("ab").close()  # a rename would not respect a read-only file
                self._draft.touch()
                shutil.copymode(self._real, self._draft)
            file = self._draft.open("wb", buffering=0)
        with file:
            self._write(file, entries)
            self._size = file.tell()

    def _adopt_draft(self) -> None:
        self._readers.close()  # Windows can't replace a file that is open
        put_in_place(self._draft, self._real)

    def _settle(self) -> None:
        """Undo a replacement that was broken off or, once its draft is in place, complete it.

        So entries are never seen under another run's manifest.
        """
        with self._explaining():
            if self._draft.exists():
                self._draft_manifest.unlink(missing_ok=True)
                self._draft.unlink()
            elif self._draft_manifest.exists():
                put_in_place(self._draft_manifest, self._manifest)

    def _write(self, file: BinaryIO, entries: Iterable[bytes]) -> None:
        synced = time.monotonic()
        for entry in entries:
            with self._explaining():
                _append(file, entry)
                if time.monotonic() - synced > SYNC_SECONDS:
                    os.fsync(file.fileno())
                    synced = time.monotonic()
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
