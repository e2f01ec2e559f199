"""int8 weights with a scale for each group of inputs, made once and kept on disk."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.errors import ModelError
from beamchat.models.files import replacing
from beamchat.models.formats import Weight, widen

GROUP = 64  # as in kernels.h
_FORMAT_VERSION = 1
_ROWS_AT_ONCE = 1024


def quantize(weight: Weight) -> Weight:
    """The inputs are padded with zeros to whole groups."""
    outputs, inputs = weight.values.shape
    groups = -(-inputs // GROUP)
    values = np.empty((outputs, groups, GROUP), np.int8)
    scales = np.empty((outputs, groups), np.float32)
    for start in range(0, outputs, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        exact = np.pad(widen(weight.values[rows]), [(0, 0), (0, -inputs % GROUP)])
        exact = exact.reshape(-1, groups, GROUP)
        scales[rows] = np.maximum(np.abs(exact).max(axis=2), 1e-30) / 127
        values[rows] = np.rint(exact / scales[rows, :, None])
    return Weight(values.reshape(outputs, -1), weight.bias, scales)


class QuantizedTensors(Tensors):
    """A checkpoint whose linear layers come as int8. Call `save` once all have been read."""

    def __init__(self, exact: Tensors, cache: Path) -> None:
        super().__init__(exact.files)
        # One folder for each model, so that new weights replace the old ones' copy.
        model = zlib.crc32(os.fsencode(exact.files[0].parent.resolve()))
        self._path = cache / f"{model:08x}" / f"{self.fingerprint()}.safetensors"
        self._made: dict[str, NDArray[Any]] = {}
        self._saved: Tensors | None = None
        with suppress(ModelError):  # absent or cut off: made again
            self._saved = Tensors([self._path])

    def fingerprint(self) -> str:
        return f"{super().fingerprint()}-int8-v{_FORMAT_VERSION}"

    def linear(self, name: str, outputs: int, inputs: int) -> Weight:
        if self._saved is not None and name in self._saved:
            values, scales = self._saved.read(name), self._saved.read(f"{name}.scales")
            if values.shape == (outputs, inputs + -inputs % GROUP):
                return Weight(values, self.bias(name, outputs), scales)
        weight = quantize(super().linear(name, outputs, inputs))
        assert weight.scales is not None
        self._made |= {name: weight.values, f"{name}.scales": weight.scales}
        return weight

    def save(self, notify: Callable[[str], None]) -> None:
        if not self._made:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for stale in self._path.parent.glob("*.safetensors"):
                stale.unlink(missing_ok=True)
            if self._saved is None:  # else it lacked something, and the next run makes it whole
                with replacing(self._path) as scratch:
                    save_file(self._made, scratch)
        except (OSError, SafetensorError) as error:
            notify(f"Can't keep the int8 weights in {self._path.parent}: {error}.")
