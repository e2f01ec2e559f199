from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from beamchat.models.kernels.protocol import CausalConv, DeltaRule, Layout, Norm, Stretch

_Cpu = tuple[int, int]  # an index into instruction_sets(), and the number of threads
_Array = NDArray[Any]
_Packed = tuple[int, Sequence[int], int, _Array, _Array | None]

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
    norm: Norm,
    parts: tuple[_Packed, ...],
    epilogue: int,
    scale: float,
    /,
) -> None: ...
def mix_experts(
    cpu: _Cpu,
    out: _Array,
    x: _Array,
    norm: Norm,
    gates_and_values: tuple[_Packed, _Packed],
    epilogue: int,
    clamp: tuple[float, float],
    downs: _Packed,
    scores: _Array,
    chosen: int,
    renormalize: bool,
    scales: _Array | None,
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
    head_norms: tuple[Norm, Norm],
    value_norm: Norm,
    sinks: _Array | None,
    scale: float,
    growth: tuple[float, int],
    window: int,
    /,
) -> None: ...
def convolve(
    cpu: _Cpu, out: _Array, x: _Array, conv: CausalConv, stretches: list[Stretch], /
) -> None: ...
def delta_rule(
    cpu: _Cpu,
    out: _Array,
    qkv: _Array,
    projected: _Array,
    rule: DeltaRule,
    stretches: list[Stretch],
    /,
) -> None: ...
def map_rows(
    cpu: _Cpu, out: _Array, x: _Array, norm: Norm, epilogue: int, scale: float, /
) -> None: ...
def log_sum_exp(cpu: _Cpu, out: _Array, x: _Array, cap: float, /) -> None: ...
