"""One layer's weights, laid out for a backend."""

from dataclasses import dataclass

from beamchat.models.kernels.protocol import Attention, Matrix, Norm
from beamchat.models.rope import Rope


@dataclass(frozen=True, kw_only=True)
class Layer:
    attention_norm: Norm
    qkv: Matrix
    rope: Rope
    attention: Attention
    attention_out: Matrix
    attention_out_norm: Norm | None
    mlp_norm: Norm
    gate_up: Matrix
    down: Matrix
    down_norm: Norm | None
