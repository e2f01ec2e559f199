"""Rotary position embeddings: how fast each pair of a head's dimensions turns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from beamchat.models.errors import ModelError
from beamchat.models.logits import Floats

Parameters = Mapping[str, Any]  # named as in config.json


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Floats  # [head_dim / 2], radians per position
    gain: float = 1.0  # on queries and keys alike

    @classmethod
    def of(cls, parameters: Parameters, head_dim: int) -> Self:
        kind = parameters.get("rope_type") or "default"
        if kind not in _SLOWDOWNS:
            raise ModelError(f"RoPE type {kind!r} is not supported, only {', '.join(_SLOWDOWNS)}.")
        if parameters.get("partial_rotary_factor", 1) not in (1, None):
            raise ModelError("A partial_rotary_factor other than 1 is not supported.")
        exponents = np.arange(0, head_dim, 2, dtype=np.float32) / head_dim
        plain = 1 / (float(parameters["rope_theta"]) ** exponents.astype(float)).astype(np.float32)
        slowed = _SLOWDOWNS[kind](parameters, plain)
        factor = 1 if kind == "default" else parameters["factor"]
        frequencies = plain * (1 - slowed) + plain / factor * slowed
        gain = _yarn_gain(parameters) if kind == "yarn" else 1.0
        return cls(frequencies.astype(np.float32), gain)

    def at(self, positions: ArrayLike) -> tuple[Floats, Floats]:
        """Cosines and sines, [positions, head_dim / 2]."""
        # The angles are rounded to float32 as they were in training.
        angles = np.outer(np.asarray(positions, np.float32), self.frequencies).astype(float)
        cos, sin = np.cos(angles) * self.gain, np.sin(angles) * self.gain
        return cos.astype(np.float32), sin.astype(np.float32)


def _llama3(parameters: Parameters, frequencies: Floats) -> Floats:
    turns = parameters["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
    slowed: Floats = np.clip((high - turns) / (high - low), 0, 1)
    return slowed


def _yarn(parameters: Parameters, frequencies: Floats) -> Floats:
    pairs = len(frequencies)

    def pair_that_makes(turns: float) -> float:
        wavelength = parameters["original_max_position_embeddings"] / turns
        return pairs * math.log(wavelength / (2 * math.pi), parameters["rope_theta"])

    low = pair_that_makes(parameters.get("beta_fast") or 32)
    high = pair_that_makes(parameters.get("beta_slow") or 1)
    if parameters.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    return np.clip((np.arange(pairs, dtype=np.float32) - low) / (high - low or 1e-3), 0, 1)


def _yarn_gain(parameters: Parameters) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(parameters["factor"], 1))

    if parameters.get("attention_factor") is not None:
        return float(parameters["attention_factor"])
    if parameters.get("mscale") and parameters.get("mscale_all_dim"):
        return gain(parameters["mscale"]) / gain(parameters["mscale_all_dim"])
    return gain(1)


# Each type slows some pairs by its `factor`. These say how fully, from 0 to 1, for each pair.
_SLOWDOWNS: dict[str, Callable[[Parameters, Floats], Floats]] = {
    "default": lambda _, frequencies: np.zeros_like(frequencies),
    "linear": lambda _, frequencies: np.ones_like(frequencies),
    "llama3": _llama3,
    "yarn": _yarn,
}
