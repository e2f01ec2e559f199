"""Gemma 3."""

from dataclasses import replace

from beamchat.models.families.family import (
    FULL,
    SLIDING,
    ConfigJson,
    Family,
    GgufDialect,
    GgufKeys,
    Multipliers,
    TensorIndex,
    every,
)
from beamchat.models.families.names import (
    GGUF_HEAD_NORMS,
    HEAD_NORMS,
)


def _amend_for_ollama(keys: GgufKeys, _: TensorIndex) -> GgufKeys:
    """Ollama's converter leaves out some keys, renames others, and kept Gemma 2's soft cap."""
    if "rope.freq_base" in keys:
        return keys
    scaled = keys["block_count"] in (34, 48, 62)  # 4B, 12B and 27B
    return {
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": keys.get("rope.global.freq_base", 1_000_000.0),
        "rope.freq_base_swa": keys.get("rope.local.freq_base", 10_000.0),
        "rope.scaling.factor": 8.0 if scaled else 1.0,
        **keys,
        "final_logit_softcapping": None,
    }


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


def sliding_by_pattern(config: ConfigJson, index: int) -> str:
    """The pattern is the period of the full layers, or says of each layer whether it slides."""
    pattern = config["sliding_window_pattern"]
    if isinstance(pattern, list) and len(pattern) != config["num_hidden_layers"]:
        raise ValueError(f"sliding_window_pattern is {pattern}")
    slides = pattern[index] if isinstance(pattern, list) else not every(index, pattern)
    return SLIDING if slides else FULL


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
        HEAD_NORMS,
        attention_out_norm="post_attention_layernorm",
        mlp_norm="pre_feedforward_layernorm",
        down_norm="post_feedforward_layernorm",
        norm_offset=1.0,  # which the converter adds for GGUF
    ),
    gguf=GgufDialect(
        "gemma3",
        replace(
            GGUF_HEAD_NORMS, attention_out_norm="post_attention_norm", down_norm="post_ffw_norm"
        ),
        _gemma3_from_gguf,
        _amend_for_ollama,
    ),
    multipliers=lambda config: Multipliers(
        attention=config["query_pre_attn_scalar"] ** -0.5, embedding=config["hidden_size"] ** 0.5
    ),
    layer_type=sliding_by_pattern,
    windowed=lambda _: True,
    sliding_theta="rope_local_base_freq",
)
