from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Cpu = tuple[int, int]  # an index into instruction_sets(), and the number of threads
_Array = NDArray[Any]

def instruction_sets() -> tuple[str, ...]: ...
def pack(
    cpu: _Cpu, panels: _Array, first: _Array, second: _Array | None, format: int, /
) -> None: ...
def linear(
    cpu: _Cpu,
    out: _Array,
    x: _Array,
    norm: _Array | None,
    eps: float,
    matrix: tuple[int, _Array, _Array | None, _Array | None],  # format, panels, scales, bias
    epilogue: int,
    /,
) -> None: ...
def attend(
    cpu: _Cpu,
    out: _Array,
    qkv: _Array,
    layouts: tuple[Sequence[_Array], ...],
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
