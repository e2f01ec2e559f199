"""Granite: Llama with four multipliers."""

from dataclasses import replace

from beamchat.models.families.family import (
    FULL,
    ConfigJson,
    Family,
    GgufDialect,
    GgufKeys,
    MlpConfig,
    Multipliers,
    routed,
)
from beamchat.models.families.names import GGUF_EXPERTS, GGUF_INTERLEAVED, TRANSFORMERS, ExpertNames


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
    gguf=GgufDialect("granite", GGUF_INTERLEAVED, _granite_from_gguf),
    multipliers=lambda config: Multipliers(
        attention=float(config["attention_multiplier"]),
        embedding=float(config["embedding_multiplier"]),
        residual=float(config["residual_multiplier"]),
        logits=1 / config["logits_scaling"],
    ),
)

GRANITE_MOE = replace(
    GRANITE,
    model_type="granitemoe",
    defaults={**GRANITE.defaults, "num_experts": 8, "num_experts_per_tok": 2},
    names=replace(
        TRANSFORMERS,
        experts=ExpertNames(
            "block_sparse_moe.router.layer",
            ("block_sparse_moe.input_linear",),
            "block_sparse_moe.output_linear",
        ),
        aliases={  # as transformers holds them, and saves them if told to
            r"router\.weight": "router.layer.weight",
            r"experts\.gate_up_proj": "input_linear.weight",
            r"experts\.down_proj": "output_linear.weight",
        },
    ),
    gguf=GgufDialect(
        "granitemoe", replace(GGUF_INTERLEAVED, experts=GGUF_EXPERTS), _granite_from_gguf
    ),
    mlp=lambda config, _: MlpConfig(None, routed(config, "intermediate_size")),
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
    unsupported={"num_local_experts": "Mixtures of experts are not supported in Granite 4."},
    names=replace(
        TRANSFORMERS, gate_up=("shared_mlp.input_linear",), down="shared_mlp.output_linear"
    ),
    gguf=None,
    layer_types=(FULL,),
    layer_type=lambda _, __: "mamba",
    rotates=lambda config, _: config.get("position_embedding_type") == "rope",
)
