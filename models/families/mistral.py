"""Mistral, and Ministral 3, whose attention sharpens as a text grows."""

from dataclasses import replace

from beamchat.models.families.family import (
    SLIDING,
    ConfigJson,
    Family,
    GgufDialect,
    GgufKeys,
    Multipliers,
    TensorIndex,
    size,
)
from beamchat.models.families.names import GGUF_INTERLEAVED

_OLLAMA_KEYS = {
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
}

MISTRAL = Family(
    model_type="mistral",
    wrapper="mistral3",
    defaults={"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096},
    layer_type=lambda _, __: SLIDING,
    windowed=lambda _: True,
)


def _amend_for_ollama(keys: GgufKeys, _: TensorIndex) -> GgufKeys:
    return {_OLLAMA_KEYS.get(key, key): value for key, value in keys.items()}


def _mistral3_from_gguf(keys: GgufKeys) -> ConfigJson:
    original = keys.get("rope.scaling.original_context_length", keys["context_length"])
    return {
        "rope_parameters": {
            "mscale": 1.0,  # which no key holds
            "mscale_all_dim": keys.get("rope.scaling.yarn_log_multiplier"),
            "llama_4_scaling_beta": keys.get("attention.temperature_scale"),
            "original_max_position_embeddings": original,
        }
    }


def _ministral3_multipliers(config: ConfigJson) -> Multipliers:
    rope = config["rope_parameters"]
    if not (beta := rope.get("llama_4_scaling_beta")):
        return Multipliers()
    return Multipliers(growth=(float(beta), size(rope, "original_max_position_embeddings")))


MINISTRAL3 = replace(
    MISTRAL,
    model_type="ministral3",
    defaults={
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 262_144,
        "rms_norm_eps": 1e-5,
    },
    gguf=GgufDialect("mistral3", GGUF_INTERLEAVED, _mistral3_from_gguf, _amend_for_ollama),
    multipliers=_ministral3_multipliers,
)
