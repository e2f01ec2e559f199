"""The mixers that carry a state from token to token, in float32 on the host for every backend.

Each token is worked out by the same operations in the same order, however many are read with it.
So a result does not depend, even in its last bit, on batching, chunks or reuse. That rules out the
delta rule's parallel form, and BLAS.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamchat.models.cache.states import Transition
from beamchat.models.families.recurrent_sizes import DeltaNetConfig
from beamchat.models.kernels.protocol import Matrix, Norm
from beamchat.models.logits import Floats

_UNIT_EPS = 1e-6  # in scaling queries and keys to length 1


class CausalConv(NamedTuple):
    """Each channel has a filter of its own."""

    weights: Floats  # [taps, channels], the oldest input's first
    bias: Floats | None

    def __call__(self, earlier: Floats, x: Floats) -> tuple[Floats, Floats]:
        """The outputs for x [tokens, channels], and the next call's `earlier` inputs."""
        inputs = np.concatenate([earlier, x])
        out = np.zeros_like(x) if self.bias is None else np.tile(self.bias, (len(x), 1))
        for start, weight in enumerate(self.weights):
            out += weight * inputs[start : start + len(x)]
        return out, inputs[len(x) :].copy()


@dataclass(frozen=True, kw_only=True)
class ShortConv:
    place: int  # among the recurrent layers
    projection: Matrix
    conv: CausalConv
    out: Matrix

    def mix(self, projected: Floats, transitions: Sequence[Transition]) -> Floats:
        in_gate, out_gate, x = np.split(projected, 3, axis=1)
        x = in_gate * x
        for tokens, before, after in transitions:
            x[tokens], last_inputs = self.conv(before.layers[self.place][0], x[tokens])
            after.layers.append((last_inputs,))
        mixed: Floats = out_gate * x
        return mixed


@dataclass(frozen=True, kw_only=True)
class DeltaNet:
    """Each head has a linear map from keys to values. A token lets it fade, moves what it gives
    for the token's key a share `beta` towards the token's value, and applies it to the query."""

    place: int  # among the recurrent layers
    config: DeltaNetConfig
    projection: Matrix
    conv: CausalConv
    step_bias: Floats  # [heads]
    rate: Floats  # [heads], of fading in a step of 1
    norm: Norm
    out: Matrix

    def mix(self, projected: Floats, transitions: Sequence[Transition]) -> Floats:
        config = self.config
        qkv, gate, beta, step = np.split(projected, np.cumsum(config.projections[:-1]), axis=1)
        beta = sigmoid(beta)  # [tokens, heads]
        decay = np.exp(-self.rate * np.logaddexp(0, step + self.step_bias))
        mixed = np.empty((len(projected), config.value_heads, config.value_dim), np.float32)
        for tokens, before, after in transitions:
            last_inputs, memory = before.layers[self.place]  # memory: [heads, key_dim, value_dim]
            convolved, last_inputs = self.conv(last_inputs, qkv[tokens])
            heads = zip(*self._heads(convolved * sigmoid(convolved)), strict=True)
            for token, (query, key, value) in enumerate(heads, tokens.start):
                memory = memory * decay[token, :, None, None]
                change = (value - np.einsum("hk,hkv->hv", key, memory)) * beta[token, :, None]
                memory += np.einsum("hk,hv->hkv", key, change)
                mixed[token] = np.einsum("hk,hkv->hv", query, memory)
            after.layers.append((last_inputs, memory))
        mixed /= np.sqrt(np.square(mixed).mean(axis=2, keepdims=True) + self.norm.eps)
        gated: Floats = (mixed * self.norm.weight).reshape(gate.shape) * gate * sigmoid(gate)
        return gated

    def _heads(self, qkv: Floats) -> tuple[Floats, Floats, Floats]:
        """Queries, keys and values, each [tokens, value heads, its own size]."""
        config = self.config
        qk = qkv[:, : -config.outputs].reshape(len(qkv), 2, config.key_heads, config.key_dim)
        qk = qk / np.sqrt(np.square(qk).sum(axis=3, keepdims=True) + _UNIT_EPS)
        group = config.value_heads // config.key_heads
        qk = np.tile(qk, (group, 1)) if config.tiled else qk.repeat(group, axis=2)
        values = qkv[:, -config.outputs :].reshape(len(qkv), config.value_heads, config.value_dim)
        return qk[:, 0] * config.key_dim**-0.5, qk[:, 1], values


def sigmoid(x: Floats) -> Floats:
    with np.errstate(over="ignore"):  # infinity gives the right 0
        result: Floats = 1 / (1 + np.exp(-x))
    return result
