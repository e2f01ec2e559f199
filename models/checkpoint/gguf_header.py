"""Reads the header of a GGUF file: its metadata, and where each tensor lies.

The `gguf` package takes seconds over a vocabulary. Here values are only stepped over, and decoded
when they are asked for.
"""

import mmap
import struct
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from beamchat.models.errors import ModelError

MAGIC = b"GGUF"
MAX_HEADER_BYTES = 128 << 20  # Gemma's, with 262,144 tokens, has 16 MB
MAX_ENTRIES = 1 << 16  # of metadata, and of tensors
MAX_ARRAY_LENGTH = 1 << 22
_MAX_NAME_BYTES = 1 << 10
_MAX_DIMENSIONS = 4

# The struct codes of GGUF's value types, by their numbers.
_SCALARS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")


class _Compound(IntEnum):
    STRING = 8
    ARRAY = 9


class TensorEntry(NamedTuple):
    name: str
    shape: tuple[int, ...]  # outermost first, the reverse of the file's order
    ggml_type: int
    start: int  # in bytes, from the start of the file


class Metadata(Mapping[str, Any]):
    def __init__(self, encoded: dict[str, bytes]) -> None:
        self.encoded = encoded  # each key's type and value, as in the file

    def __getitem__(self, key: str) -> Any:
        cursor = _Cursor(self.encoded[key])
        return cursor.value(cursor.number("I"))

    def __contains__(self, key: object) -> bool:
        return key in self.encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self.encoded)

    def __len__(self) -> int:
        return len(self.encoded)


class GgufHeader(NamedTuple):
    metadata: Metadata
    tensors: list[TensorEntry]


def damaged(file: Path, cause: object) -> ModelError:
    return ModelError(f"{file} is damaged: {cause}. Download or copy it again.")


def read_header(file: Path) -> GgufHeader:
    try:
        with file.open("rb") as stream:
            _require_known_version(file, stream.read(8))
            size = min(stream.seek(0, 2), MAX_HEADER_BYTES)
            with mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ) as content:
                return _parse(_Cursor(content, 8))
    except OSError as error:
        raise ModelError(f"Can't read {file}: {error.strerror}.") from error
    except (EOFError, struct.error, OverflowError) as error:
        cause = (
            "it is cut off inside its header, or a length there is wrong"
            if size < MAX_HEADER_BYTES
            else f"a length in its header reaches past the limit of {MAX_HEADER_BYTES >> 20} MB"
        )
        raise damaged(file, cause) from error
    except ValueError as error:
        raise damaged(file, error) from error


def header_among(beginnings: Iterable[bytes]) -> GgufHeader | None:
    """From the first that holds all of it. What is wrong with any other, `read_header` will say."""
    for content in beginnings:
        try:
            return _parse(_Cursor(content, 8)) if content.startswith(MAGIC) else None
        except (EOFError, struct.error):
            continue
        except (ValueError, OverflowError):
            break
    return None


def _require_known_version(file: Path, start: bytes) -> None:
    if start == b"version ":
        raise ModelError(f"{file} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if not MAGIC.startswith(start[:4]):
        raise ModelError(f"{file} is not a GGUF file: it begins with {start[:4]!r}.")
    if len(start) < 8:
        raise damaged(file, f"it is cut off after {len(start)} bytes")
    if int.from_bytes(start[4:], "big") in (2, 3):
        raise ModelError(f"{file} is a big-endian GGUF file, which is not supported.")
    if (version := int.from_bytes(start[4:], "little")) not in (2, 3):
        raise ModelError(f"{file} is of GGUF version {version}; only 2 and 3 are supported.")


def _parse(cursor: "_Cursor") -> GgufHeader:
    tensor_count = cursor.count("tensors", MAX_ENTRIES)
    encoded: dict[str, bytes] = {}
    for _ in range(cursor.count("metadata keys", MAX_ENTRIES)):
        key, start = cursor.name(), cursor.position
        if key in encoded:
            raise ValueError(f"it has the key {key!r} twice")
        cursor.skip_value(key)
        encoded[key] = cursor.content[start : cursor.position]
    metadata = Metadata(encoded)

    entries = [cursor.tensor() for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise ValueError("general.alignment is not a power of two")
    if odd := next((entry for entry in entries if entry.start % alignment), None):
        raise ValueError(f"the offset of {odd.name!r} is not a multiple of {alignment}")
    data_start = cursor.position + -cursor.position % alignment
    return GgufHeader(metadata, [e._replace(start=data_start + e.start) for e in entries])


class _Cursor:
    """Raises ValueError at what makes no sense, and EOFError or struct.error at the end."""

    def __init__(self, content: bytes | mmap.mmap, position: int = 0) -> None:
        self.content = content
        self.position = position

    def advance(self, size: int) -> int:
        """Returns where those bytes begin."""
        self.position += size
        if self.position > len(self.content):
            raise EOFError
        return self.position - size

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = struct.Struct(f"<{count}{code}")
        return layout.unpack_from(self.content, self.advance(layout.size))

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def count(self, of: str, limit: int, code: str = "Q") -> int:
        count: int = self.number(code)
        if count > limit:
            raise ValueError(f"its header claims {count:,} {of}, and the limit is {limit:,}")
        return count

    def text(self, size: int) -> str:
        return self.content[self.advance(size) : self.position].decode(errors="replace")

    def name(self) -> str:
        return self.text(self.count("bytes for a name", _MAX_NAME_BYTES))

    def tensor(self) -> TensorEntry:
        name = self.name()
        shape = self.numbers("Q", self.count(f"dimensions for {name!r}", _MAX_DIMENSIONS, "I"))
        return TensorEntry(name, shape[::-1], self.number("I"), self.number("Q"))

    def skip_value(self, key: str) -> None:
        kind, count = self.number("I"), 1
        if kind == _Compound.ARRAY:
            kind, count = self.number("I"), self.count(f"items for {key!r}", MAX_ARRAY_LENGTH)
        if kind in _SCALARS:
            self.advance(count * struct.calcsize(f"<{_SCALARS[kind]}"))
        elif kind == _Compound.STRING:
            content, end, length_at = self.content, self.position, _LENGTH.unpack_from
            for _ in range(count):  # half a million times at every start
                end += 8 + length_at(content, end)[0]
            self.advance(end - self.position)
        else:  # arrays of arrays too, which llama.cpp doesn't read either
            raise ValueError(f"the value of {key!r} has the unknown type {kind}")

    def value(self, kind: int) -> Any:
        """One that `skip_value` has accepted."""
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _Compound.STRING:
            return self.text(_LENGTH.unpack_from(self.content, self.advance(8))[0])
        kind, count = self.number("I"), self.number("Q")
        if kind in _SCALARS:
            return list(self.numbers(_SCALARS[kind], count))
        return [self.value(kind) for _ in range(count)]
