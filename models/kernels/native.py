"""The kernels in C (see csrc/), over numpy arrays. Weights keep their format; sums are fp32."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from beamchat.models.errors import OutOfMemoryError
from beamchat.models.formats import (
    BFLOAT16,
    FP4_CODEBOOK,
    IQ4_CODEBOOK,
    BitPlane,
    BlockFormat,
    Weight,
)
from beamchat.models.kernels import _native
from beamchat.models.kernels.memory import Arena, Recycler, sparse_array
from beamchat.models.kernels.protocol import (
    Attend,
    Attention,
    CausalConv,
    DeltaRule,
    Experts,
    Layout,
    Norm,
    Role,
    Stretch,
)
from beamchat.models.logits import Floats, Logits
from beamchat.models.threads import in_thread

# As in kernels.h. The last is the bytes of any block format.
_STORAGES = (np.float32, np.float16, BFLOAT16, np.int8, np.uint8)
_CODEBOOKS = (None, IQ4_CODEBOOK, FP4_CODEBOOK)
_STORE, _ACCUMULATE, _CLAMPED = 0, 1, 5
_GATES = {"silu": 2, "gelu": 3, "sigmoid": 4}

_SLAB_ROWS, _WIDEST_PANEL, _BYTES_PER_THREAD = 1024, 32, 1 << 20
_MOST_DEFERRED = 5
_NO_NORM = Norm(None, 0.0)
_NO_PLANE = BitPlane(0, 0, 0)


class Coding(NamedTuple):
    """A block format, as far as a product needs to know it."""

    bits: int = 0
    zero: int = 0
    block: int = 0
    offsets: bool = False
    multipliers: bool = False
    codebook: int = 0


class Packed(NamedTuple):
    storage: int
    coding: tuple[int, ...]  # a Coding, but the C reads a plain tuple much sooner
    outputs: int
    panels: NDArray[np.uint8]  # [panels, bytes], laid out as kernels.h says
    bias: Floats | None


class PackedMatrix(NamedTuple):
    parts: tuple[Packed, ...]
    outputs: int


@dataclass(slots=True)
class Deferred:
    """The delta rule's state as an earlier memory, and the updates that it lacks.

    Making a few updates again at each step costs less than writing each beam's memory out, and the
    beams mostly share the one that they read. The arithmetic is the same, to the bit.
    """

    memory: Floats
    updates: Floats  # as kernels.h says

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes + self.updates.nbytes

    def settled(self) -> Floats:
        memory, dim = self.memory, self.memory.shape[2]
        for update in self.updates.swapaxes(0, 1):
            change, key, decay = np.split(update[:, None], [dim, -1], axis=2)
            memory = decay * memory + key.swapaxes(1, 2) * change
        return memory


class NativeKernels:
    def __init__(self, instruction_set: str, threads: int, kv_dtype: str = "float32") -> None:
        self._cpu = _native.instruction_sets().index(instruction_set), threads
        self._kv_dtype = np.dtype(kv_dtype)
        self._arena = Arena()
        self._states = Recycler()

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except MemoryError as error:
            raise OutOfMemoryError("main") from error

    def array(self, host: NDArray[Any]) -> NDArray[Any]:
        return host

    def host(self, array: NDArray[Any] | Deferred) -> Floats:
        return (
            array.settled() if isinstance(array, Deferred) else array.astype(np.float32, copy=False)
        )

    def empty(self, shape: tuple[int, ...]) -> NDArray[Any]:
        return sparse_array(shape, self._kv_dtype)

    def matrix(self, parts: Sequence[Weight], role: Role = "plain") -> PackedMatrix:
        outputs = sum(len(part.values) for part in (parts[:1] if role == "gated" else parts))
        return PackedMatrix(tuple(self.stack([part], 1) for part in parts), outputs)

    def stack(self, experts: Iterable[Weight], count: int) -> Packed:
        biases = []
        for index, weight in zip(range(count), experts, strict=True):
            if not index:
                first = self._room_for(weight, count)
                places = np.split(first.panels, count)
            self._pack(weight, first._replace(panels=places[index]))
            biases += [] if weight.bias is None else [weight.bias]
        return first._replace(bias=np.concatenate(biases) if biases else None)

    def _room_for(self, weight: Weight, count: int) -> Packed:
        storage, outputs = _STORAGES.index(weight.values.dtype), len(weight.values)
        coding = _coding(weight.format) if weight.format else Coding()
        panels, size = _native.panel_shape(self._cpu, storage, coding, outputs, weight.inputs)
        room = self._arena.array((count * panels, size), np.uint8)
        return Packed(storage, tuple(coding), outputs, room, None)

    def _pack(self, weight: Weight, into: Packed) -> None:
        """A slab at a time: numpy's part then works in the CPU's cache, and on all threads."""
        threads = min(self._cpu[1], weight.values.nbytes // _BYTES_PER_THREAD + 1)
        rows = min(_SLAB_ROWS, math.ceil(into.outputs / threads / _WIDEST_PANEL) * _WIDEST_PANEL)
        count, _ = _native.panel_shape(self._cpu, into.storage, into.coding, rows, weight.inputs)

        def pack(slabs: Iterable[int]) -> None:
            for index in slabs:
                slab = weight.rows(slice(index * rows, (index + 1) * rows))
                panels = into.panels[index * count :][:count]
                self._pack_slab(slab, into._replace(outputs=len(slab.values), panels=panels))

        # Consecutive slabs, since threads that met on a fresh huge page would each clear it.
        own, *others = np.array_split(np.arange(math.ceil(into.outputs / rows)), threads)
        packing = [in_thread(partial(pack, share)) for share in others]
        pack(own)
        for share in packing:
            share.result()

    def _pack_slab(self, weight: Weight, into: Packed) -> None:
        values = np.ascontiguousarray(weight.values)
        planes: tuple[BitPlane, ...] = _NO_PLANE, _NO_PLANE
        scales: Sequence[Any] = weight.scales, None, None, None
        if format := weight.format:
            scales = format.scales(values.reshape(-1, format.block_bytes))
            planes = (*format.planes, _NO_PLANE)[:2]
        rows = len(values)
        scales = [s if s is None else np.ascontiguousarray(s).reshape(rows, -1) for s in scales]
        _native.pack(self._cpu, into, weight.inputs, values.view(np.uint8), tuple(scales), planes)

    def embed(self, table: PackedMatrix, tokens: Sequence[int], width: int) -> Floats:
        out = np.empty((len(tokens), width), np.float32)
        _native.embed(self._cpu, out, table.parts[0], np.array(tokens, np.int32))
        return out

    def norm(self, x: Floats, norm: Norm) -> Floats:
        out = np.empty_like(x)
        _native.map_rows(self._cpu, out, x, *norm, _STORE, 1)
        return out

    def linear(self, x: Floats, matrix: PackedMatrix, norm: Norm | None = None) -> Floats:
        out = np.empty((len(x), matrix.outputs), np.float32)
        _native.linear(self._cpu, out, x, *(norm or _NO_NORM), matrix.parts, _STORE, 1)
        return out

    def gated_linear(self, x: Floats, matrix: PackedMatrix, norm: Norm, activation: str) -> Floats:
        out = np.empty((len(x), matrix.outputs), np.float32)
        _native.linear(self._cpu, out, x, *norm, matrix.parts, _GATES[activation], 1)
        return out

    def add_linear(
        self,
        residual: Floats,
        x: Floats,
        matrix: PackedMatrix,
        norm: Norm | None = None,
        scale: float = 1,
    ) -> None:
        if norm:
            _native.map_rows(self._cpu, residual, self.linear(x, matrix), *norm, _ACCUMULATE, scale)
        else:
            _native.linear(self._cpu, residual, x, *_NO_NORM, matrix.parts, _ACCUMULATE, scale)

    def activate(self, x: Floats, activation: str) -> Floats:
        out = np.empty_like(x)
        _native.map_rows(self._cpu, out, x, *_NO_NORM, _GATES[activation], 1)
        return out

    def mix_experts(self, x: Floats, norm: Norm, scores: Floats, experts: Experts) -> Floats:
        out = np.empty_like(x)
        self._mix(out, x, norm, scores, experts, _STORE, 1)
        return out

    def add_experts(
        self, x: Floats, norm: Norm, scores: Floats, experts: Experts, scale: float
    ) -> None:
        self._mix(x, x, norm, scores, experts, _ACCUMULATE, scale)

    def _mix(
        self,
        out: Floats,
        x: Floats,
        norm: Norm,
        scores: Floats,
        of: Experts,
        epilogue: int,
        scale: float,
    ) -> None:
        gate = _CLAMPED if of.clamp else _GATES[of.activation]
        _native.mix_experts(
            self._cpu, out, x, *norm, (of.gates, of.values), gate, of.clamp or (0, 0), of.downs,
            scores, of.chosen, of.renormalize, of.scales, epilogue, scale,
        )  # fmt: skip

    def attention(self, layouts: Sequence[Layout]) -> Attend:
        frozen, (_, _, buffer_heads, _, strip) = tuple(layouts), layouts[0].kv.shape

        def attend(qkv: Floats, at: Attention, cos: Floats, sin: Floats) -> Floats:
            key_shape = at.key_shape or (buffer_heads, strip)
            out = np.empty((len(qkv), at.heads * key_shape[1]), np.float32)
            query_norm, key_norm = at.head_norms or (_NO_NORM, _NO_NORM)
            _native.attend(
                self._cpu, out, qkv, frozen, at.layer, key_shape, at.stores, cos, sin,
                *query_norm, *key_norm, *(at.value_norm or _NO_NORM),
                at.sinks, at.scale, at.growth or (0, 1), at.window or 0,
            )  # fmt: skip
            return out

        return attend

    def convolve(
        self, x: Floats, conv: CausalConv, stretches: list[Stretch]
    ) -> tuple[Floats, list[Floats]]:
        taps, channels = conv.weights.shape
        out = np.empty((len(x), channels), np.float32)
        states = [np.empty((taps - 1, channels), np.float32) for _ in stretches]
        described = [
            (start, stop, states[before] if isinstance(before, int) else before, after)
            for (start, stop, before), after in zip(stretches, states, strict=True)
        ]
        _native.convolve(self._cpu, out, x, *conv, described)
        return out, states

    def delta_rule(
        self, qkv: Floats, projected: Floats, rule: DeltaRule, stretches: list[Stretch]
    ) -> tuple[Floats, list[Floats | Deferred]]:
        states: list[Floats | Deferred] = []
        described = []
        for start, stop, before in stretches:
            state = states[before] if isinstance(before, int) else before
            memory, updates = (
                (state.memory, state.updates) if isinstance(state, Deferred) else (state, None)
            )
            heads, key_dim, value_dim = memory.shape
            count = stop - start + (0 if updates is None else updates.shape[1])
            after = longer = None
            if count > _MOST_DEFERRED:
                states.append(after := self._states.array(memory.shape))
            else:
                longer = np.empty((heads, count, value_dim + key_dim + 1), np.float32)
                states.append(Deferred(memory, longer))
            described.append((start, stop, memory, after, updates, longer))
        out = np.empty((len(qkv), heads * value_dim), np.float32)
        _native.delta_rule(self._cpu, out, qkv, projected, *rule[:4], *rule.norm, described)
        return out, states

    def logits(self, scores: Floats, cap: float | None = None) -> Logits:
        normalizers = np.empty(len(scores), np.float32)
        _native.log_sum_exp(self._cpu, normalizers, scores, cap or 0)
        return Logits(scores, normalizers)


def _coding(format: BlockFormat) -> Coding:
    scales = format.scales(np.zeros((1, format.block_bytes), np.uint8))
    codebook = _CODEBOOKS.index(format.codebook)
    offsets, multipliers = scales.offset is not None, scales.scale_multipliers is not None
    return Coding(format.bits, format.zero, format.block_size, offsets, multipliers, codebook)
