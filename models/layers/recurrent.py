"""The mixers that carry a state from token to token, which is in float32 on every backend."""

from collections.abc import Sequence
from dataclasses import dataclass

from beamchat.models.cache.states import Transition
from beamchat.models.kernels.protocol import (
    Array,
    CausalConv,
    DeltaRule,
    Kernels,
    Matrix,
    State,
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
        stretches = _stretches(transitions, self.place, 0)
        convolved, last_inputs = kernels.convolve(in_gate * x, self.conv, stretches)
        _keep(transitions, last_inputs)
        return out_gate * convolved


@dataclass(frozen=True, kw_only=True)
class DeltaNet:
    place: int  # among the recurrent layers
    projection: Matrix
    conv: CausalConv
    rule: DeltaRule
    out: Matrix

    def mix(self, kernels: Kernels, projected: Array, transitions: Sequence[Transition]) -> Array:
        stretches = _stretches(transitions, self.place, 0)
        qkv, last_inputs = kernels.convolve(projected, self.conv, stretches)
        stretches = _stretches(transitions, self.place, 1)
        mixed, memories = kernels.delta_rule(qkv, projected, self.rule, stretches)
        _keep(transitions, last_inputs, memories)
        return mixed


def _stretches(transitions: Sequence[Transition], place: int, part: int) -> list[Stretch]:
    """For one part of one layer's state."""
    made = {after: number for number, (_, _, after) in enumerate(transitions)}
    return [
        Stretch(rows.start, rows.stop, made[old] if old in made else old.layers[place][part])
        for rows, old, _ in transitions
    ]


def _keep(transitions: Sequence[Transition], *parts: list[State]) -> None:
    for transition, layer in zip(transitions, zip(*parts, strict=True), strict=True):
        transition.after.layers.append(layer)
