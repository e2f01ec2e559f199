"""Reads a checkpoint's tensors one at a time, in the precision they were saved in."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from safetensors import SafetensorError, safe_open

from beamchat.models.errors import ModelError
from beamchat.models.formats import BFLOAT16, BlockFormat, Weight
from beamchat.models.logits import Floats

_STORED_TYPES: dict[str, DTypeLike] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": BFLOAT16,
    "I8": np.int8,
}


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]  # outermost first, in weights
    read: Callable[[], NDArray[Any]]
    format: BlockFormat | None = None  # if so, `read` gives each row's bytes


class Tensors:
    """Takes names as they are in the files."""

    _described_by = "config.json"

    def __init__(
        self, files: Sequence[Path], stored: Mapping[str, StoredTensor] | None = None
    ) -> None:
        """Without `stored`, the files are safetensors or torch's."""
        self.files = files
        self.stored = _index(files) if stored is None else stored

    def __contains__(self, name: str) -> bool:
        return name in self.stored

    def shape(self, name: str) -> tuple[int, ...]:
        return self._find(name).shape

    def linear(self, name: str, outputs: int, inputs: int) -> Weight:
        values, format = self._checked(f"{name}.weight", outputs, inputs)
        return Weight(values, self.bias(name, outputs), format=format)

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
        return self.stored[name]

    def _checked(self, name: str, *shape: int) -> tuple[NDArray[Any], BlockFormat | None]:
        stored = self._find(name)
        values = stored.read()
        if not stored.format and values.dtype not in (np.float32, np.float16, BFLOAT16):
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
