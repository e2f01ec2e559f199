"""Rotary position embeddings: how fast each pair of a head's dimensions turns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beamchat.models.logits import Floats

Parameters = Mapping[str, Any]  # named as in config.json

_NEVER = 1e29  # GGUF files stop a pair from turning with a divisor above this


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Floats  # [pairs], radians per position. Dimensions past 2 * pairs don't turn
    gain: float = 1.0  # on queries and keys alike
    context: int | None = None  # the positions that it serves, if its scaling decides that
    switches: bool = False  # whether transformers takes other frequencies beyond those

    @classmethod
    def of(cls, parameters: Parameters, head_dim: int) -> "Rope":
        kind, share = parameters["rope_type"], parameters.get("partial_rotary_factor") or 1
        # A little is added because a share that came from a division may fall just short.
        width = head_dim if kind == "proportional" else int(head_dim * share + 1e-9)
        if width % 2 or not 0 < width <= head_dim:
            raise ValueError(f"RoPE would turn {width} of {head_dim} dimensions")
        if not (theta := float(parameters["rope_theta"])) > 0:
            raise ValueError(f"rope_theta is {theta}")
        exponents = np.arange(0, width, 2, dtype=np.float32) / width
        plain = 1 / (theta ** exponents.astype(float)).astype(np.float32)
        if "divisors" in parameters:
            plain = _divided(plain, parameters["divisors"])
        return _SCALINGS[kind](parameters, plain)

    def at(self, positions: ArrayLike) -> tuple[Floats, Floats]:
        """Cosines and sines, [positions, pairs]."""
        # The angles are rounded to float32 as they were in training.
        angles = np.outer(np.asarray(positions, np.float32), self.frequencies).astype(float)
        cos, sin = np.cos(angles) * self.gain, np.sin(angles) * self.gain
        return cos.astype(np.float32), sin.astype(np.float32)


NO_ROPE = Rope(np.zeros(0, np.float32))


def _slowed(frequencies: Floats, factor: float, shares: Floats) -> Floats:
    """`shares` say how fully each pair is slowed by `factor`, from 0 to 1."""
    if not factor > 0:
        raise ValueError(f"RoPE's factor is {factor}")
    slowed: Floats = frequencies * (1 - shares) + frequencies / factor * shares
    return slowed.astype(np.float32)


def _divided(frequencies: Floats, listed: ArrayLike) -> Floats:
    divisors = np.asarray(listed, np.float32)
    if divisors.shape != frequencies.shape or not (divisors > 0).all():
        raise ValueError(f"RoPE needs {len(frequencies)} positive factors")
    return np.where(divisors < _NEVER, frequencies / divisors, np.float32(0))


def _linear(parameters: Parameters, frequencies: Floats) -> Rope:
    return Rope(_slowed(frequencies, parameters["factor"], np.ones_like(frequencies)))


def _proportional(parameters: Parameters, frequencies: Floats) -> Rope:
    """Only the fastest pairs turn, and as fast as they would if all did."""
    turning = int((parameters["partial_rotary_factor"] or 1) * len(frequencies))
    stopped = frequencies * (np.arange(len(frequencies)) < turning)
    return _linear({"factor": 1.0, **parameters}, stopped)


def _llama3(parameters: Parameters, frequencies: Floats) -> Rope:
    turns = parameters["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
    shares = np.clip((high - turns) / (high - low), 0, 1)
    return Rope(_slowed(frequencies, parameters["factor"], shares))


def _yarn(parameters: Parameters, frequencies: Floats) -> Rope:
    pairs, original = len(frequencies), parameters["original_max_position_embeddings"]

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(original / turns / (2 * math.pi), parameters["rope_theta"])

    low = pair_that_makes(parameters.get("beta_fast") or 32)
    high = pair_that_makes(parameters.get("beta_slow") or 1)
    if parameters.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    shares = np.clip((np.arange(pairs, dtype=np.float32) - low) / (high - low or 1e-3), 0, 1)
    # Model cards tell their users to add the factor, and leave max_position_embeddings as it was.
    context = max(parameters["max_position_embeddings"], int(original * parameters["factor"]))
    return Rope(_slowed(frequencies, parameters["factor"], shares), _yarn_gain(parameters), context)


def _yarn_gain(parameters: Parameters) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(parameters["factor"], 1))

    if parameters.get("attention_factor") is not None:
        return float(parameters["attention_factor"])
    if parameters.get("mscale") and parameters.get("mscale_all_dim"):
        return gain(parameters["mscale"]) / gain(parameters["mscale_all_dim"])
    return gain(1)


def _longrope(parameters: Parameters, frequencies: Floats) -> Rope:
    """A text that outgrows the original context gets other factors, for its first tokens too.
    No key made until then would be right, so the context ends there."""
    original = int(parameters["original_max_position_embeddings"])
    context = parameters["max_position_embeddings"]
    factor = parameters.get("factor") or context / original
    gain = parameters.get("attention_factor") or (1 + math.log(max(factor, 1), original)) ** 0.5
    short = _divided(frequencies, parameters["short_factor"])
    return Rope(short, float(gain), min(original, context), switches=True)


_SCALINGS: dict[str, Callable[[Parameters, Floats], Rope]] = {
    "default": lambda _, frequencies: Rope(frequencies),
    "linear": _linear,
    "proportional": _proportional,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
