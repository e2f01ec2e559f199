"""Gemma 3 and 4. In 4, full layers have wider heads than the sliding ones. Its small sizes give
each layer an input of its own, and their later layers read the keys of earlier ones."""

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
    every,
    routed,
    size,
)
from beamchat.models.families.names import (
    GGUF_EXPERTS,
    GGUF_HEAD_NORMS,
    HEAD_NORMS,
    ExpertNames,
    PerLayerNames,
)

_GGUF_NAMES = replace(
    GGUF_HEAD_NORMS, attention_out_norm="post_attention_norm", down_norm="post_ffw_norm"
)
_PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.25}
_BY_LAYER = {
    "intermediate_size": "feed_forward_length",
    "num_key_value_heads": "attention.head_count_kv",
}


def _amend_gemma3(keys: GgufKeys, _: TensorIndex) -> GgufKeys:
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
    gguf=GgufDialect("gemma3", _GGUF_NAMES, _gemma3_from_gguf, _amend_gemma3),
    multipliers=lambda config: Multipliers(
        attention=config["query_pre_attn_scalar"] ** -0.5, embedding=config["hidden_size"] ** 0.5
    ),
    layer_type=sliding_by_pattern,
    windowed=lambda _: True,
    sliding_theta="rope_local_base_freq",
)


def _gemma4_spelling(config: ConfigJson) -> ConfigJson:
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


def _gemma4_layer_type(config: ConfigJson, index: int) -> str:
    if listed := config.get("layer_types"):
        return str(listed[index])
    return FULL if index == config["num_hidden_layers"] - 1 else sliding_by_pattern(config, index)


def _gemma4_layer(config: ConfigJson, index: int) -> ConfigJson:
    kind = _gemma4_layer_type(config, index)
    own: dict[str, Any] = {"keys_as_values": kind == FULL and config["attention_k_eq_v"]}
    if config["per_layer_config"] is not None:
        own |= config["per_layer_config"].get(index, {})
    elif kind == FULL:  # as it was first released
        own["head_dim"] = config["global_head_dim"]
        if own["keys_as_values"] and config.get("num_global_key_value_heads"):
            own["num_key_value_heads"] = config["num_global_key_value_heads"]
    if index >= (storing := config["num_hidden_layers"] - config["num_kv_shared_layers"]):
        alike = (i for i in reversed(range(storing)) if _gemma4_layer_type(config, i) == kind)
        if (source := next(alike, None)) is None:
            raise ValueError(f"layer {index} has no earlier one to share keys with")
        own["keys_from"] = source
        if config.get("use_double_wide_mlp"):
            own["intermediate_size"] = 2 * size(config, "intermediate_size")
    return own


def _gemma4_mlp(config: ConfigJson, _: int) -> MlpConfig:
    return dense(config)._replace(experts=routed(config) if config["enable_moe_block"] else None)


def _amend_gemma4(keys: GgufKeys, tensors: TensorIndex) -> GgufKeys:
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


def _gemma4_from_gguf(keys: GgufKeys) -> ConfigJson:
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
    respell=_gemma4_spelling,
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
            _GGUF_NAMES,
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
        _gemma4_from_gguf,
        _amend_gemma4,
    ),
    multipliers=lambda config: Multipliers(
        attention=1.0,
        embedding=config["hidden_size"] ** 0.5,
        logit_cap=float(config["logit_cap"] or 0) or None,
    ),
    of_layer=_gemma4_layer,
    mlp=_gemma4_mlp,
    per_layer_inputs=lambda config: int(config["hidden_size_per_layer_input"] or 0),
    layer_type=_gemma4_layer_type,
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
