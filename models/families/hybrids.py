"""Families in which most layers are recurrent, and only some attend."""

from dataclasses import replace

from beamchat.models.families.family import (
    CONV,
    FULL,
    LINEAR,
    SLIDING,
    ConfigJson,
    Family,
    GgufDialect,
    GgufKeys,
    MlpConfig,
    TensorIndex,
    every,
    routed,
    size,
)
from beamchat.models.families.names import (
    EXPERTS,
    GGUF,
    GGUF_EXPERTS,
    GGUF_HEAD_NORMS,
    HEAD_NORMS,
    TRANSFORMERS,
    DeltaNetNames,
    ShortConvNames,
)


def _lfm2_spelling(config: ConfigJson) -> ConfigJson:
    inner = config.get("block_ff_dim", config["intermediate_size"])
    if config["block_auto_adjust_ff_dim"]:
        inner = int(2 * inner / 3)
        if config["block_ffn_dim_multiplier"] is not None:
            inner = int(config["block_ffn_dim_multiplier"] * inner)
            inner += -inner % config["block_multiple_of"]
    return {
        "intermediate_size": inner,
        "rms_norm_eps": config["norm_eps"],
        "tie_word_embeddings": config.get("tie_embedding", config["tie_word_embeddings"]),
    }


def _lfm2_layer_type(config: ConfigJson, index: int) -> str:
    attending = config.get("full_attn_idxs")
    return FULL if attending is None or index in attending else CONV


def _lfm2_from_gguf(keys: GgufKeys) -> ConfigJson:
    attention = SLIDING if keys.get("attention.sliding_window") else FULL
    heads_by_layer = keys.get("attention.head_count_kv.by_layer", [])
    return {
        "layer_types": [attention if heads else CONV for heads in heads_by_layer],
        "conv_L_cache": keys["shortconv.l_cache"],
        "norm_eps": keys["attention.layer_norm_rms_epsilon"],
        "block_auto_adjust_ff_dim": False,
    }


def _amend_lfm2_for_ollama(keys: GgufKeys, tensors: TensorIndex) -> GgufKeys:
    """Ollama's converter states the MLP's width as it was before `block_auto_adjust_ff_dim`."""
    return {**keys, "feed_forward_length": tensors.shape("blk.0.ffn_gate.weight")[0]}


LFM2 = Family(
    model_type="lfm2",
    defaults={
        "intermediate_size": 12_288,
        "num_key_value_heads": 8,
        "max_position_embeddings": 128_000,
        "rope_theta": 1_000_000.0,
        "norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "conv_L_cache": 3,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
    },
    respell=_lfm2_spelling,
    names=replace(
        TRANSFORMERS,
        final_norm="embedding_norm",
        mixer_norm="operator_norm",
        head_norms=("self_attn.q_layernorm", "self_attn.k_layernorm"),
        attention_out="self_attn.out_proj",
        mlp_norm="ffn_norm",
        gate_up=("feed_forward.w1", "feed_forward.w3"),
        down="feed_forward.w2",
        recurrence=ShortConvNames("conv.in_proj", "conv.conv", "conv.out_proj"),
    ),
    gguf=GgufDialect(
        "lfm2",
        replace(
            GGUF_HEAD_NORMS,
            final_norm="token_embd_norm",
            recurrence=ShortConvNames("shortconv.in_proj", "shortconv.conv", "shortconv.out_proj"),
            aliases={"^output_norm": "token_embd_norm"},  # Ollama's
        ),
        _lfm2_from_gguf,
        _amend_lfm2_for_ollama,
    ),
    layer_types=(FULL, CONV),
    layer_type=_lfm2_layer_type,
)


def _qwen3_5_from_gguf(keys: GgufKeys) -> ConfigJson:
    layers = keys["block_count"] - keys.get("nextn_predict_layers", 0)
    recurrent = keys.get("attention.recurrent_layers", [])[:layers]
    return {
        "layer_types": [LINEAR if is_recurrent else FULL for is_recurrent in recurrent],
        "full_attention_interval": keys.get("full_attention_interval", 4),
        "linear_conv_kernel_dim": keys["ssm.conv_kernel"],
        "linear_num_key_heads": keys["ssm.group_count"],
        "linear_num_value_heads": keys["ssm.time_step_rank"],
        "linear_key_head_dim": keys["ssm.state_size"],
        "linear_value_head_dim": keys["ssm.inner_size"] // keys["ssm.time_step_rank"],
        # The converter reorders them. Blocks of quantised columns can't be put back.
        "tiled_value_heads": True,
    }


_QWEN3_5_GGUF = replace(
    GGUF_HEAD_NORMS,
    attention_gate=True,
    mlp_norm="post_attention_norm",
    recurrence=DeltaNetNames(
        qkv_and_gate=("attn_qkv", "attn_gate"),
        beta_and_step=("ssm_beta", "ssm_alpha"),
        conv="ssm_conv1d",
        norm="ssm_norm",
        out="ssm_out",
        step_bias=("ssm_dt.bias", "ssm_dt"),  # llama.cpp's, Ollama's
        rate="ssm_a",
        rate_is_log=False,
    ),
    fusions={
        **GGUF.fusions,
        ("attn_qkv", "attn_gate"): "attn_qkv_gate",
        ("ssm_beta", "ssm_alpha"): "ssm_beta_alpha",
    },
)

QWEN3_5 = Family(
    model_type="qwen3_5_text",
    wrapper="qwen3_5",
    defaults={
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32_768,
        "partial_rotary_factor": 0.25,
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    },
    names=replace(
        HEAD_NORMS,
        attention_gate=True,
        norm_offset=1.0,  # which the converter adds for GGUF
        recurrence=DeltaNetNames(
            qkv_and_gate=("linear_attn.in_proj_qkv", "linear_attn.in_proj_z"),
            beta_and_step=("linear_attn.in_proj_b", "linear_attn.in_proj_a"),
            conv="linear_attn.conv1d",
            norm="linear_attn.norm",
            out="linear_attn.out_proj",
            step_bias=("linear_attn.dt_bias",),
            rate="linear_attn.A_log",
            rate_is_log=True,
        ),
    ),
    gguf=GgufDialect("qwen35", _QWEN3_5_GGUF, _qwen3_5_from_gguf),
    layer_types=(FULL, LINEAR),
    layer_type=lambda config, index: (
        FULL if every(index, config["full_attention_interval"]) else LINEAR
    ),
    partial_rotation=True,
)

QWEN3_5_MOE = replace(
    QWEN3_5,
    model_type="qwen3_5_moe_text",
    wrapper="qwen3_5_moe",
    defaults={
        **QWEN3_5.defaults,
        "num_key_value_heads": 2,
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
    names=replace(
        QWEN3_5.names,
        gate_up=("mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"),
        down="mlp.shared_expert.down_proj",
        experts=EXPERTS._replace(shared_gate="mlp.shared_expert_gate"),
    ),
    gguf=GgufDialect(
        "qwen35moe",
        replace(
            _QWEN3_5_GGUF,
            gate_up=("ffn_gate_shexp", "ffn_up_shexp"),
            down="ffn_down_shexp",
            experts=GGUF_EXPERTS._replace(shared_gate="ffn_gate_inp_shexp"),
        ),
        _qwen3_5_from_gguf,
    ),
    mlp=lambda config, _: MlpConfig(
        size(config, "shared_expert_intermediate_size"), routed(config)
    ),
)
