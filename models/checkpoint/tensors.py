"""Reads a checkpoint's tensors one at a time, in the precision they were saved in."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from safetensors import SafetensorError, safe_open

from beamchat.models.errors import ModelError, require_package
from beamchat.models.formats import BFLOAT16, BLOCK_FORMATS, BlockFormat, Weight
from beamchat.models.logits import Floats

_STORED_TYPES: dict[str, DTypeLike] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": BFLOAT16,
    "I8": np.int8,
    "U8": np.uint8,
}
_FLOAT_TYPES = np.float32, np.float16, BFLOAT16


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]  # outermost first, in weights
    read: Callable[[], NDArray[Any]]
    format: BlockFormat | None = None  # if so, `read` gives each row's bytes


@dataclass(frozen=True)
class ExpertWeights:
    """One layer of each expert. Each is mapped only when its turn comes, and then let go."""

    count: int
    read: Callable[[int], Weight]

    def __iter__(self) -> Iterator[Weight]:
        return map(self.read, range(self.count))


class Tensors:
    """Takes names as they are in the files."""

    _described_by = "config.json"

    def __init__(
        self, files: Sequence[Path], stored: Mapping[str, StoredTensor] | None = None
    ) -> None:
        """Without `stored`, the files are safetensors or torch's."""
        self.files = files
        self.stored = _index(files) if stored is None else stored
        self.used: set[str] = set()  # the names that have been asked for

    def rename(self, aliases: Mapping[str, str]) -> None:
        """Replace each pattern in the names, unless that would hide another tensor."""
        for pattern, ours in aliases.items():
            matching = filter(re.compile(pattern).search, self.stored)
            new = {n: to for n in matching if (to := re.sub(pattern, ours, n)) not in self}
            self.stored = {new.get(name, name): tensor for name, tensor in self.stored.items()}

    def __contains__(self, name: str) -> bool:
        return name in self.stored

    def shape(self, name: str) -> tuple[int, ...]:
        return self._find(name).shape

    def linear(self, name: str, outputs: int, inputs: int) -> Weight:
        return self.prepared(name, self.exact(name, outputs, inputs))

    def prepared(self, name: str, weight: Weight) -> Weight:
        """What the kernels get in place of a stored layer."""
        return weight

    def exact(self, name: str, outputs: int, inputs: int) -> Weight:
        """A layer as it is stored, whatever becomes of the others."""
        values, format = self._checked(f"{name}.weight", outputs, inputs)
        return Weight(values, self.bias(name, outputs), format=format)

    def experts(
        self, name: str, count: int, outputs: int, inputs: int, *, transposed: bool = False
    ) -> ExpertWeights:
        """As they are stored: each in a tensor of its own, or all in one, perhaps as MXFP4."""
        parent, _, leaf = name.rpartition(".")
        if f"{parent}.0.{leaf}.weight" in self:
            names = [f"{parent}.{index}.{leaf}" for index in range(min(count, len(self.stored)))]
            for each in names:
                self._find(f"{each}.weight")
            return ExpertWeights(count, lambda index: self.exact(names[index], outputs, inputs))

        biases = self.vector(f"{name}.bias", count, outputs) if f"{name}.bias" in self else None
        in_mxfp4 = f"{name}.blocks" in self

        def read(index: int) -> Weight:
            bias = None if biases is None else biases[index]
            if in_mxfp4:
                blocks = self._mxfp4(name, index, (count, outputs, inputs // 32))
                return Weight(blocks, bias, format=BLOCK_FORMATS["MXFP4"])
            shape = (inputs, outputs) if transposed else (outputs, inputs)
            values, format = self._checked(f"{name}.weight", count, *shape)
            return Weight(values[index].T if transposed else values[index], bias, format=format)

        read(0)  # so that a fault shows now
        return ExpertWeights(count, read)

    def bias(self, name: str, outputs: int) -> Floats | None:
        """Some families have biases that no config key announces, so the weights decide."""
        return self.vector(f"{name}.bias", outputs) if f"{name}.bias" in self else None

    def vector(self, name: str, *shape: int) -> Floats:
        """A small tensor, widened."""
        values, format = self._checked(name, *shape)
        return Weight(values.reshape(-1, values.shape[-1]), format=format).floats().reshape(shape)

    def fingerprint(self) -> str:
        """Changes when the files do. Hashing their content would take longer than loading it."""
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in self.files]
        return hashlib.sha256(repr((self.files[0].resolve(), stamps)).encode()).hexdigest()[:32]

    def read(self, name: str) -> NDArray[Any]:
        return self._find(name).read()

    def _find(self, name: str) -> StoredTensor:
        if name not in self:
            place = self.files[0] if len(self.files) == 1 else self.files[0].parent
            raise ModelError(f"The weights in {place} lack {name}.")
        self.used.add(name)
        return self.stored[name]

    def _mxfp4(self, name: str, index: int, blocks: tuple[int, ...]) -> NDArray[np.uint8]:
        """One expert's, in GGUF's blocks: the exponent, and then codes i and i + 16 in byte i.
        Here the exponents lie apart, and a byte holds neighbouring codes."""
        exponents = self._checked(f"{name}.scales", *blocks, types=[np.uint8])[0][index]
        pairs = self._checked(f"{name}.blocks", *blocks, 16, types=[np.uint8])[0][index]
        first, second = pairs[..., :8], pairs[..., 8:]
        joined = np.empty((*exponents.shape, 17), np.uint8)
        joined[..., 0] = exponents
        joined[..., 1::2], joined[..., 2::2] = first & 15 | second << 4, first >> 4 | second & 240
        return joined.reshape(len(joined), -1)

    def _checked(
        self, name: str, *shape: int, types: Sequence[DTypeLike] = _FLOAT_TYPES
    ) -> tuple[NDArray[Any], BlockFormat | None]:
        stored = self._find(name)
        values = stored.read()
        if not stored.format and values.dtype not in types:
            raise ModelError(f"{name} is stored as {values.dtype}, which is not supported.")
        if stored.shape != shape:
            raise ModelError(
                f"{name} has shape {stored.shape}, but {self._described_by} implies {shape}."
            )
        return values, stored.format


def mapped(file: Path, dtype: DTypeLike, start: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """Each tensor has its own mapping, so that what has been packed leaves our memory."""
    values = np.memmap(file, dtype, "c", start, shape)
    return np.require(values, requirements=["ALIGNED", "ENSUREARRAY"])


def _index(files: Sequence[Path]) -> dict[str, StoredTensor]:
    stored: dict[str, StoredTensor] = {}
    for file in files:
        stored |= (_mapped_tensors if file.suffix == ".safetensors" else _pickled_tensors)(file)
    return stored


def _mapped_tensors(file: Path) -> dict[str, StoredTensor]:
    """The library checks the file, but could give us bfloat16 only by importing torch."""
    try:
        with safe_open(file, "numpy"), file.open("rb") as stream:
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            data_start = stream.tell()
    except (SafetensorError, OSError) as error:
        raise ModelError(
            f"{file} is damaged or cut off ({error}). Delete it, then download or copy it again."
        ) from error
    header.pop("__metadata__", None)

    def read(name: str) -> NDArray[Any]:
        entry = header[name]
        if entry["dtype"] not in _STORED_TYPES:
            raise ModelError(f"{name} is stored as {entry['dtype']}, which is not supported.")
        start, dtype = data_start + entry["data_offsets"][0], _STORED_TYPES[entry["dtype"]]
        return mapped(file, dtype, start, tuple(entry["shape"]))

    return {
        name: StoredTensor(tuple(header[name]["shape"]), partial(read, name)) for name in header
    }


def _pickled_tensors(file: Path) -> dict[str, StoredTensor]:
    require_package("torch", f"{file.name}, unlike safetensors or GGUF,")
    import zipfile

    import torch

    try:
        tensors = dict(torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file)))
    except Exception as error:  # unpickling can raise anything
        raise ModelError(
            f"{file} is damaged, or holds more than tensors: code in a checkpoint is never run."
        ) from error

    def read(name: str) -> NDArray[Any]:
        tensor = tensors[name]
        if getattr(tensor, "dtype", None) not in (torch.float32, torch.float16, torch.bfloat16):
            raise ModelError(f"{name} in {file} is not a tensor of 16- or 32-bit floats.")
        tensor = tensor.detach().contiguous()
        return np.asarray(tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor)

    return {
        name: StoredTensor(tuple(getattr(tensor, "shape", ())), partial(read, name))
        for name, tensor in tensors.items()
    }
