"""One layer's weights, as a backend holds them: a mixer, which sees earlier tokens, and an MLP."""

from dataclasses import dataclass

from beamchat.models.kernels.protocol import Attention, Matrix, Norm
from beamchat.models.layers.mlp import Mixture, Mlp
from beamchat.models.layers.per_layer import InputGate
from beamchat.models.layers.recurrent import DeltaNet, ShortConv
from beamchat.models.rope import Rope


@dataclass(frozen=True, kw_only=True)
class SelfAttention:
    projection: Matrix  # to queries, keys and values
    rope: Rope
    attention: Attention
    gate: Matrix | None  # its sigmoid multiplies the heads' outputs
    out: Matrix


Mixer = SelfAttention | ShortConv | DeltaNet


@dataclass(frozen=True, kw_only=True)
class Layer:
    mixer_norm: Norm
    mixer: Mixer
    mixer_out_norm: Norm | None
    mlp: Mlp | Mixture
    mlp_out_norm: Norm | None
    own_input: InputGate | None
    scale: float  # on the hidden state, at the layer's end
