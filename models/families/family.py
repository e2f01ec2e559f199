"""The ways in which one architecture may differ from another. The defaults describe Llama."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from beamchat.models.families.names import TRANSFORMERS, TensorNames

FULL, SLIDING = "full_attention", "sliding_attention"

CONV, LINEAR = "conv", "linear_attention"  # the layers of hybrids

ConfigJson = Mapping[str, Any]  # a model's settings, under the keys that config.json has for them
GgufKeys = Mapping[str, Any]  # a GGUF file's, under its keys less the architecture's name


class Multipliers(NamedTuple):
    attention: float | None = None  # on the scores; None for 1 / sqrt(head_dim)
    embedding: float = 1.0
    residual: float = 1.0  # on each block's output
    logits: float = 1.0


class GgufDialect(NamedTuple):
    """How llama.cpp's converter writes a family."""

    architecture: str
    names: TensorNames
    # What the keys that all families share leave unsaid.
    settings: Callable[[GgufKeys], ConfigJson] = lambda _: {}
    amend: Callable[[GgufKeys], GgufKeys] = lambda keys: keys  # makes another converter's alike


def every(index: int, period: int) -> bool:
    """Whether a layer is one of every `period`, counting from 1."""
    return (index + 1) % period == 0


@dataclass(frozen=True, kw_only=True)
class Family:
    model_type: str
    wrapper: str | None = None  # the type of a multimodal model that has it as its `text_config`
    # What an absent key means. Checkpoints leave out whatever equals transformers' default.
    defaults: ConfigJson
    # Its own spelling of settings that all families have, turned into the usual one.
    respell: Callable[[ConfigJson], ConfigJson] = lambda _: {}
    unsupported: Mapping[str, str] = field(default_factory=dict)  # keys, each with the reason

    names: TensorNames = TRANSFORMERS
    gguf: GgufDialect | None = None  # None if it is converted as another family

    multipliers: Callable[[ConfigJson], Multipliers] = lambda _: Multipliers()

    layer_types: tuple[str, ...] = (FULL, SLIDING)
    # A layer's type by its index, if the config does not list them.
    layer_type: Callable[[ConfigJson, int], str] = lambda _, __: FULL
    windowed: Callable[[ConfigJson], bool] = lambda _: False  # whether sliding layers do slide

    rotates: Callable[[ConfigJson, int], bool] = lambda _, __: True
    rope_types: tuple[str, ...] = ("default", "linear", "llama3", "yarn")
    partial_rotation: bool = False  # whether it heeds `partial_rotary_factor`
    sliding_theta: str | None = None  # the key, if sliding layers have their own unscaled RoPE


def size(config: ConfigJson, key: str, if_null: int | None = None) -> int:
    value = if_null if if_null and config.get(key) is None else config[key]
    if not isinstance(value, int) or not 0 < value < 2**31:
        raise ValueError(f"{key} is {value!r}")
    return value
