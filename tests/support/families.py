"""A tiny model of each family, and the GGUF file that llama.cpp's converter would make of it."""

import re

import gguf
import numpy as np
import sentencepiece

from support.weights import random_blocks

GRANITE = {"attention_multiplier": 0.2, "embedding_multiplier": 3.0}
GRANITE |= {"residual_multiplier": 0.6, "logits_scaling": 1.5}
GRANITE4 = GRANITE | {"num_local_experts": 0, "num_experts_per_tok": 0, "mamba_n_heads": 4}
GRANITE4 |= {"layer_types": ["attention"] * 2, "shared_intermediate_size": 80}
SCALED = {"original_max_position_embeddings": 32, "rope_theta": 500.0, "factor": 4.0}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "rope_theta": 300.0, "partial_rotary_factor": 0.5}
LONGROPE |= {"short_factor": [1.0, 1.5, 2.5], "long_factor": [2.0, 9.0, 30.0]}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 6}
GEMMA |= {"num_hidden_layers": 6, "rope_parameters": GEMMA_ROPES}
LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
LFM2 |= {"block_multiple_of": 16}
QWEN3_5 = {"num_hidden_layers": 4, "head_dim": 16}
QWEN3_5 |= {"linear_num_key_heads": 2, "linear_key_head_dim": 8}
QWEN3_5 |= {"linear_num_value_heads": 6, "linear_value_head_dim": 10}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
GRANITE_MOE = GRANITE | {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 24}
QWEN3_5_MOE = QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 40}
SHARPENING = SCALED | {"rope_type": "yarn", "original_max_position_embeddings": 8}
SHARPENING |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
MINISTRAL = {"head_dim": 16, "rope_parameters": SHARPENING, "max_position_embeddings": 512}
GEMMA4_ROPES = GEMMA_ROPES | {
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}
    | {"rope_theta": 900.0}
}
GEMMA4 = {"head_dim": 8, "global_head_dim": 16, "sliding_window": 6, "intermediate_size": 32}
GEMMA4 |= {"rope_parameters": GEMMA4_ROPES, "final_logit_softcapping": 3.0}
GEMMA4 |= {
    "layer_types": ["sliding_attention", "full_attention"],
    "vocab_size_per_layer_input": 400,
}
GEMMA4_SMALL = GEMMA4 | {"num_hidden_layers": 5, "num_kv_shared_layers": 2}
GEMMA4_SMALL |= {"layer_types": ["sliding_attention", *GEMMA4["layer_types"] * 2]}
GEMMA4_SMALL |= {"hidden_size_per_layer_input": 8, "use_double_wide_mlp": True}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_MOE = GEMMA4_LARGE | {"enable_moe_block": True, "hidden_size_per_layer_input": 0}
GEMMA4_MOE |= {"num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 24}
GPT_OSS = {"hidden_size": 64, "intermediate_size": 32, "head_dim": 16, "sliding_window": 6}
GPT_OSS |= {"num_local_experts": 4, "num_experts_per_tok": 2}
GPT_OSS |= {"rope_parameters": SCALED | {"rope_type": "yarn", "truncate": False}}

# Each with GGUF's name for it, and what `random_model` takes.
FAMILIES = {
    "llama": ("llama", "llama", {"rope_parameters": LLAMA3, "attention_bias": True}),
    "mistral": ("llama", "mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", "qwen2", {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    "qwen3": ("qwen3", "qwen3", {"head_dim": 20, "tie_word_embeddings": True}),
    "gemma3": ("gemma3", "gemma3_text", GEMMA),
    "granite": ("granite", "granite", GRANITE),
    "granite4": ("granite", "granitemoehybrid", GRANITE4 | {"position_embedding_type": "rope"}),
    "smollm3": ("smollm3", "smollm3", {"num_hidden_layers": 4}),
    "phi3": ("phi3", "phi3", {"sliding_window": 7}),
    "phi3-longrope": (
        "phi3",
        "phi3",
        {"rope_parameters": LONGROPE, "original_max_position_embeddings": 64},
    ),
    "lfm2": ("lfm2", "lfm2", LFM2),
    "qwen3_5": ("qwen35", "qwen3_5_text", QWEN3_5),
}
IMITATED = tuple(FAMILIES)  # by `save_gguf`. For the others there are only llama.cpp's own files
FAMILIES |= {
    "ministral3": ("mistral3", "ministral3", MINISTRAL),
    "granitemoe": ("granitemoe", "granitemoe", GRANITE_MOE),
    "qwen3_moe": ("qwen3moe", "qwen3_moe", EXPERTS | {"head_dim": 20, "norm_topk_prob": True}),
    "qwen3_5_moe": ("qwen35moe", "qwen3_5_moe_text", QWEN3_5_MOE),
    "gemma4": ("gemma4", "gemma4_text", GEMMA4_SMALL),
    "gemma4-moe": ("gemma4", "gemma4_text", GEMMA4_MOE),
    "gemma4-unified": ("gemma4", "gemma4_unified_text", GEMMA4_LARGE),
    "gpt_oss": ("gpt-oss", "gpt_oss", GPT_OSS),
}


def save_gguf(path, architecture, model, tokenizer_file, changes=(), blocks=None):
    """In float32, unless `blocks` names a format, in which the matrices are then drawn anew.

    `changes` replace keys, or with None remove them.
    """
    keys = _keys(architecture, model) | dict(changes)
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        if type(value) is int:
            writer.add_uint32(f"{architecture}.{key}", value)
        elif value is not None:
            writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    _add_vocabulary(writer, tokenizer_file)
    rng = np.random.default_rng(0)
    if blocks:
        writer.add_file_type(gguf.LlamaFileType.GUESSED)
    for name, values in _tensors(architecture, model):
        if blocks and np.ndim(values) == 2:
            weight = random_blocks(rng, blocks, *values.shape, size=0.05)
            writer.add_tensor(name, weight.values, raw_dtype=gguf.GGMLQuantizationType[blocks])
        else:
            writer.add_tensor(name, np.ascontiguousarray(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _keys(architecture, model):
    config = model.config.to_dict()
    rope = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    scaled = rope["rope_type"] in ("linear", "yarn")
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    keys = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config.get("head_dim"),
        "attention.layer_norm_rms_epsilon": config.get("rms_norm_eps") or config["norm_eps"],
        "attention.sliding_window": config.get("sliding_window"),
        "attention.scale": config.get("attention_multiplier"),
        "embedding_scale": config.get("embedding_multiplier"),
        "residual_scale": config.get("residual_multiplier"),
        "logit_scale": config.get("logits_scaling"),
        "rope.dimension_count": int(head_dim * rope.get("partial_rotary_factor", 1)),
        "rope.freq_base": rope["rope_theta"],
        "rope.freq_base_swa": config["rope_parameters"]
        .get("sliding_attention", {})
        .get("rope_theta"),
        "rope.scaling.type": rope["rope_type"] if scaled else None,
        "rope.scaling.factor": rope["factor"] if scaled else None,
        "rope.scaling.original_context_length": rope.get("original_max_position_embeddings"),
    }
    if architecture == "lfm2":
        heads = config["num_key_value_heads"]
        keys["attention.head_count_kv"] = [heads * (k != "conv") for k in config["layer_types"]]
        keys["feed_forward_length"] = model.model.layers[0].feed_forward.w1.out_features
        keys["shortconv.l_cache"] = config["conv_L_cache"]
    if architecture == "qwen35":
        keys["ssm.conv_kernel"] = config["linear_conv_kernel_dim"]
        keys["ssm.state_size"] = config["linear_key_head_dim"]
        keys["ssm.group_count"] = config["linear_num_key_heads"]
        keys["ssm.time_step_rank"] = config["linear_num_value_heads"]
        keys["ssm.inner_size"] = config["linear_num_value_heads"] * config["linear_value_head_dim"]
    return keys


def _tensors(architecture, model):
    config, rope = model.config, model.config.rope_parameters
    known = next(arch for arch, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(known, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        for part, values in _converted(architecture, config, name, parameter.detach().numpy()):
            yield names.get_name(part, try_suffixes=(".weight", ".bias")), values
    if rope.get("rope_type") == "llama3":
        scaled = model.model.rotary_emb.inv_freq.numpy()
        yield (
            "rope_freqs.weight",
            rope["rope_theta"] ** -np.linspace(0, 1, len(scaled), False) / scaled,
        )
    if rope.get("rope_type") == "longrope":
        yield "rope_factors_long.weight", rope["long_factor"]
        yield "rope_factors_short.weight", rope["short_factor"]


def _converted(architecture, config, name, values):
    if architecture in ("llama", "granite", "smollm3") and re.search(r"\.[qk]_proj", name):
        heads = config.num_attention_heads if "q_proj" in name else config.num_key_value_heads
        values = (
            values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        )
    if architecture in ("gemma3", "qwen35") and re.search(r"(?<!linear_attn\.)norm\.weight", name):
        values = values + 1
    if values.ndim == 3:
        values = values[:, 0]
    if "linear_attn" in name and "norm" not in name:
        values = _value_heads_tiled(config, name, -np.exp(values) if "A_log" in name else values)
    if "shared_mlp.input" in name:
        for part, half in zip(("gate", "up"), np.split(values, 2), strict=True):
            yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
    else:
        name = name.replace("shared_mlp.output_linear", "mlp.down_proj")
        yield name.replace("dt_bias", "dt_proj.bias"), values


def _value_heads_tiled(config, name, values):
    axis, keys, heads = (
        int("out_proj" in name),
        config.linear_num_key_heads,
        config.linear_num_value_heads,
    )
    order = np.arange(values.shape[axis])
    of_values = order[-heads * config.linear_value_head_dim :]
    of_values[:] = of_values.reshape(keys, heads // keys, -1).swapaxes(0, 1).flatten()
    return values.take(order, axis)


def _add_vocabulary(writer, tokenizer_file):
    model = sentencepiece.SentencePieceProcessor(str(tokenizer_file))
    ids, kinds = range(model.vocab_size()), gguf.TokenType
    special = {
        kinds.UNKNOWN: model.is_unknown,
        kinds.CONTROL: model.is_control,
        kinds.BYTE: model.is_byte,
    }
    writer.add_tokenizer_model("llama")
    writer.add_token_list([model.id_to_piece(id) for id in ids])
    writer.add_token_scores([model.get_score(id) for id in ids])
    writer.add_token_types(
        [next((k for k, is_a in special.items() if is_a(id)), kinds.NORMAL) for id in ids]
    )
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_eot_token_id(4)
