from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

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
    norm: _Array | None,
    eps: float,
    parts: tuple[_Packed, ...],
    epilogue: int,
    /,
) -> None: ...
def attend(
    cpu: _Cpu,
    out: _Array,
    qkv: _Array,
    layouts: tuple[Sequence[Any], ...],
    layer: int,
    cos: _Array,
    sin: _Array,
    query_norm: _Array | None,
    key_norm: _Array | None,
    eps: float,
    scale: float,
    window: int,
    /,
) -> None: ...
def norm(cpu: _Cpu, out: _Array, x: _Array, weight: _Array, eps: float, /) -> None: ...
def log_sum_exp(cpu: _Cpu, out: _Array, x: _Array, /) -> None: ...
