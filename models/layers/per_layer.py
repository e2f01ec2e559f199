"""Gemma 4's per-layer embeddings: each layer hears again which token it is working on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamchat.models.formats import Weight
from beamchat.models.kernels.protocol import Array, Kernels, Matrix, Norm


@dataclass(frozen=True, kw_only=True)
class PerLayerInputs:
    # It is half of the model, and a token needs one row. So it stays in its file, mapped.
    table: Weight  # [vocabulary, layers * width]
    projection: Matrix  # of the token's usual embedding
    norm: Norm  # of each layer's share of that

    def __call__(self, kernels: Kernels, tokens: Sequence[int], embedded: Array) -> Array:
        """[tokens, layers, width]"""
        width = len(self.norm.weight)
        looked_up = kernels.array(self.table.rows(np.array(tokens)).floats() * width**0.5)
        projected = kernels.linear(embedded, self.projection) * embedded.shape[1] ** -0.5
        normed = kernels.norm(projected.reshape(-1, width), self.norm).reshape(looked_up.shape)
        return (normed + looked_up).reshape(len(tokens), -1, width) * 0.5**0.5


@dataclass(frozen=True, kw_only=True)
class InputGate:
    """How one layer takes its input."""

    index: int
    gate: Matrix
    activation: str
    out: Matrix
    out_norm: Norm

    def add_to(self, kernels: Kernels, x: Array, inputs: Array) -> None:
        """`inputs` may begin with tokens that x has dropped."""
        gates = kernels.activate(kernels.linear(x, self.gate), self.activation)
        kernels.add_linear(x, gates * inputs[-len(x) :, self.index], self.out, self.out_norm)
