import copy
import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

from beamchat import BeamchatError, Chatbot, ModelError
from beamchat.models.config import ModelConfig
from support.checkpoints import SIZES, random_model, save_tokenizer, save_with_mxfp4_experts
from support.families import (
    EXPERTS,
    FAMILIES,
    GEMMA,
    GEMMA4_LARGE,
    GEMMA4_SMALL,
    GPT_OSS,
    GRANITE4,
    GRANITE_MOE,
    IMITATED,
    LFM2,
    LONGROPE,
    MINISTRAL,
    QWEN3_5,
    QWEN3_5_MOE,
    save_gguf,
)
from support.models import (
    KERNELS,
    assert_same_beams,
    assert_same_logits,
    edit_config,
    load_oracle,
    load_transformer,
    random_ids,
)

WINDOW = {"sliding_window": 5}


@pytest.fixture(scope="module", params=FAMILIES)
def saved(request, tmp_path_factory, tiny_model):
    architecture, model_type, settings = FAMILIES[request.param]
    folder, oracle = tmp_path_factory.mktemp(request.param), random_model(model_type, **settings)
    oracle.save_pretrained(folder)
    for name in ("tokenizer.model", "tokenizer_config.json"):
        shutil.copy(tiny_model / name, folder)
    if request.param not in IMITATED:
        return (folder,), oracle
    file = tmp_path_factory.mktemp("gguf") / "model.gguf"
    save_gguf(file, architecture, oracle, folder / "tokenizer.model")
    return (folder, file), oracle


def test_logits_are_transformers_from_either_file_on_either_backend(saved):
    paths, oracle = saved
    for path in paths:
        for kernels in (KERNELS[0], "torch"):
            assert_same_logits(load_transformer(path, kernels), oracle, tolerance=2e-4)


def test_beam_answers_are_transformers_from_either_file_on_either_backend(saved):
    paths, oracle = saved
    bots = [Chatbot.load(p, backend=b, device="cpu") for p in paths for b in ("native", "torch")]
    assert_same_beams(bots, oracle, paths[0])


def test_parameters_are_counted_as_the_matrices_have_them(saved):
    (folder, *_), oracle = saved
    others = re.compile("bias|conv1d|conv.conv|embed_tokens_per_layer")
    named = oracle.named_parameters()
    matrices = sum(p.numel() for name, p in named if p.dim() > 1 and not others.search(name))
    assert ModelConfig.read(folder).parameters == matrices


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("granitemoehybrid", GRANITE4 | {"shared_intermediate_size": 72}),  # and no RoPE
        ("smollm3", {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 5}),
        ("lfm2", LFM2 | {"conv_bias": True, "conv_L_cache": 4, "block_ffn_dim_multiplier": 1.5}),
        ("qwen3_5_text", QWEN3_5 | {"layer_types": ["full_attention", "linear_attention"] * 2}),
        ("qwen3_moe", EXPERTS | {"mlp_only_layers": [0], "use_sliding_window": True} | WINDOW),
        ("gpt_oss", GPT_OSS | {"swiglu_limit": 0.5, "swiglu_alpha": 3.0}),
    ],
)
def test_rarer_settings(tmp_path, model_type, settings):
    oracle = random_model(model_type, **settings)
    oracle.save_pretrained(tmp_path)
    assert_same_logits(load_transformer(tmp_path), oracle, tolerance=2e-4)


@pytest.mark.parametrize(
    ("model_type", "settings", "newer_keys", "older_keys"),
    [
        (
            "phi3",
            {},
            ["rope_parameters"],
            {"original_max_position_embeddings": 64}
            | {"rope_scaling": {"type": "su", "short_factor": [2.0] * 6, "long_factor": [9.0] * 6}},
        ),
        (
            "lfm2",
            LFM2,
            ["layer_types", "intermediate_size", "rope_parameters"],
            {"full_attn_idxs": [1], "block_ff_dim": 80, "rope_theta": 50.0},
        ),
        (
            "gemma4_text",
            GEMMA4_SMALL | GEMMA4_LARGE | {"layer_types": GEMMA4_SMALL["layer_types"]},
            ["per_layer_config"],
            {"global_head_dim": 16, "num_global_key_value_heads": 1},
        ),
    ],
)
def test_configs_as_first_released(tmp_path, model_type, settings, newer_keys, older_keys):
    random_model(model_type, **settings).save_pretrained(tmp_path)
    edit_config(tmp_path, remove=newer_keys, **older_keys)
    assert_same_logits(load_transformer(tmp_path), load_oracle(tmp_path))


SIGLIP = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
SIGLIP |= {"num_attention_heads": 1, "image_size": 28, "patch_size": 14}
WITH_IMAGES = {"use_bidirectional_attention": "vision", "pad_token_id": 0}
QWEN_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1}


@pytest.mark.parametrize("older_names", [False, True])
@pytest.mark.parametrize(
    ("wrapper", "model_type", "text", "vision"),
    [
        ("gemma3", "gemma3_text", GEMMA, SIGLIP),
        ("qwen3_5", "qwen3_5_text", QWEN3_5, QWEN_VISION),
        ("qwen3_5_moe", "qwen3_5_moe_text", QWEN3_5_MOE, QWEN_VISION),
        ("gemma4", "gemma4_text", GEMMA4_SMALL | WITH_IMAGES, None),
        ("mistral3", "mistral", WINDOW, SIGLIP),
        ("mistral3", "ministral3", MINISTRAL, SIGLIP),
    ],
)
def test_the_text_model_in_a_multimodal_one(
    tmp_path, wrapper, model_type, text, vision, older_names
):
    stated = copy.deepcopy(SIZES | text) | {"model_type": model_type}
    config = AutoConfig.for_model(wrapper, text_config=stated, vision_config=vision)
    whole = AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    inner = random_model(model_type, **text)
    whole.model.language_model.load_state_dict(inner.model.state_dict())
    whole.lm_head.load_state_dict(inner.lm_head.state_dict())
    config.save_pretrained(tmp_path)
    tensors = {name: tensor.clone() for name, tensor in whole.state_dict().items()}
    if older_names:
        tensors = {
            name.replace("model.language_model", "language_model.model").replace(
                "lm_head", "language_model.lm_head"
            ): tensor
            for name, tensor in tensors.items()
        }
    save_file(tensors, tmp_path / "model.safetensors")
    assert_same_logits(load_transformer(tmp_path), whole, tolerance=2e-4)


def test_gemma3s_released_config_leaves_most_sizes_to_the_defaults():
    text = {"hidden_size": 2560, "intermediate_size": 10_240, "num_hidden_layers": 34}
    ours = ModelConfig.of({"model_type": "gemma3", "torch_dtype": "bfloat16", "text_config": text})
    theirs = AutoConfig.for_model("gemma3", text_config=text).text_config
    assert (ours.vocab_size, ours.num_attention_heads) == (
        theirs.vocab_size,
        theirs.num_attention_heads,
    )
    assert ours.layers[0].key_shape == (theirs.num_key_value_heads, theirs.head_dim)
    assert (ours.dtype, ours.tie_word_embeddings) == ("bfloat16", True)


def test_granites_experts_under_the_names_that_transformers_gives_them(tmp_path):
    oracle = random_model("granitemoe", **GRANITE_MOE)
    oracle.save_pretrained(tmp_path, save_original_format=False)
    assert_same_logits(load_transformer(tmp_path), oracle)


def test_gpt_oss_as_it_was_released(tmp_path):
    oracle = random_model("gpt_oss", **GPT_OSS)
    save_with_mxfp4_experts(oracle, tmp_path)
    save_tokenizer(tmp_path)
    assert_same_logits(load_transformer(tmp_path, "torch"), oracle)
    assert_same_logits(load_transformer(tmp_path), oracle, tolerance=0.1)  # inputs of 8 bits
    with pytest.raises(BeamchatError, match="already quantised, as MXFP4"):
        Chatbot.load(tmp_path, quantize="int8")


@pytest.mark.parametrize(
    ("family", "extra", "matters"),
    [
        ("mistral", "model.layers.1.self_attn.q_norm.weight", True),
        ("mistral", "model.norm.bias", True),
        ("qwen3", "lm_head.bias", True),  # of a tied head
        ("qwen3_moe", "model.layers.0.mlp.experts.6.up_proj.weight", True),
        ("gemma4", "model.layers.4.self_attn.k_norm.weight", False),  # it reads another's keys
        ("mistral", "model.layers.0.self_attn.rotary_emb.inv_freq", False),
        ("mistral", "mtp.norm.weight", False),
    ],
)
def test_a_tensor_that_we_would_not_use_is_refused_by_name(tmp_path, family, extra, matters):
    _, model_type, settings = FAMILIES[family]
    (oracle := random_model(model_type, **settings)).save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    save_file(load_file(file) | {extra: torch.ones(8)}, file)
    if matters:
        with pytest.raises(ModelError, match=f"The weights have {extra}"):
            load_transformer(tmp_path)
    else:
        assert_same_logits(load_transformer(tmp_path), oracle)


@pytest.mark.parametrize("stored", ["another head", "the same head", "only the head"])
def test_a_tied_config_gets_the_head_that_transformers_takes(tmp_path, stored):
    random_model(tie_word_embeddings=True).save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    if stored == "another head":
        tensors["lm_head.weight"][-1] = torch.ones(48)
    if stored == "only the head":
        del tensors["model.embed_tokens.weight"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    model = load_transformer(tmp_path)
    assert_same_logits(model, load_oracle(tmp_path))
    assert (model._head is model._embeddings) == (stored != "another head")


@pytest.mark.parametrize(
    ("scaling", "context"),
    [
        ({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}, 8192),
        ({"type": "yarn", "factor": 4.0}, 8192),
        ({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}, 2048),
        ({"type": "yarn", "factor": 2.0, "original_max_position_embeddings": 512}, 2048),
    ],
)
def test_yarn_raises_the_context_unless_the_config_already_has(scaling, context):
    config = ModelConfig.of(SIZES | {"model_type": "qwen2", "rope_scaling": scaling})
    assert config.max_position_embeddings == context


def test_longrope_ends_where_transformers_would_change_its_factors(tmp_path, tiny_model):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    oracle = random_model("phi3", rope_parameters=LONGROPE, original_max_position_embeddings=64)
    oracle.save_pretrained(tmp_path)
    assert_same_logits(load_transformer(tmp_path), oracle, prompt=60, steps=4)
    with pytest.raises(BeamchatError, match=r"(?s)context.*64"):
        Chatbot.load(tmp_path).generate(tuple(random_ids(65)))


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "granitemoehybrid"}, "Mixtures of experts"),
        (GRANITE4 | {"model_type": "granitemoehybrid", "layer_types": ["mamba"] * 2}, "'mamba'"),
        ({"model_type": "lfm2", "layer_types": ["conv"] * 2}, "no attention layer"),
        ({"model_type": "llama", "layer_types": ["conv", "full_attention"]}, "'conv'"),
        ({"model_type": "phi3", "rope_scaling": LONGROPE | {"short_factor": [1]}}, "3 positive"),
        ({"model_type": "phi3", "partial_rotary_factor": 0.3}, "3 of 12 dimensions"),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "makes no sense"),
        ({"model_type": "gemma3"}, "lacks 'text_config'"),
        ({"model_type": "gemma3", "text_config": {}, "quantization_config": {"a": 1}}, "Quantised"),
        ({"model_type": "gpt_oss", "quantization_config": {"quant_method": "fp8"}}, "Quantised"),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, "'mistral4'"),
        ({"model_type": "granitemoe", "num_experts_per_tok": 9}, "9 of 8 experts"),
        ({"model_type": "gemma4_text", "use_bidirectional_attention": "all"}, "encoder"),
        ({"model_type": "gemma4_text", "num_kv_shared_layers": 1}, "no earlier one"),
    ],
)
def test_what_a_family_has_that_we_lack_is_refused_by_name(tmp_path, config, named):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | config))
    with pytest.raises(ModelError, match=named):
        ModelConfig.read(tmp_path)
