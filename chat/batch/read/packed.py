"""The one limit on compressed inputs, so that a small file can't take the machine."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from beamchat.chat.errors import BeamchatError, InputError

ANY_FILE_BYTES = 100_000_000  # what even the smallest may unpack to
MAX_RATIO = 200  # rows that repeat a long prompt pack to about a hundredth


class Allowance:
    """Counts what a file unpacks to."""

    def __init__(self, file: BinaryIO, name: str, remedy: str) -> None:
        self._name, self._remedy, self._spent = name, remedy, 0
        if isinstance(packed := getattr(file, "raw", None), Gunzipped):
            file = packed.file  # or the two limits would multiply
        place, self._size = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(place)
        self.limit = max(ANY_FILE_BYTES, MAX_RATIO * self._size)

    def spend(self, size: int) -> None:
        self._spent += size
        self.check(self._spent)

    def check(self, size: int) -> None:
        if size > self.limit:
            raise InputError(
                f"{self._name} has {self._size:,} bytes, and unpacks to {size // 10**6:,} MB or "
                f"more. Its limit is {self.limit // 10**6:,} MB. {self._remedy}"
            )


class Gunzipped(gzip.GzipFile):
    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self._allowance = file, Allowance(file, name, "Unpack it first.")
        super().__init__(fileobj=file, mode="rb")
        if self._allowance.limit <= 10 * ANY_FILE_BYTES:  # a second's work spares parsing it all
            self._allowance.check(self.seek(self._allowance.limit + 1))
            self.seek(0)

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        self._allowance.check(self.tell())
        return content


@contextmanager
def unpacking(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (BeamchatError, MemoryError):
        raise
    except Exception as error:  # of many kinds, from the archive, the XML or a library
        cause = " ".join(str(error)[:200].split())
        raise InputError(f"Can't read {name} as {kind}: {cause}") from error
