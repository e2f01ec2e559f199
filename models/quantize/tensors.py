"""A checkpoint whose linear layers come quantised: from the cache folder, or converted now."""

import functools
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.config import ModelConfig
from beamchat.models.errors import ModelError, Notify
from beamchat.models.files import remove_scratch_files, replacing
from beamchat.models.formats import Weight
from beamchat.models.kernels.choice import Backend
from beamchat.models.logits import Floats
from beamchat.models.quantize import int4, int8
from beamchat.models.quantize.importance import SAMPLE, measure_importance

_VERSION = 1  # raise it whenever the same checkpoint would give other weights
_SLOW_TO_CONVERT = 50_000_000  # parameters


class QuantizedTensors(Tensors):
    """Call `save` once all have been read."""

    scheme: str

    def __init__(self, exact: Tensors, cache: Path, notify: Notify) -> None:
        super().__init__(exact.files, exact.stored)
        # One folder for each model, so that new weights replace the old ones' copy.
        first = exact.files[0]  # a GGUF file may have other models beside it
        place = first.parent if first.suffix in (".safetensors", ".bin") else first
        folder = cache / self.scheme / f"{zlib.crc32(os.fsencode(place.resolve())):08x}"
        self._path = folder / f"{self.fingerprint()}.safetensors"
        self._notify = notify
        self._made: dict[str, NDArray[Any]] = {}
        self._saved = self._open_saved()
        with suppress(OSError):  # a model whose conversion was killed may never be used again
            for each in cache.glob("int[48]/*/"):
                remove_scratch_files(each, in_use=True)

    def fingerprint(self) -> str:
        return f"{super().fingerprint()}-{self.scheme}-v{_VERSION}"

    def save(self) -> None:
        if not self._made:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for stale in self._path.parent.glob("*.safetensors"):
                stale.unlink(missing_ok=True)
            if self._saved is None:  # else it lacked something, and the next run makes it whole
                with replacing(self._path) as scratch:
                    save_file(self._made, scratch, {n: _checksum(a) for n, a in self._made.items()})
        except (OSError, SafetensorError) as error:
            self._notify(f"Can't keep the {self.scheme} weights in {self._path.parent}: {error}.")

    def _kept(self, name: str, shape: tuple[int, int], convert: Callable[[], Weight]) -> list[Any]:
        """A layer's values, which have this shape, and its scales if it has any."""
        names, saved = (name, f"{name}.scales"), self._saved
        if saved and name in saved and saved.shape(name) == shape:
            return [saved.read(each) if each in saved else None for each in names]
        weight = convert()
        arrays = [weight.values.view(np.int8), weight.scales]
        self._made |= {n: a for n, a in zip(names, arrays, strict=True) if a is not None}
        return arrays

    def _open_saved(self) -> Tensors | None:
        if not self._path.is_file():
            return None
        with suppress(ModelError, SafetensorError, OSError):
            saved = Tensors([self._path])
            with safe_open(self._path, "numpy") as file:
                if not (checksums := file.metadata()):
                    return None  # from before there were any
            if checksums == {name: _checksum(saved.read(name)) for name in saved.stored}:
                return saved
        self._notify(f"The {self.scheme} weights in {self._path.parent} are damaged: rebuilding.")
        return None


class Int8Tensors(QuantizedTensors):
    scheme = "int8"

    def prepared(self, name: str, weight: Weight) -> Weight:
        shape = len(weight.values), weight.inputs + -weight.inputs % int8.GROUP
        values, scales = self._kept(name, shape, lambda: int8.quantize(weight))
        return Weight(values, weight.bias, scales)


class Int4Tensors(QuantizedTensors):
    scheme = "int4"

    def __init__(
        self,
        exact: Tensors,
        cache: Path,
        notify: Notify,
        config: ModelConfig,
        backend: Backend,
        encode: Callable[[str], Sequence[int]],
    ) -> None:
        super().__init__(exact, cache, notify)
        self._config, self._backend, self._encode = config, backend, encode

    def prepared(self, name: str, weight: Weight) -> Weight:
        outputs, inputs = weight.values.shape
        if not (format := int4.choose_format(self._config, name, inputs)):
            return weight

        def convert() -> Weight:
            importance = self._importance.get(name, np.ones(inputs, np.float32))
            return int4.quantize(weight, format, importance, self._backend.threads)

        values, _ = self._kept(name, (outputs, format.row_bytes(inputs)), convert)
        return Weight(values.view(np.uint8), weight.bias, format=format)

    @functools.cached_property
    def _importance(self) -> dict[str, Floats]:
        if self._config.parameters > _SLOW_TO_CONVERT:
            self._notify("Converting the weights to int4. This takes a while, and only once.")
        return measure_importance(self._config, self, self._backend, self._encode(SAMPLE))


def _checksum(array: NDArray[Any]) -> str:
    return f"{array.dtype} {array.shape} {zlib.crc32(array.data):08x}"
