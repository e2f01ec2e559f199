"""The ways in which one architecture may differ from another. The defaults describe Llama."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from beamchat.models.families.names import TRANSFORMERS, TensorNames
from beamchat.models.logits import Floats

FULL, SLIDING = "full_attention", "sliding_attention"

CONV, LINEAR = "conv", "linear_attention"  # the layers of hybrids

ConfigJson = Mapping[str, Any]  # a model's settings, under the keys that config.json has for them
GgufKeys = Mapping[str, Any]  # a GGUF file's, under its keys less the architecture's name


class Multipliers(NamedTuple):
    attention: float | None = None  # on the scores; None for 1 / sqrt(head_dim)
    embedding: float = 1.0
    residual: float = 1.0  # on each block's output
    logits: float = 1.0
    logit_cap: float | None = None  # they become cap * tanh(logits / cap)
    growth: tuple[float, int] | None = None  # of `attention` with the position: (beta, period)


class ExpertsConfig(NamedTuple):
    total: int
    chosen: int  # by each token
    width: int
    renormalize: bool = True  # the softmax is over the chosen ones, or else over all
    clamp: tuple[float, float] | None = None  # gpt-oss's activation: its slope and limit


class MlpConfig(NamedTuple):
    width: int | None  # of the part that every token takes, if there is one
    experts: ExpertsConfig | None = None


class TensorIndex(Protocol):
    def __contains__(self, name: str) -> bool: ...

    def shape(self, name: str) -> tuple[int, ...]: ...

    def vector(self, name: str, size: int) -> Floats: ...


class GgufDialect(NamedTuple):
    """How llama.cpp's converter writes a family."""

    architecture: str
    names: TensorNames
    # What the keys that all families share leave unsaid.
    settings: Callable[[GgufKeys], ConfigJson] = lambda _: {}
    # Makes another converter's keys alike, and adds what shows only in the tensors.
    amend: Callable[[GgufKeys, TensorIndex], GgufKeys] = lambda keys, _: keys
    in_ollama: str | None = None  # its name for the architecture, if that differs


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
    # The settings in which one layer differs from the rest. Besides config.json's there are
    # `keys_from`, an earlier layer whose keys and values it reads, and `keys_as_values`.
    of_layer: Callable[[ConfigJson, int], ConfigJson] = lambda _, __: {}
    mlp: Callable[[ConfigJson, int], MlpConfig] = lambda config, _: dense(config)
    per_layer_inputs: Callable[[ConfigJson], int] = lambda _: 0  # their width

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


def dense(config: ConfigJson) -> MlpConfig:
    return MlpConfig(size(config, "intermediate_size"))


def routed(config: ConfigJson, width: str = "moe_intermediate_size") -> ExpertsConfig:
    total = size(config, "num_local_experts" if "num_local_experts" in config else "num_experts")
    if (chosen := size(config, "num_experts_per_tok")) > total:
        raise ValueError(f"each token takes {chosen} of {total} experts")
    return ExpertsConfig(total, chosen, size(config, width))
