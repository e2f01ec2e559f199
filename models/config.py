"""A checkpoint's config.json or GGUF metadata, read as settings of the one forward pass."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
    MlpConfig,
    Multipliers,
    TensorIndex,
    size,
)
from beamchat.models.families.from_gguf import SOFT_CAPS, translate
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
    **SOFT_CAPS,
    "use_bidirectional_attention": "It is an encoder, not a model that writes text.",
}


@dataclass(frozen=True, kw_only=True)
class AttentionConfig:
    kv_heads: int
    head_dim: int
    rope: Rope
    sliding_window: int | None
    keys_from: int | None  # the earlier layer whose keys and values it reads, if it makes none
    keys_as_values: bool  # one matrix makes both

    @property
    def key_shape(self) -> tuple[int, int]:
        return self.kv_heads, self.head_dim


LayerConfig = AttentionConfig | RecurrenceConfig


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Fields that config.json also has are named as they are there."""

    model_type: str
    names: TensorNames
    dtype: str  # of the weights as saved
    vocab_size: int
    hidden_size: int
    num_attention_heads: int
    max_position_embeddings: int  # as RoPE's scaling raises or limits it
    rms_norm_eps: float
    tie_word_embeddings: bool
    layers: tuple[LayerConfig, ...]
    mlps: tuple[MlpConfig, ...]  # of each layer
    per_layer_inputs: int  # the width of the input that each layer has of its own, or 0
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
            inside = {f.model_type: f for f in FAMILIES if f.wrapper == model_type}
            text_type = stated["text_config"].get("model_type") or next(iter(inside))
            if text_type not in inside:
                raise ModelError(f"{model_type} with a {text_type!r} text model is not supported.")
            family, stated = inside[text_type], _text_config(stated)
        return cls._of_family(family, family.names, stated)

    @classmethod
    def from_gguf(cls, metadata: Mapping[str, Any], tensors: TensorIndex) -> Self:
        """Some settings are tensors there, or show only in which tensors the file has."""
        with _blaming("The GGUF file's metadata"):
            return cls._of_family(*translate(metadata, tensors))

    @classmethod
    def _of_family(cls, family: Family, names: TensorNames, stated: ConfigJson) -> Self:
        raw = {**_DEFAULTS, **family.defaults, **stated}
        raw |= family.respell(raw)
        for key, reason in {**_UNSUPPORTED, **family.unsupported}.items():
            if raw.get(key):
                raise ModelError(f"This model's config.json sets {key}. {reason}")
        if raw["hidden_act"] not in _ACTIVATIONS:
            raise ModelError(f"The activation {raw['hidden_act']!r} is not supported.")

        dtype = raw.get("dtype") or raw.get("torch_dtype")
        context = size(raw, "max_position_embeddings")
        kinds = _layer_types(family, raw)
        settings = [{**raw, **family.of_layer(raw, index)} for index in range(len(kinds))]
        layers = _layers(family, kinds, settings)
        ropes = [layer.rope for layer in layers if isinstance(layer, AttentionConfig)]
        return cls(
            model_type=raw["model_type"],
            names=names,
            dtype=dtype if dtype in ("bfloat16", "float16") else "float32",
            vocab_size=size(raw, "vocab_size"),
            hidden_size=size(raw, "hidden_size"),
            num_attention_heads=size(raw, "num_attention_heads"),
            max_position_embeddings=min((r.context for r in ropes if r.context), default=context),
            rms_norm_eps=float(raw["rms_norm_eps"]),
            tie_word_embeddings=bool(raw.get("tie_word_embeddings")),
            layers=layers,
            mlps=tuple(family.mlp(own, index) for index, own in enumerate(settings)),
            per_layer_inputs=family.per_layer_inputs(raw),
            draft_layers=int(raw.get("num_nextn_predict_layers") or 0),
            activation=_ACTIVATIONS[raw["hidden_act"]],
            multipliers=family.multipliers(raw),
        )

    @cached_property
    def attention_layers(self) -> tuple[AttentionConfig, ...]:
        """Those that have keys and values of their own."""
        attending = (layer for layer in self.layers if isinstance(layer, AttentionConfig))
        return tuple(layer for layer in attending if layer.keys_from is None)

    @cached_property
    def recurrent_layers(self) -> tuple[RecurrenceConfig, ...]:
        """A hybrid's others, which have a state of fixed size."""
        return tuple(layer for layer in self.layers if not isinstance(layer, AttentionConfig))

    @property
    def parameters(self) -> int:
        """Those of the matrices, which is all but a few in ten thousand."""
        return sum(outputs * inputs for _, outputs, inputs in self.matrices())

    def matrices(self) -> Iterator[tuple[str, int, int]]:
        """The name, outputs and inputs of each that is held in memory. Those of recurrent layers
        and of experts are named by their role."""
        names, hidden = self.names, self.hidden_size
        yield names.embeddings, self.vocab_size, hidden
        if not self.tie_word_embeddings:
            yield next(iter(names.roots.values())), self.vocab_size, hidden
        if names.per_layer and self.per_layer_inputs:
            yield names.per_layer.projection, len(self.layers) * self.per_layer_inputs, hidden
        for index, (layer, mlp) in enumerate(zip(self.layers, self.mlps, strict=True)):
            for name, outputs, inputs in (*self._of_mixer(layer), *self._of_mlp(mlp)):
                yield f"{names.layers}.{index}.{name}", outputs, inputs

    def projections(self, layer: AttentionConfig) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """The tensors that make a layer's queries, keys and values, and the outputs of each."""
        queries = self.num_attention_heads * layer.head_dim * (1 + self.names.attention_gate)
        keys = layer.kv_heads * layer.head_dim
        made = 1 if layer.keys_from is not None else 2 if layer.keys_as_values else 3
        return self.names.qkv[:made], (queries, keys, keys)[:made]

    def _of_mixer(self, layer: LayerConfig) -> Iterator[tuple[str, int, int]]:
        hidden = self.hidden_size
        if isinstance(layer, AttentionConfig):
            names, sizes = self.projections(layer)
            parts = zip(names, sizes if len(names) > 1 else [sum(sizes)], strict=True)
            yield from ((name, outputs, hidden) for name, outputs in parts)
            yield self.names.attention_out, hidden, self.num_attention_heads * layer.head_dim
        else:
            yield "projection", sum(layer.projections), hidden
            yield "out", hidden, layer.outputs

    def _of_mlp(self, mlp: MlpConfig) -> Iterator[tuple[str, int, int]]:
        names, hidden = self.names, self.hidden_size
        if mlp.width:
            for name in names.gate_up:
                yield name, 2 * mlp.width // len(names.gate_up), hidden
            yield names.down, hidden, mlp.width
        if names.experts and (experts := mlp.experts):
            yield "router", experts.total + bool(names.experts.shared_gate), hidden
            yield "experts.gate_up", experts.total * 2 * experts.width, hidden
            yield "experts.down", experts.total * hidden, experts.width
        if names.per_layer and self.per_layer_inputs:
            yield names.per_layer.gate, self.per_layer_inputs, hidden
            yield names.per_layer.out, hidden, self.per_layer_inputs

    def cache_shape(self, slots: int) -> tuple[int, int, int, int, int]:
        kv_heads, head_dim = self._strip
        return self.cache_places[-1].stop, 2, kv_heads, slots, head_dim

    @cached_property
    def cache_places(self) -> tuple[slice, ...]:
        """Where each of `attention_layers` lies among the layers of a cache's buffer."""
        strips = (math.prod(a.key_shape) // math.prod(self._strip) for a in self.attention_layers)
        ends = itertools.accumulate(strips, initial=0)
        return tuple(itertools.starmap(slice, itertools.pairwise(ends)))

    @cached_property
    def _strip(self) -> tuple[int, int]:
        """Where the layers' keys differ in shape, all are cut into strips of one width."""
        first, *others = shapes = {layer.key_shape for layer in self.attention_layers}
        return (1, math.gcd(*(head_dim for _, head_dim in shapes))) if others else first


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


def _layer_types(family: Family, raw: ConfigJson) -> list[str]:
    count = size(raw, "num_hidden_layers")
    if count > _MAX_LAYERS:
        raise ValueError(f"num_hidden_layers is {count}")
    kinds = raw.get("layer_types") or [family.layer_type(raw, index) for index in range(count)]
    if len(kinds) != count:
        raise ValueError(f"layer_types is {kinds}")
    for kind in kinds:
        if kind not in family.layer_types:
            raise ModelError(f"{family.model_type} with {kind!r} in layer_types is not supported.")
    if not {*kinds} - {*_RECURRENCES}:
        raise ModelError(f"{family.model_type} with no attention layer is not supported.")
    return kinds


def _layers(
    family: Family, kinds: list[str], settings: list[dict[str, Any]]
) -> tuple[LayerConfig, ...]:
    layers: list[LayerConfig] = []
    ropes: dict[tuple[str, int], Rope] = {}  # alike layers share one, and so its angles
    for index, (kind, raw) in enumerate(zip(kinds, settings, strict=True)):
        if kind in _RECURRENCES:
            layers.append(_RECURRENCES[kind](raw))
            continue
        heads = size(raw, "num_attention_heads")
        kv_heads = size(raw, "num_key_value_heads", heads)
        head_dim = size(raw, "head_dim", size(raw, "hidden_size") // heads)
        if heads % kv_heads or head_dim % 2 or head_dim > _MAX_HEAD_DIM:
            raise ValueError(f"{heads} heads of size {head_dim} with {kv_heads} key heads")
        if (kind, head_dim) not in ropes:
            ropes[kind, head_dim] = Rope.of(_rope_parameters(family, raw, kind), head_dim)
        slides = kind == SLIDING and family.windowed(raw) and raw.get("sliding_window") is not None
        keys_from = raw.get("keys_from")
        layer = AttentionConfig(
            kv_heads=kv_heads,
            head_dim=head_dim,
            rope=ropes[kind, head_dim] if family.rotates(raw, index) else NO_ROPE,
            sliding_window=size(raw, "sliding_window") if slides else None,
            keys_from=keys_from,
            keys_as_values=bool(raw.get("keys_as_values")),
        )
        if keys_from is not None and layers[keys_from] != replace(layer, keys_from=None):
            raise ValueError(f"layer {index} is unlike the one whose keys it reads")
        layers.append(layer)
    return tuple(layers)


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
    partial = family.partial_rotation or rope_type == "proportional"
    if parameters["partial_rotary_factor"] not in (1, None) and not partial:
        raise ModelError(f"{family.model_type} with a partial_rotary_factor is not supported.")
    return parameters
