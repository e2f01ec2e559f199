"""Reads a checkpoint's tensors one at a time, in the precision they were saved in."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from safetensors import SafetensorError, safe_open

from beamchat.models.errors import ModelError
from beamchat.models.formats import BFLOAT16, Weight, widen
from beamchat.models.logits import Floats

_STORED_TYPES: dict[str, DTypeLike] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": BFLOAT16,
    "I8": np.int8,
}

Reader = Callable[[], NDArray[Any]]


class Tensors:
    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files
        self._readers: dict[str, Reader] = {}
        for file in files:
            tensors_in = _mapped_tensors if file.suffix == ".safetensors" else _pickled_tensors
            self._readers |= tensors_in(file)

    def __contains__(self, name: str) -> bool:
        return name in self._readers

    def linear(self, name: str, outputs: int, inputs: int) -> Weight:
        return Weight(self._floats(f"{name}.weight", outputs, inputs), self.bias(name, outputs))

    def bias(self, name: str, outputs: int) -> Floats | None:
        """Some families have biases that no config key announces, so the weights decide."""
        return self.vector(f"{name}.bias", outputs) if f"{name}.bias" in self else None

    def vector(self, name: str, size: int) -> Floats:
        return widen(self._floats(name, size))

    def fingerprint(self) -> str:
        """Changes when the files do. Hashing their content would take longer than loading it."""
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in self.files]
        return hashlib.sha256(repr((self.files[0].resolve(), stamps)).encode()).hexdigest()[:32]

    def read(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise ModelError(f"The weights in {self.files[0].parent} lack {name}.")
        return self._readers[name]()

    def _floats(self, name: str, *shape: int) -> NDArray[Any]:
        tensor = self.read(name)
        if tensor.dtype not in (np.float32, np.float16, BFLOAT16):
            raise ModelError(f"{name} is stored as {tensor.dtype}, which is not supported.")
        if tensor.shape != shape:
            raise ModelError(f"{name} has shape {tensor.shape}, but config.json implies {shape}.")
        return tensor


def _mapped_tensors(file: Path) -> dict[str, Reader]:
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
        """Each has its own mapping, so that what has been packed leaves our memory."""
        entry = header[name]
        if entry["dtype"] not in _STORED_TYPES:
            raise ModelError(f"{name} is stored as {entry['dtype']}, which is not supported.")
        start, dtype = data_start + entry["data_offsets"][0], _STORED_TYPES[entry["dtype"]]
        mapped = np.memmap(file, dtype, "c", start, tuple(entry["shape"]))
        return np.require(mapped, requirements=["ALIGNED", "ENSUREARRAY"])

    return {name: partial(read, name) for name in header}


def _pickled_tensors(file: Path) -> dict[str, Reader]:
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

    return {name: partial(read, name) for name in tensors}
