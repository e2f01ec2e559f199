"""Rows from a Parquet file, in bounded memory, and its columns in their own types."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from beamchat.chat.batch.read.packed import Allowance, unpacking
from beamchat.chat.batch.records import CellError, Record, listed
from beamchat.chat.errors import InputError

_ROWS_AT_ONCE = 1024
_SIGNATURE_BYTES = 28  # follow the metadata of a file with encrypted columns
_MAX_NANO_MICROS = 2**63 // 1000  # nanoseconds since 1970 reach from 1677 to 2262


class ParquetInput:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        with unpacking(name, "a Parquet file"):
            self._usual = self._own = self._opened()
            self._leaves = list(self._usual.schema)
            if len(set(names := self._usual.schema_arrow.names)) < len(names):
                raise InputError(f"Several columns of {name} have one name: {listed(names)}.")
            self._refuse_by_metadata()
            int96 = [leaf.path for leaf in self._leaves if leaf.physical_type == "INT96"]
            if int96 and self._exceeds_nanoseconds(int96):
                self._own = self._opened(coerce_int96_timestamp_unit="us")
        self.schema = self._own.schema_arrow
        # Spark's own type of time. A writer gives it to all of a file's times or to none.
        self.is_int96 = bool(int96) and all(
            leaf.logical_type.type != "TIMESTAMP" for leaf in self._leaves
        )

    def batches(self) -> Iterator[Any]:
        return self._batches(self._own)

    def records(self) -> Iterator[Record]:
        names, number = self.schema.names, 0
        wrapped = None if self._usual is self._own else self._batches(self._usual)
        with unpacking(self._name, "a Parquet file"):
            for batch in self.batches():
                usual = next(wrapped) if wrapped else batch
                former = {name: found for name in names if (found := _former(usual[name]))}
                for at, row in enumerate(zip(*map(_values, batch.columns), strict=True)):
                    number += 1
                    was = {name: [each[at] for each in found] for name, found in former.items()}
                    yield Record(number, dict(zip(names, row, strict=True)), former=was)

    def _opened(self, **options: Any) -> Any:
        return pyarrow.parquet.ParquetFile(
            self._file, pre_buffer=False, page_checksum_verification=True, **options
        )

    def _allowance(self) -> Allowance:
        return Allowance(self._file, self._name, "Write it as JSONL or CSV.")

    def _chunks(self, group: int) -> Iterator[tuple[Any, Any]]:
        """Each stored column, with what the file says of it in this row group."""
        described = self._usual.metadata.row_group(group)
        return ((leaf, described.column(at)) for at, leaf in enumerate(self._leaves))

    def _refuse_by_metadata(self) -> None:
        # pyarrow ends the process if it is asked about an encrypted column.
        self._file.seek(-8, os.SEEK_END)
        footer = int.from_bytes(self._file.read(4), "little")
        if footer - self._usual.metadata.serialized_size == _SIGNATURE_BYTES:
            raise ValueError("it is encrypted.")
        allowance = self._allowance()
        for group in range(self._usual.num_row_groups):
            for leaf, chunk in self._chunks(group):
                # An item of a list costs at least a pointer, however well it packs.
                width = max(leaf.length or 0, 8 * leaf.max_repetition_level, 1)
                allowance.spend(max(chunk.total_uncompressed_size, width * chunk.num_values))

    def _batches(self, table: Any, columns: list[str] | None = None) -> Iterator[Any]:
        """Rows may share one stored text, so only reading them shows their size."""
        allowance, listed_texts = self._allowance(), self._allowance()
        for group in range(table.num_row_groups):
            texts = [pair for pair in self._chunks(group) if pair[0].physical_type == "BYTE_ARRAY"]
            for leaf, chunk in texts:
                may_exceed = chunk.num_values * chunk.total_uncompressed_size > allowance.limit
                if leaf.max_repetition_level and chunk.has_dictionary_page and may_exceed:
                    listed_texts.spend(self._text_size(group, leaf.path))  # one row may hold all
            largest_row = 1 + sum(chunk.total_uncompressed_size for _, chunk in texts)
            rows = min(max(allowance.limit // 4 // largest_row, 1), _ROWS_AT_ONCE)
            left = table.metadata.row_group(group).num_rows
            for batch in table.iter_batches(rows, [group], columns, use_threads=False):
                allowance.spend(sum(map(_size, batch.columns)))
                batch.validate()
                left -= len(batch)
                yield batch
            if left:
                raise ValueError("it is damaged: a column has fewer rows than the file states.")

    def _text_size(self, group: int, path: str) -> int:
        """Read as a dictionary, each text is in memory once."""
        table = self._opened(metadata=self._usual.metadata, read_dictionary=[path])
        with suppress(pyarrow.ArrowNotImplementedError):
            column = table.read_row_group(group, [path], use_threads=False).columns[0]
            return sum(map(_size, column.chunks))
        return 0

    def _exceeds_nanoseconds(self, paths: list[str]) -> bool:
        """Such a time would wrap around: 9999, which stands for "never", would become 1816."""
        for batch in self._batches(self._opened(coerce_int96_timestamp_unit="us"), paths):
            for leaf in (leaf for column in batch.columns for leaf in _leaves(column)):
                if pyarrow.types.is_timestamp(leaf.type):
                    farthest = pyarrow.compute.max(pyarrow.compute.abs(leaf.cast("int64")))
                    if (farthest.as_py() or 0) >= _MAX_NANO_MICROS:
                        return True
        return False


def _leaves(array: Any) -> Iterator[Any]:
    if isinstance(array, pyarrow.ExtensionArray):
        yield from _leaves(array.storage)
    elif isinstance(array, pyarrow.StructArray):
        for child in array.flatten():
            yield from _leaves(child)
    elif pyarrow.types.is_nested(array.type):
        yield from _leaves(array.values)
    else:
        yield array


def _size(array: Any) -> int:
    """Of its texts, once each row has its own."""
    size = 0
    for leaf in _leaves(array):
        stored = getattr(leaf, "dictionary", leaf)
        if "string" in (kind := str(stored.type)) or "binary" in kind:
            lengths = pyarrow.compute.binary_length(stored.cast(pyarrow.large_binary()))
            lengths = lengths if stored is leaf else lengths.take(leaf.indices)
            size += pyarrow.compute.sum(lengths).as_py() or 0
    return size


def _values(column: Any) -> Any:
    if pyarrow.types.is_float32(column.type):  # or 0.1 would be 0.10000000149011612
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):
        return list(map(_value, column))


def _value(scalar: Any) -> Any:
    """What Python can't hold, such as a time with nanoseconds, is text."""
    with suppress(ValueError, OverflowError):
        return scalar.as_py()
    if isinstance(scalar, pyarrow.StructScalar):
        return {name: _value(each) for name, each in scalar.items()}
    if isinstance(scalar, pyarrow.ListScalar):
        return list(map(_value, scalar.values))
    if isinstance(scalar, pyarrow.ExtensionScalar | pyarrow.DictionaryScalar):
        return _value(scalar.value)
    if isinstance(scalar, pyarrow.BinaryScalar):  # text that is not UTF-8
        return scalar.as_buffer().to_pybytes().decode(errors="surrogateescape")
    try:
        text = scalar.cast(pyarrow.string()).as_py()
    except pyarrow.ArrowInvalid:  # on Windows, Arrow may have no table of time zones
        if not isinstance(scalar, pyarrow.TimestampScalar):
            raise
        text = f"{scalar.cast(pyarrow.timestamp(scalar.type.unit)).cast(pyarrow.string())}Z"
    return CellError(text) if text.startswith("<") else text  # <value out of range: ...>


def _former(column: Any) -> list[Any]:
    """See Record.former. One time that Python couldn't hold made text of its neighbours too."""
    kind = str(column.type)
    if kind == "float":
        return [column.to_pylist()]
    readings = [_values(column)] if "time" in kind else []
    if pyarrow.types.is_temporal(column.type):
        with suppress(pyarrow.ArrowException):
            readings.append(column.cast(pyarrow.string()).to_pylist())
    return readings
