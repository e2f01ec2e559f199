"""The supported architectures. Those with much to say have a file beside this one."""

from dataclasses import replace

from beamchat.models.families.family import (
    FULL,
    SLIDING,
    ConfigJson,
    Family,
    GgufDialect,
    every,
)
from beamchat.models.families.gemma import GEMMA3
from beamchat.models.families.granite import GRANITE, GRANITE4
from beamchat.models.families.hybrids import LFM2, QWEN3_5
from beamchat.models.families.names import (
    GGUF,
    GGUF_HEAD_NORMS,
    GGUF_INTERLEAVED,
    HEAD_NORMS,
    TRANSFORMERS,
)

LLAMA = Family(
    model_type="llama",
    defaults={"max_position_embeddings": 2048},
    gguf=GgufDialect("llama", GGUF_INTERLEAVED),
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
    names=HEAD_NORMS,
    gguf=GgufDialect("qwen3", GGUF_HEAD_NORMS),
)


def _smollm3_rotates(config: ConfigJson, index: int) -> bool:
    if listed := config.get("no_rope_layers"):  # despite its name, 1 for a layer that rotates
        return bool(listed[index])
    return not every(index, config["no_rope_layer_interval"])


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
        "smollm3",
        GGUF_INTERLEAVED,
        lambda keys: {"no_rope_layers": keys.get("attention.rope_pattern")},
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

FAMILIES = (LLAMA, MISTRAL, QWEN2, QWEN3, GEMMA3, GRANITE, GRANITE4, SMOLLM3, PHI3, LFM2, QWEN3_5)
