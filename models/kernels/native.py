"""The kernels in C (see csrc/), over numpy arrays. Weights keep their format; sums are fp32."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from beamchat.models.errors import OutOfMemoryError
from beamchat.models.formats import (
    BFLOAT16,
    IQ4_CODEBOOK,
    BitPlane,
    BlockFormat,
    BlockScales,
    Weight,
)
from beamchat.models.kernels import _native
from beamchat.models.kernels.memory import Arena, sparse_array
from beamchat.models.kernels.protocol import Attend, Attention, Layout, Norm, Role
from beamchat.models.logits import Floats, Logits

# As in kernels.h. The last is the bytes of any block format.
_STORAGES = (np.float32, np.float16, BFLOAT16, np.int8, np.uint8)
_STORE, _ACCUMULATE = 0, 1
_GATES = {"silu": 2, "gelu": 3}

_NO_NORM = Norm(None, 0.0)
_NO_PLANE = BitPlane(0, 0, 0)


class Coding(NamedTuple):
    """A block format, as far as a product needs to know it."""

    bits: int = 0
    zero: int = 0
    block: int = 0
    offsets: bool = False
    multipliers: bool = False
    codebook: bool = False


class Packed(NamedTuple):
    storage: int
    coding: Coding
    outputs: int
    panels: NDArray[np.uint8]  # [panels, bytes], laid out as kernels.h says
    bias: Floats | None


class PackedMatrix(NamedTuple):
    parts: tuple[Packed, ...]
    outputs: int


class NativeKernels:
    def __init__(self, instruction_set: str, threads: int, kv_dtype: str = "float32") -> None:
        self._cpu = _native.instruction_sets().index(instruction_set), threads
        self._kv_dtype = np.dtype(kv_dtype)
        self._arena = Arena()

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except MemoryError as error:
            raise OutOfMemoryError("main") from error

    def array(self, host: NDArray[Any]) -> NDArray[Any]:
        return host

    def host(self, array: NDArray[Any]) -> Floats:
        return array.astype(np.float32, copy=False)

    def empty(self, shape: tuple[int, ...]) -> NDArray[Any]:
        return sparse_array(shape, self._kv_dtype)

    def matrix(self, parts: Sequence[Weight], role: Role = "plain") -> PackedMatrix:
        outputs = sum(len(part.values) for part in (parts[:1] if role == "gated" else parts))
        return PackedMatrix(tuple(map(self._pack, parts)), outputs)

    def _pack(self, weight: Weight) -> Packed:
        values, outputs = np.ascontiguousarray(weight.values), len(weight.values)
        coding = Coding()
        planes: tuple[BitPlane, ...] = _NO_PLANE, _NO_PLANE
        scales: Sequence[Any] = weight.scales, None, None, None
        if format := weight.format:
            scales = format.scales(values.reshape(-1, format.block_bytes))
            coding, planes = _coding(format, scales), (*format.planes, _NO_PLANE)[:2]
        scales = [s if s is None else np.ascontiguousarray(s).reshape(outputs, -1) for s in scales]
        storage = _STORAGES.index(values.dtype)
        shape = _native.panel_shape(self._cpu, storage, coding, outputs, weight.inputs)
        bias = None if weight.bias is None else weight.bias.copy()
        packed = Packed(storage, coding, outputs, self._arena.array(shape, np.uint8), bias)
        _native.pack(self._cpu, packed, weight.inputs, values.view(np.uint8), tuple(scales), planes)
        return packed

    def embed(self, table: PackedMatrix, tokens: Sequence[int], width: int) -> Floats:
        out = np.empty((len(tokens), width), np.float32)
        _native.embed(self._cpu, out, table.parts[0], np.array(tokens, np.int32))
        return out

    def norm(self, x: Floats, norm: Norm) -> Floats:
        out = np.empty_like(x)
        _native.norm(self._cpu, out, x, *norm)
        return out

    def linear(self, x: Floats, matrix: PackedMatrix, norm: Norm | None = None) -> Floats:
        out = np.empty((len(x), matrix.outputs), np.float32)
        _native.linear(self._cpu, out, x, *(norm or _NO_NORM), matrix.parts, _STORE)
        return out

    def gated_linear(self, x: Floats, matrix: PackedMatrix, norm: Norm, activation: str) -> Floats:
        out = np.empty((len(x), matrix.outputs), np.float32)
        _native.linear(self._cpu, out, x, *norm, matrix.parts, _GATES[activation])
        return out

    def add_linear(self, residual: Floats, x: Floats, matrix: PackedMatrix) -> None:
        _native.linear(self._cpu, residual, x, *_NO_NORM, matrix.parts, _ACCUMULATE)

    def attention(self, layouts: Sequence[Layout]) -> Attend:
        frozen, head_dim = tuple(layouts), layouts[0].kv.shape[-1]

        def attend(qkv: Floats, at: Attention, cos: Floats, sin: Floats) -> Floats:
            out = np.empty((len(qkv), at.heads * head_dim), np.float32)
            (query_norm, _), (key_norm, eps) = at.head_norms or (_NO_NORM, _NO_NORM)
            _native.attend(
                self._cpu, out, qkv, frozen, at.layer, cos, sin,
                query_norm, key_norm, eps, at.scale, at.window or 0,
            )  # fmt: skip
            return out

        return attend

    def logits(self, scores: Floats) -> Logits:
        normalizers = np.empty(len(scores), np.float32)
        _native.log_sum_exp(self._cpu, normalizers, scores)
        return Logits(scores, normalizers)


def _coding(format: BlockFormat, scales: BlockScales) -> Coding:
    assert format.codebook in (None, IQ4_CODEBOOK), "the C has only this table"
    offsets, multipliers = scales.offset is not None, scales.scale_multipliers is not None
    return Coding(
        format.bits, format.zero, format.block_size, offsets, multipliers, bool(format.codebook)
    )
