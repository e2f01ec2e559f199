"""What the forward pass asks of a backend."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from beamchat.models.formats import Weight
from beamchat.models.logits import Floats, Logits

# A backend's own types. Outside it, arrays are only indexed, reshaped, added and multiplied.
Array = Any
Matrix = Any
State = Any  # of a recurrent layer. It has `nbytes`, `host` reads it, and what that gives is one

# A gated matrix has two parts: its gates and its values. A table also serves `embed`.
Role = Literal["plain", "gated", "table"]


class Norm(NamedTuple):
    """An RMSNorm."""

    weight: Array
    eps: float


class Segment(NamedTuple):
    """The first slots of another cache's buffer."""

    kv: Array
    length: int


MAX_SEGMENTS = 7  # with a cache's own buffer, as many as kernels.h allows


class Layout(NamedTuple):
    """Where one cache's new tokens go, and what each of them attends to.

    A token sees the `prefix`, the first `trunks[i]` slots, then the first `depths[i]` that
    `tails[i]` lists. The last slot that it sees is its own, and the number before is its position.
    """

    kv: Array  # [layers, 2, kv_heads, slots, head_dim]
    trunks: NDArray[np.int32]  # [tokens]
    depths: NDArray[np.int32]  # [tokens]
    tails: NDArray[np.int32]  # [tokens, deepest], padded with zeros
    prefix: tuple[Segment, ...] = ()

    @property
    def positions(self) -> NDArray[np.int32]:
        return self.trunks + self.depths + (sum(length for _, length in self.prefix) - 1)


@dataclass(frozen=True)
class Attention:
    """One layer's attention.

    Its keys may have another shape than the buffer's, where a model's layers differ. Each head is
    then cut into strips of the buffer's head_dim, and these fill as many of its layers as they
    need, from `layer` on. Likewise its values.
    """

    layer: int
    heads: int
    scale: float
    window: int | None  # how many positions a token sees, its own included
    head_norms: tuple[Norm, Norm] | None  # for queries and for keys
    value_norm: Norm | None = None
    key_shape: tuple[int, int] | None = None  # kv_heads and head_dim, if not the buffer's
    stores: bool = True  # or qkv has only queries, for the keys that an earlier layer stored
    sinks: Array | None = None  # [heads]: one more score in each softmax, which has no value
    # (beta, period): `scale` is multiplied by 1 + beta * log(1 + position // period).
    growth: tuple[float, int] | None = None


@dataclass(frozen=True, kw_only=True)
class Experts:
    """Gated MLPs, of which each row takes those with its best scores, weighted by their softmax."""

    gates: Matrix  # each of the three from `stack`
    values: Matrix
    downs: Matrix
    chosen: int
    activation: str
    renormalize: bool = True  # the softmax is over the chosen experts, or else over all
    scales: Array | None = None  # [experts], which multiply those weights
    # (slope, limit), in place of the activation: g * sigmoid(slope * g) * (v + 1), where gates g
    # are at most the limit, and values v within it on both sides.
    clamp: tuple[float, float] | None = None


class Stretch(NamedTuple):
    """Rows that follow one another in a text, and take a recurrent layer to its next state."""

    start: int
    stop: int
    before: State | int  # or the number of an earlier stretch, to go on from its end


class CausalConv(NamedTuple):
    """Each channel has a filter of its own. A state is the last inputs, [taps - 1, channels]."""

    weights: Floats  # [taps, channels], the oldest input's first
    bias: Floats | None


class DeltaRule(NamedTuple):
    """A state is each head's linear map from keys to values, [heads, key_dim, value_dim].

    A token lets it fade, moves what it gives for the token's key a share `beta` towards the token's
    value, and applies it to the query.
    """

    key_heads: int
    tiled: bool  # the heads take the key heads in the order 0 1 0 1, instead of 0 0 1 1
    step_bias: Floats  # [heads]
    rate: Floats  # [heads], of fading in a step of 1
    norm: Norm  # of each head's output, with its weight on the host


# (qkv [rows, (heads + 2 * kv_heads) * head_dim], attention, cos, sin) -> [rows, heads * head_dim]
# cos and sin are [rows, pairs]: they rotate a head's first 2 * pairs dimensions.
Attend = Callable[[Array, Attention, Array, Array], Array]


class Kernels(Protocol):
    def running(self) -> AbstractContextManager[None]:
        """Around all work on the backend's arrays. Running out of memory becomes a ModelError."""

    def array(self, host: NDArray[Any]) -> Array:
        """Floats in the backend's working precision, or indices."""

    def host(self, array: Array) -> NDArray[np.float32]: ...

    def empty(self, shape: tuple[int, ...]) -> Array:
        """Room for keys and values."""

    def matrix(self, parts: Sequence[Weight], role: Role = "plain") -> Matrix:
        """Lay out layers that share their inputs as one, with their outputs side by side."""

    def stack(self, experts: Iterable[Weight], count: int) -> Matrix:
        """Lay out one layer of each of `count` experts. All have the same shape and format."""

    def embed(self, table: Matrix, tokens: Sequence[int], width: int) -> Array: ...

    def norm(self, x: Array, norm: Norm) -> Array: ...

    def linear(self, x: Array, matrix: Matrix, norm: Norm | None = None) -> Array:
        """matrix(norm(x))"""

    def gated_linear(self, x: Array, matrix: Matrix, norm: Norm, activation: str) -> Array:
        """activation(gates) * values, both from matrix(norm(x))"""

    def add_linear(
        self, residual: Array, x: Array, matrix: Matrix, norm: Norm | None = None, scale: float = 1
    ) -> None:
        """residual += norm(matrix(x)) * scale"""

    def activate(self, x: Array, activation: str) -> Array:
        """silu, gelu or sigmoid"""

    def mix_experts(self, x: Array, norm: Norm, scores: Array, experts: Experts) -> Array:
        """The weighted sum of the chosen experts' outputs for norm(x). scores: [rows, experts]"""

    def add_experts(
        self, x: Array, norm: Norm, scores: Array, experts: Experts, scale: float
    ) -> None:
        """x += mix_experts(x, ...) * scale"""

    def attention(self, layouts: Sequence[Layout]) -> Attend:
        """For every layer of one pass: rotate, store the new keys and values, and attend."""

    def convolve(
        self, x: Array, conv: CausalConv, stretches: list[Stretch]
    ) -> tuple[Array, list[State]]:
        """[rows, channels], from the first columns of x; and the state after each stretch."""

    def delta_rule(
        self, qkv: Array, projected: Array, rule: DeltaRule, stretches: list[Stretch]
    ) -> tuple[Array, list[State]]:
        """[rows, heads * value_dim], normed and gated; and the state after each stretch.

        qkv has not yet been through SiLU. `projected` begins with as many columns, and then has
        the gates, each head's beta, and its step.
        """

    def logits(self, scores: Array, cap: float | None = None) -> Logits:
        """Normalise the scores, or cap * tanh(scores / cap), and bring them to the host."""
