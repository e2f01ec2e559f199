"""Reads a checkpoint's tensors one at a time, in the precision they were saved in."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from beamchat.models.errors import ModelError
from beamchat.models.logits import Floats

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@dataclass(frozen=True)
class Weight:
    """A linear layer."""

    values: NDArray[Any]  # [outputs, inputs]
    bias: Floats | None = None  # [outputs]
    scales: Floats | None = None  # [outputs, groups], if the values are int8

    @staticmethod
    def stack(parts: Sequence["Weight"]) -> "Weight":
        """One layer that gives the outputs of all `parts`, side by side."""
        if len(parts) == 1:
            return parts[0]
        values = _alike([part.values for part in parts])
        biases = [np.zeros(len(p.values), np.float32) if p.bias is None else p.bias for p in parts]
        scales = [part.scales for part in parts if part.scales is not None]
        return Weight(
            np.concatenate(values),
            np.concatenate(biases) if any(part.bias is not None for part in parts) else None,
            np.concatenate(scales) if scales else None,
        )


class Weights:
    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files
        self._pickled: dict[str, Any] = {}
        self._file_of: dict[str, Path] = {}
        for file in files:
            self._file_of |= dict.fromkeys(self._names_in(file), file)

    def __contains__(self, name: str) -> bool:
        return name in self._file_of

    def linear(self, name: str, outputs: int, inputs: int) -> Weight:
        return Weight(self._floats(f"{name}.weight", outputs, inputs), self.bias(name, outputs))

    def bias(self, name: str, outputs: int) -> Floats | None:
        """Some families have biases that no config key announces, so the weights decide."""
        return self.vector(f"{name}.bias", outputs) if f"{name}.bias" in self else None

    def vector(self, name: str, size: int) -> Floats:
        return self._floats(name, size).astype(np.float32)

    def fingerprint(self) -> str:
        """Changes when the files do. Hashing their content would take longer than loading it."""
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in self.files]
        return hashlib.sha256(repr((self.files[0].resolve(), stamps)).encode()).hexdigest()[:32]

    def read(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise ModelError(f"The weights in {self.files[0].parent} lack {name}.")
        file = self._file_of[name]
        with _reading(file):
            if name in self._pickled:
                return _from_torch(self._pickled[name])
            # Opened anew each time, or all that has been read would stay mapped into memory.
            with safe_open(file, "numpy") as tensors:
                stored = tensors.get_slice(name).get_dtype()
                if stored not in ("F32", "F16", "BF16", "I8"):
                    raise ModelError(f"{name} is stored as {stored}, which is not supported.")
                tensor: NDArray[Any] = tensors.get_tensor(name)
                return tensor

    def _floats(self, name: str, *shape: int) -> NDArray[Any]:
        tensor = self.read(name)
        if tensor.dtype not in (np.float32, np.float16, BFLOAT16):
            raise ModelError(f"{name} is stored as {tensor.dtype}, which is not supported.")
        if tensor.shape != shape:
            raise ModelError(f"{name} has shape {tensor.shape}, but config.json implies {shape}.")
        return tensor

    def _names_in(self, file: Path) -> list[str]:
        with _reading(file):
            if file.suffix == ".safetensors":
                with safe_open(file, "numpy") as tensors:
                    return list(tensors.keys())
            pickled = _unpickle(file)
            self._pickled |= pickled
            return list(pickled)


def _alike(arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    mixed = len({array.dtype for array in arrays}) > 1
    return [array.astype(np.float32) for array in arrays] if mixed else arrays


def _unpickle(file: Path) -> dict[str, Any]:
    import zipfile

    import torch

    try:
        return dict(torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file)))
    except Exception as error:  # unpickling can raise anything
        raise ModelError(
            f"{file} is damaged, or holds more than tensors: code in a checkpoint is never run."
        ) from error


def _from_torch(tensor: Any) -> NDArray[Any]:
    import torch

    tensor = tensor.detach().contiguous()
    if tensor.dtype == torch.bfloat16:
        bits: NDArray[Any] = np.asarray(tensor.view(torch.int16))
        return bits.view(BFLOAT16)
    return np.asarray(tensor)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{file} is damaged or cut off ({error}). Delete it, then download or copy it again."
        ) from error
