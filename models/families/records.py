"""The supported architectures. Those with much to say have a file beside this one."""

from dataclasses import replace

from beamchat.models.families.family import (
    FULL,
    SLIDING,
    ConfigJson,
    Family,
    GgufDialect,
    MlpConfig,
    dense,
    every,
    routed,
)
from beamchat.models.families.gemma import GEMMA3, GEMMA4, GEMMA4_UNIFIED
from beamchat.models.families.gpt_oss import GPT_OSS
from beamchat.models.families.granite import GRANITE, GRANITE4, GRANITE_MOE
from beamchat.models.families.hybrids import LFM2, QWEN3_5, QWEN3_5_MOE
from beamchat.models.families.mistral import MINISTRAL3, MISTRAL
from beamchat.models.families.names import (
    EXPERTS,
    GGUF,
    GGUF_EXPERTS,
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


def _qwen3_moe_mlp(config: ConfigJson, index: int) -> MlpConfig:
    listed = config.get("mlp_only_layers") or ()
    if index in listed or not every(index, config["decoder_sparse_step"]):
        return dense(config)
    return MlpConfig(None, routed(config)._replace(renormalize=bool(config["norm_topk_prob"])))


QWEN3_MOE = Family(
    model_type="qwen3_moe",
    defaults={
        **QWEN2.defaults,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "decoder_sparse_step": 1,
        "norm_topk_prob": False,
    },
    names=replace(HEAD_NORMS, experts=EXPERTS),
    gguf=GgufDialect(
        "qwen3moe",
        replace(GGUF_HEAD_NORMS, experts=GGUF_EXPERTS),
        lambda _: {"norm_topk_prob": True},
    ),
    mlp=_qwen3_moe_mlp,
    layer_type=lambda _, __: SLIDING,
    windowed=lambda config: config["use_sliding_window"],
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

FAMILIES = (
    LLAMA, MISTRAL, MINISTRAL3, QWEN2, QWEN3, QWEN3_MOE, QWEN3_5, QWEN3_5_MOE, GEMMA3, GEMMA4,
    GEMMA4_UNIFIED, GPT_OSS, GRANITE, GRANITE_MOE, GRANITE4, SMOLLM3, PHI3, LFM2,
)  # fmt: skip
