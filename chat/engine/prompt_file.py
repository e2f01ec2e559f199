"""A prompt's keys and values in a file, so that a later process need not read the prompt again."""

import dataclasses
import json
import zlib
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from beamchat.chat.errors import InputError
from beamchat.models.cache.cache import Cache
from beamchat.models.cache.hybrid import HybridCache
from beamchat.models.cache.window import Window
from beamchat.models.files import replacing
from beamchat.models.transformer import Transformer

_FORMAT = "beamchat-prompt-cache"
_VERSION = 1
_SIGNATURE = f'{{"__metadata__":{{"{_FORMAT}"'.encode()


@dataclass(frozen=True)
class PromptFiles:
    model: Transformer
    fingerprint: str  # of everything that the keys and values depend on

    def load(self, path: Path, notices: list[str]) -> Cache | None:
        """None if there is no file yet, or none that is of use."""
        try:
            if not path.exists() and path.parent.is_dir():
                return None
            if not path.is_file():
                raise InputError(f"The prompt cache {path} must be a file in a folder that exists.")
            with path.open("rb") as file:
                head = file.read(8 + len(_SIGNATURE))  # after the header's length
            if head and head[8:] != _SIGNATURE:
                aside = _set_aside(path)
                notices.append(f"{path} was no prompt cache: moved it to {aside} and rebuilt it.")
                return None
        except OSError as error:
            raise InputError(f"Can't use {path} as a prompt cache: {error.strerror}.") from error
        try:
            cache = self._read(path)
            fault = "is for another model, precision or version"
        except (SafetensorError, OSError, KeyError, TypeError, ValueError):
            cache, fault = None, "is damaged"
        if cache is None:
            notices.append(f"The prompt cache {path} {fault}: rebuilt it.")
        return cache

    def update(self, path: Path, saved: Cache | None, cache: Any, notices: list[str]) -> None:
        """Write the prompt in `cache`, unless what was `saved` already covers nearly all of it."""
        if saved and saved.reusable(cache.tokens, cache.window) >= 0.9 * len(cache.tokens):
            return
        with self.model.kernels.running():
            kv = np.concatenate([*map(self.model.kernels.host, cache.segments())], axis=3)
        tokens = np.array(cache.tokens, np.int32)
        window = cache.window and dataclasses.asdict(cache.window)
        header = {"version": _VERSION, "model": self.fingerprint, "window": window}
        states = cache.states.to_arrays() if isinstance(cache, HybridCache) else {}
        states = {name: self.model.kernels.host(state) for name, state in states.items()}
        header["crc32"] = _checksum(tokens, kv, states)
        arrays = {"tokens": tokens, "kv": kv, **states}
        try:
            with replacing(path.resolve(), private=True) as scratch:
                save_file(arrays, scratch, {_FORMAT: json.dumps(header)})
        except (OSError, SafetensorError) as error:
            notices.append(f"Can't write the prompt cache {path}: {error}.")

    def _read(self, path: Path) -> Cache | None:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_FORMAT])
            if (header["version"], header["model"]) != (_VERSION, self.fingerprint):
                return None
            states = {name: file.get_tensor(name) for name in file.offset_keys()}
        tokens, kv = states.pop("tokens"), states.pop("kv")
        slots = kv.shape[-2]
        shape = self.model.config.cache_shape(slots)
        if header["crc32"] != _checksum(tokens, kv, states) or kv.shape != shape:
            raise ValueError("the content is not what was written")
        cache = self.model.init_cache(slots, header["window"] and Window(**header["window"]))
        with self.model.kernels.running():
            cache.kv[:] = self.model.kernels.array(kv)
        cache.restore(tokens.tolist(), forgotten=len(tokens) - slots)
        if isinstance(cache, HybridCache):
            cache.states.from_arrays(states, cache.tokens)
        return cache


def _checksum(tokens: NDArray[Any], kv: NDArray[Any], states: dict[str, NDArray[Any]]) -> int:
    crc = zlib.crc32(kv.data, zlib.crc32(tokens.data))
    for name in sorted(states):
        crc = zlib.crc32(states[name].data, zlib.crc32(name.encode(), crc))
    return crc


def _set_aside(path: Path) -> Path:
    """A mistyped path must not cost the user a file."""
    names = (path.with_name(f"{path.name}.bak{number or ''}") for number in count())
    return path.rename(next(name for name in names if not name.exists()))
