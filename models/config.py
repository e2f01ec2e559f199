"""A checkpoint's config.json or GGUF metadata, read as settings of the one forward pass."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from beamchat.models.errors import ModelError
from beamchat.models.families.family import (
    CONV,
    FULL,
    LINEAR,
    SLIDING,
    ConfigJson,
    Family,
    Multipliers,
    size,
)
from beamchat.models.families.from_gguf import TensorIndex, translate
from beamchat.models.families.names import TensorNames
from beamchat.models.families.records import FAMILIES
from beamchat.models.families.recurrent_sizes import (
    DeltaNetConfig,
    RecurrenceConfig,
    ShortConvConfig,
)
from beamchat.models.files import read_model_json
from beamchat.models.rope import NO_ROPE, Rope

_MAX_LAYERS, _MAX_HEAD_DIM = 4096, 65_536
_DEFAULTS: ConfigJson = {"rms_norm_eps": 1e-6, "rope_theta": 10_000.0, "hidden_act": "silu"}
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}
_RECURRENCES: dict[str, Callable[[ConfigJson], RecurrenceConfig]] = {
    CONV: ShortConvConfig.of,
    LINEAR: DeltaNetConfig.of,
}
_UNSUPPORTED = {
    "quantization_config": "Quantised checkpoints are not supported: use the original weights.",
    "quantization": "Quantised checkpoints are not supported: use the original weights.",
    "final_logit_softcapping": "Soft-capped logits are not supported.",
    "attn_logit_softcapping": "Soft-capped attention is not supported.",
    "use_bidirectional_attention": "It is an encoder, not a model that writes text.",
}


@dataclass(frozen=True)
class AttentionConfig:
    rope: Rope
    sliding_window: int | None


LayerConfig = AttentionConfig | RecurrenceConfig


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Fields that config.json also has are named as they are there."""

    model_type: str
    names: TensorNames
    dtype: str  # of the weights as saved
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int  # as RoPE's scaling raises or limits it
    rms_norm_eps: float
    tie_word_embeddings: bool
    layers: tuple[LayerConfig, ...]
    draft_layers: int  # further ones in the file, which guess tokens ahead and are not run
    activation: str  # silu or gelu
    multipliers: Multipliers

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "config.json"
        with _blaming(str(path)):
            return cls.of(read_model_json(path))

    @classmethod
    def of(cls, stated: ConfigJson) -> Self:
        model_type = stated["model_type"]
        known = {name: f for f in FAMILIES for name in (f.model_type, f.wrapper) if name}
        if model_type not in known:
            supported = ", ".join(known)
            raise ModelError(f"Architecture {model_type!r} is not supported, only {supported}.")
        family = known[model_type]
        if model_type == family.wrapper:
            stated = _text_config(stated)
        return cls._of_family(family, family.names, stated)

    @classmethod
    def from_gguf(cls, metadata: Mapping[str, Any], tensors: TensorIndex) -> Self:
        """Some settings are tensors there, or show only in which tensors the file has."""
        with _blaming("The GGUF file's metadata"):
            return cls._of_family(*translate(metadata, tensors))

    @classmethod
    def _of_family(cls, family: Family, names: TensorNames, stated: ConfigJson) -> Self:
        raw = {**_DEFAULTS, **family.defaults, **stated}
        for key, reason in {**_UNSUPPORTED, **family.unsupported}.items():
            if raw.get(key):
                raise ModelError(f"This model's config.json sets {key}. {reason}")
        raw |= family.respell(raw)
        if raw["hidden_act"] not in _ACTIVATIONS:
            raise ModelError(f"The activation {raw['hidden_act']!r} is not supported.")

        hidden, heads = size(raw, "hidden_size"), size(raw, "num_attention_heads")
        kv_heads = size(raw, "num_key_value_heads", heads)
        head_dim = size(raw, "head_dim", hidden // heads)
        if heads % kv_heads or head_dim % 2 or head_dim > _MAX_HEAD_DIM:
            raise ValueError(f"{heads} heads of size {head_dim} with {kv_heads} key heads")
        dtype = raw.get("dtype") or raw.get("torch_dtype")
        context = size(raw, "max_position_embeddings")
        layers = _layers(family, raw, head_dim)
        ropes = [layer.rope for layer in layers if isinstance(layer, AttentionConfig)]
        return cls(
            model_type=raw["model_type"],
            names=names,
            dtype=dtype if dtype in ("bfloat16", "float16") else "float32",
            vocab_size=size(raw, "vocab_size"),
            hidden_size=hidden,
            intermediate_size=size(raw, "intermediate_size"),
            num_attention_heads=heads,
            num_key_value_heads=kv_heads,
            head_dim=head_dim,
            max_position_embeddings=min((r.context for r in ropes if r.context), default=context),
            rms_norm_eps=float(raw["rms_norm_eps"]),
            tie_word_embeddings=bool(raw.get("tie_word_embeddings")),
            layers=layers,
            draft_layers=int(raw.get("num_nextn_predict_layers") or 0),
            activation=_ACTIVATIONS[raw["hidden_act"]],
            multipliers=family.multipliers(raw),
        )

    @cached_property
    def attention_layers(self) -> tuple[AttentionConfig, ...]:
        """Those that have keys and values."""
        return tuple(layer for layer in self.layers if isinstance(layer, AttentionConfig))

    @cached_property
    def recurrent_layers(self) -> tuple[RecurrenceConfig, ...]:
        """A hybrid's others, which have a state of fixed size."""
        return tuple(layer for layer in self.layers if not isinstance(layer, AttentionConfig))

    @property
    def parameters(self) -> int:
        """Those of the matrices, which is all but a few in ten thousand."""
        return sum(outputs * inputs for _, outputs, inputs in self.matrices())

    def matrices(self) -> Iterator[tuple[str, int, int]]:
        """The name, outputs and inputs of each. A recurrent layer's two are named by their role."""
        names, hidden, inner = self.names, self.hidden_size, self.intermediate_size
        queries = self.num_attention_heads * self.head_dim
        keys = self.num_key_value_heads * self.head_dim
        qkv = (2 * queries if names.attention_gate else queries, keys, keys)
        yield names.embeddings, self.vocab_size, hidden
        if not self.tie_word_embeddings:
            yield next(iter(names.roots.values())), self.vocab_size, hidden
        for index, layer in enumerate(self.layers):
            prefix = f"{names.layers}.{index}."
            if isinstance(layer, AttentionConfig):
                parts = zip(names.qkv, qkv if len(names.qkv) > 1 else [sum(qkv)], strict=True)
                yield from ((prefix + name, outputs, hidden) for name, outputs in parts)
                yield prefix + names.attention_out, hidden, queries
            else:
                yield prefix + "projection", sum(layer.projections), hidden
                yield prefix + "out", hidden, layer.outputs
            for name in names.gate_up:
                yield prefix + name, 2 * inner // len(names.gate_up), hidden
            yield prefix + names.down, hidden, inner

    def cache_shape(self, slots: int) -> tuple[int, int, int, int, int]:
        return len(self.attention_layers), 2, self.num_key_value_heads, slots, self.head_dim


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ModelError(f"{source} lacks {error}.") from error
    except (TypeError, ValueError, AttributeError, ArithmeticError, IndexError) as error:
        raise ModelError(f"{source} has a value that makes no sense: {error}.") from error


def _text_config(wrapper: ConfigJson) -> ConfigJson:
    """What holds for all of a multimodal model is stated outside its text model's settings."""
    whole = ("model_type", "dtype", "torch_dtype", "tie_word_embeddings", *_UNSUPPORTED)
    return {**wrapper["text_config"], **{key: wrapper[key] for key in whole if wrapper.get(key)}}


def _layers(family: Family, raw: ConfigJson, head_dim: int) -> tuple[LayerConfig, ...]:
    count = size(raw, "num_hidden_layers")
    if count > _MAX_LAYERS:
        raise ValueError(f"num_hidden_layers is {count}")
    kinds = raw.get("layer_types") or [family.layer_type(raw, index) for index in range(count)]
    if len(kinds) != count:
        raise ValueError(f"layer_types is {kinds}")
    for kind in kinds:
        if kind not in family.layer_types:
            raise ModelError(f"{family.model_type} with {kind!r} in layer_types is not supported.")
    if not (attending := {*kinds} - {*_RECURRENCES}):
        raise ModelError(f"{family.model_type} with no attention layer is not supported.")
    ropes = {kind: Rope.of(_rope_parameters(family, raw, kind), head_dim) for kind in attending}
    windowed = family.windowed(raw) and raw.get("sliding_window") is not None
    return tuple(
        _RECURRENCES[kind](raw)
        if kind in _RECURRENCES
        else AttentionConfig(
            ropes[kind] if family.rotates(raw, index) else NO_ROPE,
            size(raw, "sliding_window") if windowed and kind == SLIDING else None,
        )
        for index, kind in enumerate(kinds)
    )


def _rope_parameters(family: Family, raw: ConfigJson, kind: str) -> dict[str, Any]:
    """From either spelling: `rope_parameters`, or `rope_theta` with `rope_scaling`."""
    own_theta = family.sliding_theta if kind == SLIDING else None
    stated = raw.get("rope_parameters") or {}
    if stated.keys() & {FULL, SLIDING}:
        stated = stated.get(kind) or {}
    context = raw["max_position_embeddings"]
    parameters = {
        "rope_theta": raw[own_theta or "rope_theta"],
        "partial_rotary_factor": raw.get("partial_rotary_factor"),
        "max_position_embeddings": context,
        "original_max_position_embeddings": context,
    }
    for spelled in (stated, {} if own_theta else raw.get("rope_scaling") or {}):
        parameters |= spelled
        if "type" in spelled and "rope_type" not in spelled:
            parameters["rope_type"] = spelled["type"]
    if original := raw.get("original_max_position_embeddings"):  # it prevails, in transformers
        parameters["original_max_position_embeddings"] = original
    if parameters.get("factor", 1) is None:
        parameters["factor"] = context / parameters["original_max_position_embeddings"]

    rope_type = parameters["rope_type"] = parameters.get("rope_type") or "default"
    if rope_type not in family.rope_types:
        supported = ", ".join(family.rope_types)
        raise ModelError(f"RoPE type {rope_type!r} is not supported, only {supported}.")
    if parameters["partial_rotary_factor"] not in (1, None) and not family.partial_rotation:
        raise ModelError(f"{family.model_type} with a partial_rotary_factor is not supported.")
    return parameters
