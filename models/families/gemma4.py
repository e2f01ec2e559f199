"""Gemma 4. Its full layers have wider heads than the sliding ones. The small sizes give each layer
an input of its own, and their later layers read the keys of earlier ones."""

from dataclasses import replace
from typing import Any

from beamchat.models.families.family import (
    FULL,
    SLIDING,
    ConfigJson,
    Family,
    GgufDialect,
    GgufKeys,
    MlpConfig,
    Multipliers,
    TensorIndex,
    dense,
    routed,
    size,
)
from beamchat.models.families.gemma import GEMMA3, sliding_by_pattern
from beamchat.models.families.names import (
    GGUF_EXPERTS,
    GGUF_HEAD_NORMS,
    ExpertNames,
    PerLayerNames,
)

_PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.25}
_BY_LAYER = {
    "intermediate_size": "feed_forward_length",
    "num_key_value_heads": "attention.head_count_kv",
}


def _spelling(config: ConfigJson) -> ConfigJson:
    listed, kinds = config.get("per_layer_config"), config.get("layer_types")
    return {
        "layer_types": kinds and [*kinds[:-1], FULL],  # as transformers insists
        "hidden_act": config["hidden_activation"],
        "rope_parameters": config.get("rope_parameters") or {FULL: _PROPORTIONAL},
        "per_layer_config": listed and {int(index): own for index, own in listed.items()},
        "num_experts_per_tok": config.get("top_k_experts") or config.get("num_experts_per_tok"),
        "logit_cap": config.get("final_logit_softcapping"),
        "final_logit_softcapping": None,
        # With "vision", only the tokens of an image see each other.
        "use_bidirectional_attention": config.get("use_bidirectional_attention") == "all",
    }


def _layer_type(config: ConfigJson, index: int) -> str:
    if listed := config.get("layer_types"):
        return str(listed[index])
    return FULL if index == config["num_hidden_layers"] - 1 else sliding_by_pattern(config, index)


def _of_layer(config: ConfigJson, index: int) -> ConfigJson:
    kind = _layer_type(config, index)
    own: dict[str, Any] = {"keys_as_values": kind == FULL and config["attention_k_eq_v"]}
    if config["per_layer_config"] is not None:
        own |= config["per_layer_config"].get(index, {})
    elif kind == FULL:  # as it was first released
        own["head_dim"] = config["global_head_dim"]
        if own["keys_as_values"] and config.get("num_global_key_value_heads"):
            own["num_key_value_heads"] = config["num_global_key_value_heads"]
    if index >= (storing := config["num_hidden_layers"] - config["num_kv_shared_layers"]):
        alike = (i for i in reversed(range(storing)) if _layer_type(config, i) == kind)
        if (source := next(alike, None)) is None:
            raise ValueError(f"layer {index} has no earlier one to share keys with")
        own["keys_from"] = source
        if config.get("use_double_wide_mlp"):
            own["intermediate_size"] = 2 * size(config, "intermediate_size")
    return own


def _mlp(config: ConfigJson, _: int) -> MlpConfig:
    return dense(config)._replace(experts=routed(config) if config["enable_moe_block"] else None)


def _amend(keys: GgufKeys, tensors: TensorIndex) -> GgufKeys:
    """Sets aside what no other family may have."""
    slides = keys["attention.sliding_window_pattern"]
    layers = [{"head_dim": keys[f"attention.key_length{'_swa' if s else ''}"]} for s in slides]
    amended = {**keys, "final_logit_softcapping": None}
    for ours, theirs in _BY_LAYER.items():
        if isinstance(keys[theirs], list):
            amended[theirs] = keys[theirs][0]
            for layer, value in zip(layers, keys[theirs], strict=True):
                layer[ours] = value
    values = (f"blk.{slides.index(False)}.attn_{name}.weight" for name in ("v", "qkv"))
    return amended | {
        "layers": layers,
        "logit_cap": keys.get("final_logit_softcapping"),
        "k_eq_v": not any(name in tensors for name in values),
    }


def _from_gguf(keys: GgufKeys) -> ConfigJson:
    return {
        "layer_types": [SLIDING if s else FULL for s in keys["attention.sliding_window_pattern"]],
        "per_layer_config": dict(enumerate(keys["layers"])),
        "attention_k_eq_v": keys["k_eq_v"],
        "final_logit_softcapping": keys["logit_cap"],
        "sliding_window": keys["attention.sliding_window"],
        "num_kv_shared_layers": keys.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": keys.get("embedding_length_per_layer_input", 0),
        "enable_moe_block": bool(keys.get("expert_count")),
        "rope_parameters": {SLIDING: {"rope_theta": keys.get("rope.freq_base_swa", 10_000.0)}},
    }


GEMMA4 = Family(
    model_type="gemma4_text",
    wrapper="gemma4",
    defaults={
        **GEMMA3.defaults,
        "vocab_size": 262_144,
        "num_hidden_layers": 30,
        "sliding_window": 512,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "num_kv_shared_layers": 0,
        "attention_k_eq_v": False,
        "enable_moe_block": False,
    },
    respell=_spelling,
    names=replace(
        GEMMA3.names,
        norm_offset=0.0,
        value_norm=True,
        layer_scale="layer_scalar",
        experts=ExpertNames(
            "router.proj",
            ("experts.gate_up_proj",),
            "experts.down_proj",
            norm="pre_feedforward_layernorm_2",
            out_norm="post_feedforward_layernorm_2",
            shared_norm="post_feedforward_layernorm_1",
            router_norm="router.scale",
            scales="router.per_expert_scale",
        ),
        per_layer=PerLayerNames(
            table="embed_tokens_per_layer",
            projection="per_layer_model_projection",
            norm="per_layer_projection_norm",
            gate="per_layer_input_gate",
            out="per_layer_projection",
            out_norm="post_per_layer_input_norm",
        ),
    ),
    gguf=GgufDialect(
        "gemma4",
        replace(
            GGUF_HEAD_NORMS,
            attention_out_norm="post_attention_norm",
            down_norm="post_ffw_norm",
            value_norm=True,
            layer_scale="layer_output_scale.weight",
            experts=GGUF_EXPERTS._replace(
                norm="pre_ffw_norm_2",
                out_norm="post_ffw_norm_2",
                shared_norm="post_ffw_norm_1",
                router_norm="ffn_gate_inp.scale",
                scales="ffn_down_exps.scale",
            ),
            per_layer=PerLayerNames(
                table="per_layer_token_embd",
                projection="per_layer_model_proj",
                norm="per_layer_proj_norm",
                gate="inp_gate",
                out="proj",
                out_norm="post_norm",
            ),
            aliases={r"ffn_gate_inp\.per_expert_scale": "ffn_down_exps.scale"},  # Ollama's
        ),
        _from_gguf,
        _amend,
    ),
    multipliers=lambda config: Multipliers(
        attention=1.0,
        embedding=config["hidden_size"] ** 0.5,
        logit_cap=float(config["logit_cap"] or 0) or None,
    ),
    of_layer=_of_layer,
    mlp=_mlp,
    per_layer_inputs=lambda config: int(config["hidden_size_per_layer_input"] or 0),
    layer_type=_layer_type,
    windowed=lambda _: True,
    rope_types=("default", "linear", "proportional"),
    sliding_theta="rope_local_base_freq",
)

# The same text model, beside no encoders of images or sound.
GEMMA4_UNIFIED = replace(
    GEMMA4,
    model_type="gemma4_unified_text",
    wrapper="gemma4_unified",
    defaults={**GEMMA4.defaults, "max_position_embeddings": 262_144, "sliding_window": 1024},
    gguf=None,
    mlp=lambda config, _: dense(config),
    per_layer_inputs=lambda _: 0,
)
