"""gpt-oss: experts with biases and a clamped activation, and attention with sinks."""

from dataclasses import replace

from beamchat.models.families.family import (
    ConfigJson,
    Family,
    GgufDialect,
    GgufKeys,
    MlpConfig,
    TensorIndex,
    routed,
)
from beamchat.models.families.gemma import sliding_by_pattern
from beamchat.models.families.names import EXPERTS, GGUF, GGUF_EXPERTS, TRANSFORMERS

_YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}


def _spelling(config: ConfigJson) -> ConfigJson:
    spelled: dict[str, object] = {}
    if (config.get("quantization_config") or {}).get("quant_method") == "mxfp4":
        spelled["quantization_config"] = None  # the experts' tensors show it
    if not (config.get("rope_parameters") or config.get("rope_scaling")):
        spelled["rope_parameters"] = _YARN | {"truncate": False}
    return spelled


def _mlp(config: ConfigJson, _: int) -> MlpConfig:
    clamp = float(config["swiglu_alpha"]), float(config["swiglu_limit"])
    return MlpConfig(None, routed(config, "intermediate_size")._replace(clamp=clamp))


def _amend_for_ollama(keys: GgufKeys, tensors: TensorIndex) -> GgufKeys:
    """Its first files name neither the experts' width nor the kind of scaling."""
    return {
        "feed_forward_length": tensors.shape("blk.0.ffn_down_exps.weight")[-1],
        "rope.scaling.type": "yarn",
        "rope.scaling.yarn_truncate": False,  # as it was trained, though few files say so
        **keys,
    }


GPT_OSS = Family(
    model_type="gpt_oss",
    defaults={
        "num_key_value_heads": 8,
        "head_dim": 64,
        "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150_000.0,
        "sliding_window": 128,
        "sliding_window_pattern": 2,
        "num_experts": 128,
        "num_experts_per_tok": 4,
        "swiglu_alpha": 1.702,
        "swiglu_limit": 7.0,
    },
    respell=_spelling,
    names=replace(
        TRANSFORMERS,
        sinks="self_attn.sinks",
        experts=EXPERTS._replace(router="mlp.router", alternating=True, transposed=True),
    ),
    gguf=GgufDialect(
        "gpt-oss",
        replace(
            GGUF,
            sinks="attn_sinks.weight",
            mlp_norm="post_attention_norm",
            experts=GGUF_EXPERTS._replace(alternating=True),
            aliases={  # Ollama's
                r"attn_out\.": "attn_output.",
                "attn_sinks$": "attn_sinks.weight",
                "ffn_norm": "post_attention_norm",
            },
        ),
        lambda keys: {
            "sliding_window": keys["attention.sliding_window"],
            "sliding_window_pattern": keys.get("attention.sliding_window_pattern", 2),
        },
        _amend_for_ollama,
        in_ollama="gptoss",
    ),
    mlp=_mlp,
    layer_type=sliding_by_pattern,
    windowed=lambda _: True,
)
