"""The tensors of a GGUF model, from all of its files, each checked to lie within its own."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from beamchat.models.checkpoint.gguf_header import GgufHeader, TensorEntry, damaged
from beamchat.models.checkpoint.tensors import StoredTensor, Tensors, mapped
from beamchat.models.errors import ModelError
from beamchat.models.formats import BFLOAT16, BLOCK_FORMATS

_FLOATS: dict[int, tuple[str, DTypeLike]] = {
    0: ("F32", np.float32),
    1: ("F16", np.float16),
    30: ("BF16", BFLOAT16),
}
_BLOCKS = {format.ggml_type: format for format in BLOCK_FORMATS.values()}
# fmt: off
_REFUSED = {
    9: "Q8_1", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 21: "IQ3_S",
    22: "IQ2_S", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 34: "TQ1_0",
    35: "TQ2_0", 40: "NVFP4", 41: "Q1_0",
}
# fmt: on
# Ollama keeps encoders of images and sound in the model's own file, and layers that guess ahead.
_NOT_TEXT = ("v.", "a.", "mm.", "model.vision_tower.", "mtp.")


class GgufTensors(Tensors):
    _described_by = "the GGUF file's metadata"

    def __init__(self, headers: Mapping[Path, GgufHeader]) -> None:
        stored: dict[str, StoredTensor] = {}
        self.bytes_by_type: Counter[str] = Counter()
        for file, header in headers.items():
            file_size, end = file.stat().st_size, 0
            for entry in sorted(_text_tensors(header), key=lambda entry: entry.start):
                name, (type_name, dtype, shape) = entry.name, _layout(file, entry)
                size = math.prod(shape) * np.dtype(dtype).itemsize
                if entry.start < end:
                    raise damaged(file, f"the tensor {name!r} overlaps the one before it")
                if (end := entry.start + size) > file_size:
                    cause = f"it is cut off at {file_size:,} bytes, and {name!r} ends at {end:,}"
                    raise damaged(file, cause)
                if name in stored:
                    raise damaged(file, f"it has the tensor {name!r} twice")
                read = partial(mapped, file, dtype, entry.start, shape)
                stored[name] = StoredTensor(entry.shape, read, _BLOCKS.get(entry.ggml_type))
                self.bytes_by_type[type_name] += size
        super().__init__(list(headers), stored)


def require_known_types(file: Path, header: GgufHeader) -> None:
    """From the header alone, so before a download."""
    for entry in _text_tensors(header):
        _layout(file, entry)


def _text_tensors(header: GgufHeader) -> list[TensorEntry]:
    return [entry for entry in header.tensors if not entry.name.startswith(_NOT_TEXT)]


def _layout(file: Path, entry: TensorEntry) -> tuple[str, DTypeLike, tuple[int, ...]]:
    """The name of the tensor's type, and the array that its bytes make."""
    if not entry.shape or 0 in entry.shape:
        raise damaged(file, f"the tensor {entry.name!r} has the shape {entry.shape}")
    if entry.ggml_type in _FLOATS:
        return *_FLOATS[entry.ggml_type], entry.shape
    if entry.ggml_type not in _BLOCKS:
        found = _REFUSED.get(entry.ggml_type, f"the unknown type {entry.ggml_type}")
        supported = ", ".join([*(name for name, _ in _FLOATS.values()), *BLOCK_FORMATS])
        raise ModelError(
            f"{file} stores {entry.name!r} as {found}, which is not supported.\n"
            f"Use a file of these types: {supported}."
        )
    format, (*outer, inputs) = _BLOCKS[entry.ggml_type], entry.shape
    if inputs % format.block_size:
        raise damaged(file, f"the rows of {entry.name!r} are not whole blocks of {format.name}")
    return format.name, np.uint8, (*outer, format.row_bytes(inputs))
