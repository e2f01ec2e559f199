"""The supported architectures."""

from dataclasses import replace

from beamchat.models.families.family import (
    FULL,
    SLIDING,
    ConfigJson,
    Family,
    GgufDialect,
    GgufKeys,
    Multipliers,
)
from beamchat.models.families.names import GGUF, TRANSFORMERS

_INTERLEAVED = replace(GGUF, interleaved=True)
_HEAD_NORMS = replace(TRANSFORMERS, head_norms=("self_attn.q_norm", "self_attn.k_norm"))
_GGUF_HEAD_NORMS = replace(GGUF, head_norms=("attn_q_norm", "attn_k_norm"))


def _ends_a_run(index: int, period: int) -> bool:
    return (index + 1) % period == 0


LLAMA = Family(
    model_type="llama",
    defaults={"max_position_embeddings": 2048},
    gguf=GgufDialect("llama", _INTERLEAVED),
)

MISTRAL = Family(
    model_type="mistral",
    defaults={"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096},
    layer_type=lambda _, __: SLIDING,
    windowed=lambda _: True,
)

QWEN2 = Family(
    model_type="qwen2",
    defaults={
        "num_key_value_heads": 32,
        "max_position_embeddings": 32_768,
        "use_sliding_window": False,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    gguf=GgufDialect("qwen2", GGUF),
    layer_type=lambda config, index: SLIDING if index >= config["max_window_layers"] else FULL,
    windowed=lambda config: config["use_sliding_window"],
)

QWEN3 = replace(
    QWEN2,
    model_type="qwen3",
    defaults={**QWEN2.defaults, "head_dim": 128},
    names=_HEAD_NORMS,
    gguf=GgufDialect("qwen3", _GGUF_HEAD_NORMS),
)


def _gemma3_from_gguf(keys: GgufKeys) -> ConfigJson:
    # No key holds the scale of the scores. It is the usual one but for 27B, which has 62 layers.
    width = keys["embedding_length"] // keys["attention.head_count"]
    head_dim = keys.get("attention.key_length", width)
    window = keys.get("attention.sliding_window") or None
    return {
        "query_pre_attn_scalar": width if keys["block_count"] == 62 else head_dim,
        "sliding_window": window,
        "sliding_window_pattern": keys.get("attention.sliding_window_pattern", 6) if window else 1,
        "rope_local_base_freq": keys.get("rope.freq_base_swa", 10_000.0),
    }


GEMMA3 = Family(
    model_type="gemma3_text",
    wrapper="gemma3",
    defaults={
        "vocab_size": 262_208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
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
    respell=lambda config: {"hidden_act": config["hidden_activation"]},
    names=replace(
        _HEAD_NORMS,
        attention_out_norm="post_attention_layernorm",
        mlp_norm="pre_feedforward_layernorm",
        down_norm="post_feedforward_layernorm",
        norm_offset=1.0,  # which the converter adds for GGUF
    ),
    gguf=GgufDialect(
        "gemma3",
        replace(
            _GGUF_HEAD_NORMS, attention_out_norm="post_attention_norm", down_norm="post_ffw_norm"
        ),
        _gemma3_from_gguf,
    ),
    multipliers=lambda config: Multipliers(
        attention=config["query_pre_attn_scalar"] ** -0.5, embedding=config["hidden_size"] ** 0.5
    ),
    layer_type=lambda config, index: (
        FULL if _ends_a_run(index, config["sliding_window_pattern"]) else SLIDING
    ),
    windowed=lambda _: True,
    sliding_theta="rope_local_base_freq",
)


def _granite_from_gguf(keys: GgufKeys) -> ConfigJson:
    head_dim = keys["embedding_length"] // keys["attention.head_count"]
    return {
        "attention_multiplier": keys.get("attention.scale") or head_dim**-0.5,
        "embedding_multiplier": keys.get("embedding_scale") or 1.0,
        "residual_multiplier": keys.get("residual_scale") or 1.0,
        "logits_scaling": keys["logit_scale"],
    }


GRANITE = Family(
    model_type="granite",
    defaults={
        "max_position_embeddings": 2048,
        "attention_multiplier": 1.0,
        "embedding_multiplier": 1.0,
        "residual_multiplier": 1.0,
        "logits_scaling": 1.0,
    },
    gguf=GgufDialect("granite", _INTERLEAVED, _granite_from_gguf),
    multipliers=lambda config: Multipliers(
        attention=float(config["attention_multiplier"]),
        embedding=float(config["embedding_multiplier"]),
        residual=float(config["residual_multiplier"]),
        logits=1 / config["logits_scaling"],
    ),
)


def _granite4_spelling(config: ConfigJson) -> ConfigJson:
    listed = config.get("layer_types") or []
    return {
        "intermediate_size": config["shared_intermediate_size"],
        "layer_types": [FULL if kind == "attention" else kind for kind in listed],
    }


# Only those that have neither experts nor Mamba layers.
GRANITE4 = replace(
    GRANITE,
    model_type="granitemoehybrid",
    defaults={**GRANITE.defaults, "num_local_experts": 8, "shared_intermediate_size": 1024},
    respell=_granite4_spelling,
    unsupported={"num_local_experts": "Mixtures of experts are not supported."},
    names=replace(
        TRANSFORMERS, gate_up=("shared_mlp.input_linear",), down="shared_mlp.output_linear"
    ),
    gguf=None,
    layer_types=(FULL,),
    layer_type=lambda _, __: "mamba",
    rotates=lambda config, _: config.get("position_embedding_type") == "rope",
)


def _smollm3_rotates(config: ConfigJson, index: int) -> bool:
    if listed := config.get("no_rope_layers"):  # despite its name, 1 for a layer that rotates
        return bool(listed[index])
    return not _ends_a_run(index, config["no_rope_layer_interval"])


SMOLLM3 = Family(
    model_type="smollm3",
    defaults={
        "num_key_value_heads": 4,
        "max_position_embeddings": 32_768,
        "rope_theta": 2_000_000.0,
        "no_rope_layer_interval": 4,
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    },
    gguf=GgufDialect(
        "smollm3", _INTERLEAVED, lambda keys: {"no_rope_layers": keys.get("attention.rope_pattern")}
    ),
    layer_type=lambda config, index: FULL if _smollm3_rotates(config, index) else SLIDING,
    windowed=lambda config: config["use_sliding_window"],
    rotates=_smollm3_rotates,
)


def _phi3_spelling(config: ConfigJson) -> ConfigJson:
    """The first releases called LongRoPE `su` or `yarn`."""
    scaling = config.get("rope_scaling") or {}
    older = scaling.get("rope_type", scaling.get("type")) in ("su", "yarn")
    return {"rope_scaling": {**scaling, "rope_type": "longrope"}} if older else {}


PHI3 = Family(
    model_type="phi3",
    defaults={
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
    respell=_phi3_spelling,
    names=replace(TRANSFORMERS, qkv=("self_attn.qkv_proj",), gate_up=("mlp.gate_up_proj",)),
    gguf=GgufDialect(
        "phi3",
        replace(GGUF, gate_up=("ffn_up",)),
        lambda keys: {"sliding_window": keys.get("attention.sliding_window") or None},
    ),
    layer_type=lambda _, __: SLIDING,
    windowed=lambda _: True,
    rope_types=("default", "longrope"),
    partial_rotation=True,
)

FAMILIES = (LLAMA, MISTRAL, QWEN2, QWEN3, GEMMA3, GRANITE, GRANITE4, SMOLLM3, PHI3)
