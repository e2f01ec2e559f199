"""The kernels in C (see csrc/), over numpy arrays. Weights keep their 16 bits; sums are fp32."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from beamchat.models.errors import OutOfMemoryError
from beamchat.models.formats import BFLOAT16, Weight, widen
from beamchat.models.kernels import _native
from beamchat.models.kernels.memory import Arena, sparse_array
from beamchat.models.kernels.protocol import Attend, Attention, Layout, Norm, Role
from beamchat.models.logits import Floats, Logits
from beamchat.models.quantize import dequantize

# As in kernels.h.
_PANEL, _HALF = 16, 8
_FORMATS = (np.dtype(np.float32), np.dtype(np.float16), BFLOAT16, np.dtype(np.int8))
_STORE, _ACCUMULATE = 0, 1
_GATES = {"silu": 2, "gelu": 3}

_NO_NORM = Norm(None, 0.0)


class Packed(NamedTuple):
    format: int
    panels: NDArray[Any]  # [panels, inputs, 16] of raw bits; for int8, two inputs to an item
    scales: Floats | None  # [panels, groups, 16]
    bias: Floats | None  # [panels, 1, 16]


class PackedMatrix(NamedTuple):
    packed: Packed
    outputs: int


class NativeKernels:
    def __init__(self, instruction_set: str, threads: int) -> None:
        self._cpu = _native.instruction_sets().index(instruction_set), threads
        self._arena = Arena()

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except MemoryError as error:
            raise OutOfMemoryError("main") from error

    def array(self, host: NDArray[Any]) -> NDArray[Any]:
        return host

    def host(self, array: Floats) -> Floats:
        return array

    def empty(self, shape: tuple[int, ...]) -> Floats:
        return sparse_array(shape)

    def matrix(self, parts: Sequence[Weight], role: Role = "plain") -> PackedMatrix:
        weight = Weight.stack(parts)
        scales, bias, gated = weight.scales, weight.bias, role == "gated"
        packed = Packed(
            _FORMATS.index(weight.values.dtype),
            self._pack(weight.values, gated),
            None if scales is None else self._pack(scales, gated).view(np.float32),
            None if bias is None else self._pack(bias[:, None], gated).view(np.float32),
        )
        return PackedMatrix(packed, len(weight.values) // (2 if gated else 1))

    def _pack(self, rows: NDArray[Any], gated: bool) -> NDArray[Any]:
        bits = np.ascontiguousarray(rows).view(np.uint32 if rows.itemsize == 4 else np.uint16)
        first, second = np.split(bits, 2) if gated else (bits, None)
        count = -(-len(first) // (_HALF if gated else _PANEL))
        panels = self._arena.array((count, bits.shape[1], _PANEL), bits.dtype)
        _native.pack(self._cpu, panels, first, second, _FORMATS.index(rows.dtype))
        return panels

    def embed(self, table: PackedMatrix, tokens: Sequence[int], width: int) -> Floats:
        """Rows are picked out of the panels, so that a tied head needs no second copy."""
        packed, dtype = table.packed, _FORMATS[table.packed.format]
        panel, column = np.divmod(tokens, _PANEL)
        lane = column % _HALF * 2 + column // _HALF if dtype == BFLOAT16 else column
        rows = np.ascontiguousarray(packed.panels[panel, :, lane]).view(dtype)
        if packed.scales is not None:
            rows = dequantize(rows, packed.scales[panel, :, lane])
        return widen(rows[:, :width])

    def norm(self, x: Floats, norm: Norm) -> Floats:
        out = np.empty_like(x)
        _native.norm(self._cpu, out, x, *norm)
        return out

    def linear(self, x: Floats, matrix: PackedMatrix, norm: Norm | None = None) -> Floats:
        out = np.empty((len(x), matrix.outputs), np.float32)
        _native.linear(self._cpu, out, x, *(norm or _NO_NORM), matrix.packed, _STORE)
        return out

    def gated_linear(self, x: Floats, matrix: PackedMatrix, norm: Norm, activation: str) -> Floats:
        out = np.empty((len(x), matrix.outputs), np.float32)
        _native.linear(self._cpu, out, x, *norm, matrix.packed, _GATES[activation])
        return out

    def add_linear(self, residual: Floats, x: Floats, matrix: PackedMatrix) -> None:
        _native.linear(self._cpu, residual, x, *_NO_NORM, matrix.packed, _ACCUMULATE)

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
