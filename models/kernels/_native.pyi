from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from beamchat.models.kernels.protocol import Layout

_Cpu = tuple[int, int]  # an index into instruction_sets(), and the number of threads
_Array = NDArray[Any]
_Packed = tuple[int, Sequence[int], int, _Array, _Array | None]
_Stretch = tuple[int, int, _Array, _Array]  # as in kernels.h: first, end, before, after
_DeltaStretch = tuple[int, int, _Array, _Array | None, _Array | None, _Array | None]  # and updates

def instruction_sets() -> tuple[str, ...]: ...
def panel_shape(
    cpu: _Cpu, storage: int, coding: Sequence[int], outputs: int, inputs: int, /
) -> tuple[int, int]: ...
def pack(
    cpu: _Cpu,
    packed: _Packed,
    inputs: int,
    values: _Array,
    scales: tuple[_Array | None, ...],  # as in BlockScales
    planes: tuple[Sequence[int], ...],  # two
    /,
) -> None: ...
def embed(cpu: _Cpu, out: _Array, table: _Packed, tokens: _Array, /) -> None: ...
def linear(
    cpu: _Cpu,
    out: _Array,
    x: _Array,
    norm: _Array | None,
    eps: float,
    parts: tuple[_Packed, ...],
    epilogue: int,
    scale: float,
    /,
) -> None: ...
def mix_experts(
    cpu: _Cpu,
    out: _Array,
    x: _Array,
    norm: _Array | None,
    eps: float,
    gates_and_values: tuple[_Packed, _Packed],
    epilogue: int,
    clamp: tuple[float, float],
    downs: _Packed,
    scores: _Array,
    chosen: int,
    renormalize: bool,
    scales: _Array | None,
    accumulate: int,
    scale: float,
    /,
) -> None: ...
def attend(
    cpu: _Cpu,
    out: _Array,
    qkv: _Array,
    layouts: tuple[Layout, ...],
    layer: int,
    key_shape: tuple[int, int],
    stores: bool,
    cos: _Array,
    sin: _Array,
    query_norm: _Array | None,
    query_eps: float,
    key_norm: _Array | None,
    key_eps: float,
    value_norm: _Array | None,
    value_eps: float,
    sinks: _Array | None,
    scale: float,
    growth: tuple[float, int],
    window: int,
    /,
) -> None: ...
def convolve(
    cpu: _Cpu,
    out: _Array,
    x: _Array,
    weights: _Array,
    bias: _Array | None,
    stretches: list[_Stretch],
    /,
) -> None: ...
def delta_rule(
    cpu: _Cpu,
    out: _Array,
    qkv: _Array,
    projected: _Array,
    key_heads: int,
    tiled: bool,
    step_bias: _Array,
    rate: _Array,
    norm: _Array,
    eps: float,
    stretches: list[_DeltaStretch],
    /,
) -> None: ...
def map_rows(
    cpu: _Cpu,
    out: _Array,
    x: _Array,
    norm: _Array | None,
    eps: float,
    epilogue: int,
    scale: float,
    /,
) -> None: ...
def log_sum_exp(cpu: _Cpu, out: _Array, x: _Array, cap: float, /) -> None: ...
