import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from beamchat import Chatbot, ModelError
from beamchat.models.checkpoint.tensors import Tensors
from beamchat.models.config import ModelConfig
from beamchat.models.kernels.reference import TorchKernels
from beamchat.models.transformer import PREFILL_CHUNK, Transformer
from support.checkpoints import random_model, save_tokenizer
from support.models import (
    KERNELS,
    assert_same_beams,
    assert_same_logits,
    edit_config,
    load_oracle,
    load_transformer,
)

SHORT = {"original_max_position_embeddings": 32, "rope_theta": 500.0, "factor": 4.0}
LLAMA3 = {**SHORT, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"rope_type": "linear", "factor": 3.0, "rope_theta": 900.0}
YARN = {**SHORT, "rope_type": "yarn"}
GEMMA = {"head_dim": 16, "sliding_window": 6, "query_pre_attn_scalar": 24, "num_hidden_layers": 3}
MODELS = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "odd-sizes": (
        "llama",
        {"hidden_size": 42, "intermediate_size": 67, "num_attention_heads": 7, "head_dim": 10}
        | {"num_key_value_heads": 1},
    ),
    "ungrouped": ("llama", {"num_key_value_heads": 4}),
    "linear": ("llama", {"rope_parameters": LINEAR}),
    "llama3": ("llama", {"rope_parameters": LLAMA3}),
    "yarn": ("llama", {"rope_parameters": YARN, "max_position_embeddings": 128}),
    "yarn-tuned": (
        "qwen2",
        {"rope_parameters": YARN | {"beta_fast": 4.0, "mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "mistral": ("mistral", {"sliding_window": 7}),
    "mistral-unwindowed": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {}),
    "qwen2-windowed": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 20}),
    "gemma3": ("gemma3_text", GEMMA | {"sliding_window_pattern": 2}),
}


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory, tiny_model):
    family, settings = MODELS[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    oracle = random_model(family, **settings)
    oracle.save_pretrained(folder)
    for name in ("tokenizer.model", "tokenizer_config.json"):
        shutil.copy(tiny_model / name, folder)
    return folder, oracle


@pytest.mark.parametrize("kernels", KERNELS)
def test_logits_are_transformers(saved, kernels):
    folder, oracle = saved
    assert_same_logits(load_transformer(folder, kernels), oracle)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_beam_answers_are_transformers(saved, backend):
    folder, oracle = saved
    assert_same_beams([Chatbot.load(folder, backend=backend)], oracle, folder)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("window", [None, 50])
def test_a_prompt_of_several_chunks(tmp_path, kernels, window):
    oracle = random_model("mistral", sliding_window=window)
    oracle.save_pretrained(tmp_path)
    assert_same_logits(load_transformer(tmp_path, kernels), oracle, prompt=2 * PREFILL_CHUNK + 1)


@pytest.mark.parametrize(
    ("family", "settings", "older_keys"),
    [
        ("llama", {}, {"rope_theta": 77.0, "rope_scaling": None}),
        ("llama", {}, {"rope_theta": 77.0, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("llama", {}, {"rope_theta": 500.0, "rope_scaling": LLAMA3}),
        ("qwen2", {}, {"rope_scaling": {"type": "yarn", "factor": 2.0}, "sliding_window": 4}),
        ("qwen2", {}, {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        (
            "gemma3_text",
            GEMMA,
            {"sliding_window_pattern": 3, "rope_theta": 300.0, "rope_local_base_freq": 20.0}
            | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
    ],
)
def test_the_older_spelling_of_configs(tmp_path, family, settings, older_keys):
    random_model(family, **settings).save_pretrained(tmp_path)
    newer_keys = ["rope_parameters", "layer_types", "_sliding_window_pattern"]
    edit_config(tmp_path, remove=newer_keys, **older_keys)
    assert_same_logits(load_transformer(tmp_path), load_oracle(tmp_path))


def test_mistrals_window_is_4096_when_the_key_is_absent(tmp_path):
    random_model("mistral").save_pretrained(tmp_path)
    edit_config(tmp_path, remove=["sliding_window"])
    assert {layer.sliding_window for layer in ModelConfig.read(tmp_path).layers} == {4096}


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_shards_lose_nothing(tmp_path, kernels, dtype):
    family, settings = MODELS["odd-sizes"]
    random_model(family, **settings).to(dtype).save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_same_logits(load_transformer(tmp_path, kernels), load_oracle(tmp_path))


DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.05), ("bfloat16", 0.4)])
def test_working_in_16_bits_as_on_a_gpu(tiny_model, device, dtype, tolerance):
    weights = Tensors([tiny_model / "model.safetensors"])
    model = Transformer(ModelConfig.read(tiny_model), weights, TorchKernels(device, dtype))
    assert model.init_cache(1).kv.dtype == getattr(torch, dtype)
    assert_same_logits(model, load_oracle(tiny_model), tolerance=tolerance)


@pytest.mark.parametrize("device", DEVICES)
def test_a_search_on_each_device(tiny_model, device):
    options = {"beams": 4, "max_new_tokens": 60, "max_lag": 4}
    results = [
        Chatbot.load(tiny_model, kv_budget=64, **where).generate("hello", **options)
        for where in ({"backend": "torch", "device": device}, {"backend": "native"})
    ]
    assert results[0].backend == f"torch-{device}"
    assert results[0].answers[0].token_ids == results[1].answers[0].token_ids


@pytest.mark.parametrize("kernels", [KERNELS[0], "torch"])
def test_running_out_of_memory_is_a_clear_error(tiny_model, kernels):
    with pytest.raises(ModelError, match=r"Out of main memory.*--beams"):
        load_transformer(tiny_model, kernels).init_cache(10**15)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pickled_weights(tmp_path, dtype):
    oracle = random_model().to(dtype)
    oracle.config.save_pretrained(tmp_path)
    torch.save(oracle.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same_logits(load_transformer(tmp_path), load_oracle(tmp_path))


def test_code_in_pickled_weights_is_never_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    random_model().config.save_pretrained(tmp_path)
    torch.save({"weight": MakesAFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="never run"):
        load_transformer(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "mamba"}, "'mamba'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "'longrope'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'dynamic'"),
        ({"rope_scaling": {"type": "linear"}}, "lacks 'factor'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "awq"}}, "Quantised"),
        ({"hidden_act": "relu"}, "'relu'"),
        ({"hidden_size": "big"}, "hidden_size"),
        ({"num_key_value_heads": 3}, "3 key heads"),
        ({"intermediate_size": 81}, "gate_proj.weight has shape"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
    ],
)
def test_a_config_that_we_cannot_follow_is_refused_by_name(tmp_path, tiny_model, change, named):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    edit_config(tmp_path, **change)
    with pytest.raises(ModelError, match=named):
        load_transformer(tmp_path)


def test_a_cut_off_or_missing_shard_is_named(tmp_path):
    random_model().save_pretrained(tmp_path, max_shard_size="100KB")
    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(ModelError, match=f"{shard.name} is damaged or cut off"):
        load_transformer(tmp_path)
    shard.unlink()
    with pytest.raises(ModelError, match=f"{shard.name} is missing"):
        load_transformer(tmp_path)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("name", ["layers.0.self_attn.k_proj", "layers.1.mlp.gate_proj", "norm"])
def test_weights_that_are_not_numbers_give_an_error_not_an_answer(tmp_path, backend, name):
    random_model().save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors[f"model.{name}.weight"][3] = torch.nan
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="not a number"):
        Chatbot.load(tmp_path, backend=backend).generate("hello", max_new_tokens=3)
