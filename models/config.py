"""A checkpoint's config.json, read as settings of the one forward pass."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from beamchat.models.errors import ModelError
from beamchat.models.files import read_model_json
from beamchat.models.rope import Rope

FULL, SLIDING = "full_attention", "sliding_attention"

# What an absent key means. Checkpoints leave out whatever equals transformers' default.
_COMMON: dict[str, Any] = {"rms_norm_eps": 1e-6, "rope_theta": 10_000.0, "hidden_act": "silu"}
_QWEN = {
    "num_key_value_heads": 32,
    "max_position_embeddings": 32_768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "num_key_value_heads": 8,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": {**_QWEN, "head_dim": 128},
    "gemma3_text": {
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131_072,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1_000_000.0,
        "rope_local_base_freq": 10_000.0,
        "query_pre_attn_scalar": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": True,
    },
}
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}
_UNSUPPORTED_KEYS = {
    "quantization_config": "Quantised checkpoints are not supported: use the original weights.",
    "quantization": "Quantised checkpoints are not supported: use the original weights.",
    "final_logit_softcapping": "Soft-capped logits are not supported.",
    "attn_logit_softcapping": "Soft-capped attention is not supported.",
    "use_bidirectional_attention": "It is an encoder, not a model that writes text.",
}


@dataclass(frozen=True)
class LayerConfig:
    rope: Rope
    sliding_window: int | None


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Fields that config.json also has are named as they are there."""

    model_type: str
    dtype: str  # of the weights as saved
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int
    rms_norm_eps: float
    tie_word_embeddings: bool
    layers: tuple[LayerConfig, ...]
    activation: str  # silu or gelu
    attention_scale: float
    embedding_scale: float
    norm_offset: float  # added to each norm's weights
    head_norms: bool  # each head's query and key are normed
    output_norms: bool  # each block's output is normed before it joins the residual

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "config.json"
        try:
            return cls.of(read_model_json(path))
        except KeyError as error:
            raise ModelError(f"{path} lacks {error}.") from error
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise ModelError(f"{path} has a value that makes no sense: {error}.") from error

    @classmethod
    def of(cls, stated: dict[str, Any]) -> Self:
        family = stated["model_type"]
        if family not in _DEFAULTS:
            supported = ", ".join(_DEFAULTS)
            raise ModelError(f"Architecture {family!r} is not supported, only {supported}.")
        for key, reason in _UNSUPPORTED_KEYS.items():
            if stated.get(key):
                raise ModelError(f"This model's config.json sets {key}. {reason}")
        raw = _COMMON | _DEFAULTS[family] | stated
        gemma = family == "gemma3_text"
        activation = raw["hidden_activation" if gemma else "hidden_act"]
        if activation not in _ACTIVATIONS:
            raise ModelError(f"The activation {activation!r} is not supported.")

        hidden, heads = _size(raw, "hidden_size"), _size(raw, "num_attention_heads")
        kv_heads = _size(raw, "num_key_value_heads", heads)
        head_dim = _size(raw, "head_dim", hidden // heads)
        if heads % kv_heads or head_dim % 2:
            raise ValueError(f"{heads} heads of size {head_dim} with {kv_heads} key heads")
        dtype = raw.get("dtype") or raw.get("torch_dtype")
        return cls(
            model_type=family,
            dtype=dtype if dtype in ("bfloat16", "float16") else "float32",
            vocab_size=_size(raw, "vocab_size"),
            hidden_size=hidden,
            intermediate_size=_size(raw, "intermediate_size"),
            num_attention_heads=heads,
            num_key_value_heads=kv_heads,
            head_dim=head_dim,
            max_position_embeddings=_size(raw, "max_position_embeddings"),
            rms_norm_eps=float(raw["rms_norm_eps"]),
            tie_word_embeddings=bool(raw.get("tie_word_embeddings")),
            layers=_layers(raw, head_dim),
            activation=_ACTIVATIONS[activation],
            attention_scale=(raw["query_pre_attn_scalar"] if gemma else head_dim) ** -0.5,
            embedding_scale=hidden**0.5 if gemma else 1.0,
            norm_offset=1.0 if gemma else 0.0,
            head_norms=gemma or family == "qwen3",
            output_norms=gemma,
        )

    @property
    def parameters(self) -> int:
        """Those of the matrices, which is all but a few in ten thousand."""
        heads = 2 * (self.num_attention_heads + self.num_key_value_heads)
        layer = heads * self.head_dim + 3 * self.intermediate_size
        tables = self.vocab_size * (1 if self.tie_word_embeddings else 2)
        return (len(self.layers) * layer + tables) * self.hidden_size

    def cache_shape(self, slots: int) -> tuple[int, int, int, int, int]:
        return len(self.layers), 2, self.num_key_value_heads, slots, self.head_dim


def _size(raw: dict[str, Any], key: str, if_null: int | None = None) -> int:
    size = if_null if if_null and raw.get(key) is None else raw[key]
    if not isinstance(size, int) or not 0 < size < 2**31:
        raise ValueError(f"{key} is {size!r}")
    return size


def _layers(raw: dict[str, Any], head_dim: int) -> tuple[LayerConfig, ...]:
    family, count = raw["model_type"], _size(raw, "num_hidden_layers")
    if count > 4096:
        raise ValueError(f"num_hidden_layers is {count}")
    windowed = family != "llama" and raw["sliding_window"] is not None
    if family == "gemma3_text":
        sliding = [(index + 1) % raw["sliding_window_pattern"] != 0 for index in range(count)]
    elif family in ("qwen2", "qwen3"):
        windowed = windowed and raw.get("use_sliding_window", False)
        sliding = [index >= raw["max_window_layers"] for index in range(count)]
    else:
        sliding = [True] * count
    kinds = raw.get("layer_types") or [SLIDING if slides else FULL for slides in sliding]
    if len(kinds) != count or not {*kinds} <= {FULL, SLIDING}:
        raise ValueError(f"layer_types is {kinds}")
    of_kind = {
        kind: LayerConfig(
            Rope.of(_rope_parameters(raw, kind), head_dim),
            _size(raw, "sliding_window") if windowed and kind == SLIDING else None,
        )
        for kind in {*kinds}
    }
    return tuple(of_kind[kind] for kind in kinds)


def _rope_parameters(raw: dict[str, Any], kind: str) -> dict[str, Any]:
    """From either spelling: `rope_parameters`, or `rope_theta` with `rope_scaling`."""
    local = kind == SLIDING and raw["model_type"] == "gemma3_text"
    stated = raw.get("rope_parameters") or {}
    if stated.keys() & {FULL, SLIDING}:
        stated = stated.get(kind) or {}
    context = raw["max_position_embeddings"]
    parameters = {
        "rope_theta": raw["rope_local_base_freq" if local else "rope_theta"],
        "partial_rotary_factor": raw.get("partial_rotary_factor"),
        "original_max_position_embeddings": context,
    }
    for spelled in (stated, {} if local else raw.get("rope_scaling") or {}):
        parameters |= spelled
        if "type" in spelled and "rope_type" not in spelled:
            parameters["rope_type"] = spelled["type"]
    if parameters.get("factor", 1) is None:
        parameters["factor"] = context / parameters["original_max_position_embeddings"]
    return parameters
