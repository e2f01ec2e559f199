"""The mixers that carry a state from token to token, which is in float32 on every backend."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from beamchat.models.cache.states import RecurrentState, Transition
from beamchat.models.kernels.protocol import (
    Array,
    CausalConv,
    DeltaRule,
    Kernels,
    Matrix,
    Stretch,
)


@dataclass(frozen=True, kw_only=True)
class ShortConv:
    place: int  # among the recurrent layers
    projection: Matrix
    conv: CausalConv
    out: Matrix

    def mix(self, kernels: Kernels, projected: Array, transitions: Sequence[Transition]) -> Array:
        in_gate, out_gate, x = projected.reshape(len(projected), 3, -1).swapaxes(0, 1)
        with _advancing(kernels, self.place, transitions) as [last_inputs]:
            return out_gate * kernels.convolve(in_gate * x, self.conv, last_inputs)


@dataclass(frozen=True, kw_only=True)
class DeltaNet:
    place: int  # among the recurrent layers
    projection: Matrix
    conv: CausalConv
    rule: DeltaRule
    out: Matrix

    def mix(self, kernels: Kernels, projected: Array, transitions: Sequence[Transition]) -> Array:
        with _advancing(kernels, self.place, transitions) as [last_inputs, memories]:
            qkv = kernels.convolve(projected, self.conv, last_inputs)
            return kernels.delta_rule(qkv, projected, self.rule, memories)


@contextmanager
def _advancing(
    kernels: Kernels, place: int, transitions: Sequence[Transition]
) -> Iterator[list[list[Stretch]]]:
    """The stretches for each part of a layer's state. The new states get their parts only once
    these are filled, so that an interrupted pass leaves none that looks whole."""
    made: dict[RecurrentState, tuple[Array, ...]] = {}
    stretches = []
    for tokens, before, after in transitions:
        parts = made.get(before) or before.layers[place]
        made[after] = tuple(kernels.state(part.shape) for part in parts)
        pairs = zip(parts, made[after], strict=True)
        stretches.append([Stretch(tokens.start, tokens.stop, *pair) for pair in pairs])
    yield [list(of_part) for of_part in zip(*stretches, strict=True)]
    for state, parts in made.items():
        state.layers.append(parts)
