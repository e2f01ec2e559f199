"""A GGUF file's metadata, turned back into the config.json that it was converted from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from beamchat.models.errors import ModelError
from beamchat.models.families.family import ConfigJson, Family, GgufDialect, GgufKeys, TensorIndex
from beamchat.models.families.names import TensorNames
from beamchat.models.families.records import FAMILIES
from beamchat.models.logits import Floats

_REQUIRED = {
    "hidden_size": "embedding_length",
    "num_attention_heads": "attention.head_count",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
}
_OPTIONAL = {
    "intermediate_size": "feed_forward_length",
    "rope_theta": "rope.freq_base",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
}
_ROPE = {
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "attention_factor": "rope.scaling.yarn_attn_factor",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
    "truncate": "rope.scaling.yarn_truncate",
}
SOFT_CAPS = {  # these keys are alike in config.json
    "final_logit_softcapping": "Soft-capped logits are not supported.",
    "attn_logit_softcapping": "Soft-capped attention is not supported.",
}
# Given for each layer by some converters. A layer without attention has 0 heads.
_PER_LAYER = (
    "feed_forward_length",
    "expert_feed_forward_length",
    "expert_used_count",
    "attention.head_count",
    "attention.head_count_kv",
)


def family_of(architecture: str) -> tuple[Family, GgufDialect]:
    known = {family.gguf.architecture: (family, family.gguf) for family in FAMILIES if family.gguf}
    known |= {d.in_ollama: (family, d) for family, d in known.values() if d.in_ollama}
    if architecture not in known:
        raise ModelError(
            f"Architecture {architecture!r} is not supported, only {', '.join(known)}."
        )
    return known[architecture]


def translate(
    metadata: Mapping[str, Any], tensors: TensorIndex
) -> tuple[Family, TensorNames, ConfigJson]:
    architecture = metadata["general.architecture"]
    family, dialect = family_of(architecture)
    keys = _checked(dialect.amend(_own_keys(metadata, architecture), tensors), architecture)
    if keys.get("expert_count") and not dialect.names.experts:
        raise ModelError(
            f"This GGUF file sets {architecture}.expert_count. "
            "Mixtures of experts are not supported in this architecture."
        )
    config = {ours: keys[theirs] for ours, theirs in _REQUIRED.items()}
    config |= {ours: keys[theirs] for ours, theirs in _OPTIONAL.items() if theirs in keys}
    heads = config["num_attention_heads"]
    head_dim = keys.get("attention.key_length") or config["hidden_size"] // heads
    draft_layers = keys.get("nextn_predict_layers", 0)
    config |= {
        "model_type": family.model_type,
        "num_hidden_layers": keys["block_count"] - draft_layers,
        "num_nextn_predict_layers": draft_layers,
        # Whatever a file's type, the model was almost surely trained in bfloat16, and may need
        # its range.
        "dtype": "bfloat16" if metadata.get("general.file_type") else "float32",
        "vocab_size": tensors.shape("token_embd.weight")[0],
        "tie_word_embeddings": "output.weight" not in tensors,
        "num_key_value_heads": keys.get("attention.head_count_kv", heads),
        "head_dim": head_dim,
        "partial_rotary_factor": keys.get("rope.dimension_count", head_dim) / head_dim,
        "rope_scaling": _rope_scaling(keys, tensors),
    }
    if "original_max_position_embeddings" in config["rope_scaling"]:
        config["original_max_position_embeddings"] = None  # or a family's default would prevail
    return family, dialect.names, {**config, **dialect.settings(keys)}


def _own_keys(metadata: Mapping[str, Any], architecture: str) -> GgufKeys:
    return {
        key.removeprefix(f"{architecture}."): np.asarray(value).tolist()
        for key, value in metadata.items()
        if key.startswith(f"{architecture}.")
    }


def _checked(stated: GgufKeys, architecture: str) -> GgufKeys:
    keys = dict(stated)
    for key, reason in SOFT_CAPS.items():
        if keys.get(key):
            raise ModelError(f"This GGUF file sets {architecture}.{key}. {reason}")
    if keys.get("attention.causal") is False or keys.get("pooling_type"):
        raise ModelError("This GGUF file holds an encoder, not a model that writes text.")
    for key in _PER_LAYER:
        if isinstance(listed := keys.get(key), list):
            if len(sizes := {*listed} - {0}) != 1:
                raise ModelError(f"Layers that differ in {architecture}.{key} are not supported.")
            keys |= {key: sizes.pop(), f"{key}.by_layer": listed}
    return keys


def _rope_scaling(keys: GgufKeys, tensors: TensorIndex) -> ConfigJson:
    def vector(name: str) -> Floats:
        return tensors.vector(name, tensors.shape(name)[0])

    scaling = {ours: keys[theirs] for ours, theirs in _ROPE.items() if theirs in keys}
    factor = scaling.pop("factor", keys.get("rope.scale_linear"))
    kind = keys.get("rope.scaling.type", "linear")
    if "rope_factors_short.weight" in tensors:
        scaling |= {
            "rope_type": "longrope",
            "short_factor": vector("rope_factors_short.weight"),
            "attention_factor": keys.get("rope.scaling.attn_factor"),
        }
    elif kind != "none" and (factor or kind != "linear"):
        scaling |= {"rope_type": kind, "factor": factor}
    if "rope_freqs.weight" in tensors:  # Llama 3's or Gemma 4's scaling, as the converter found it
        scaling["divisors"] = vector("rope_freqs.weight")
    return scaling
