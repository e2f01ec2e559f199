import re

import gguf
import numpy as np
import pytest

from beamchat import ModelError
from beamchat.models.config import ModelConfig
from beamchat.models.families.records import FAMILIES as RECORDS
from support.checkpoints import random_model
from support.families import FAMILIES, save_gguf
from support.llama_cpp import PROMPT, converted
from support.models import assert_same_logits, load_transformer, random_ids, stepwise_logits

KEYS = {
    "block_count": 2,
    "context_length": 4096,
    "embedding_length": 64,
    "feed_forward_length": 128,
    "attention.head_count": 4,
    "attention.layer_norm_rms_epsilon": 1e-5,
}


class OnlyEmbeddings(set):
    def shape(self, name):
        return 100, 64


def config_of(architecture, keys):
    metadata = {f"{architecture}.{k}": v for k, v in (KEYS | keys).items() if v is not None}
    return ModelConfig.from_gguf(
        metadata | {"general.architecture": architecture}, OnlyEmbeddings()
    )


def test_every_record_is_held_to_transformers():
    assert {record.model_type for record in RECORDS} == {kind for _, kind, _ in FAMILIES.values()}


@pytest.mark.parametrize(
    ("architecture", "keys", "named"),
    [
        ("mamba", {}, "'mamba' is not supported, only llama"),
        ("llama", {"expert_count": 8}, "llama.expert_count. Mixtures"),
        ("qwen3", {"pooling_type": 3}, "encoder"),
        ("llama", {"attention.head_count_kv": [4, 2]}, "differ in llama.attention.head_count_kv"),
        ("llama", {"context_length": None}, "lacks 'context_length'"),
        ("llama", {"block_count": 10**9}, "makes no sense"),
        ("llama", {"attention.head_count": 0}, "makes no sense"),
        ("llama", {"attention.key_length": 2**30}, "makes no sense"),
        ("llama", {"embedding_length": "wide"}, "makes no sense"),
        ("llama", {"rope.freq_base": -1.0}, "rope_theta"),
        ("llama", {"rope.scaling.type": "dynamic"}, "'dynamic'"),
        ("llama", {"rope.dimension_count": 8}, "partial_rotary_factor"),
        ("gemma3", {"rope.freq_base": 1e6, "final_logit_softcapping": 30.0}, "Soft-capped"),
        (
            "gemma3",
            {"attention.sliding_window": 4, "attention.sliding_window_pattern": [True]},
            "pattern is",
        ),
    ],
)
def test_metadata_that_we_cannot_follow_is_refused_by_name(architecture, keys, named):
    with pytest.raises(ModelError, match=named):
        config_of(architecture, keys)


@pytest.mark.parametrize(("layers", "factor", "scalar"), [(26, 1, 32), (34, 8, 32), (62, 8, 16)])
def test_gemma3_as_ollama_writes_it(layers, factor, scalar):
    keys = {"block_count": layers, "attention.key_length": 32, "attention.sliding_window": 512}
    keys |= {"attention.layer_norm_rms_epsilon": None, "final_logit_softcapping": 30.0}
    config = config_of("gemma3", keys | {"rope.local.freq_base": 100.0})
    exponents = -np.arange(16) / 16
    assert [layer.sliding_window for layer in config.layers[4:6]] == [512, None]
    np.testing.assert_allclose(config.layers[4].rope.frequencies, 100**exponents, 1e-6)
    np.testing.assert_allclose(config.layers[5].rope.frequencies, 1e6**exponents / factor, 1e-6)
    assert (config.rms_norm_eps, config.multipliers.attention) == (1e-6, scalar**-0.5)


def rewritten(file, keys, renames=(), architecture=None):
    """A copy with other keys, or with None without them, and with patterns in names replaced."""
    reader = gguf.GGUFReader(file)
    before = reader.fields["general.architecture"].contents()
    own = {name: field for name, field in reader.fields.items() if name.startswith(before)}
    stated = {name.partition(".")[2]: field.contents() for name, field in own.items()}
    writer = gguf.GGUFWriter(file.with_name("rewritten.gguf"), architecture or before)
    for key, value in (stated | keys).items():
        if value is not None:
            writer.add_key_value(f"{writer.arch}.{key}", value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        name = tensor.name
        for pattern, theirs in dict(renames).items():
            name = re.sub(pattern, theirs, name)
        writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path


@pytest.mark.parametrize(
    ("family", "keys", "renames", "architecture"),
    [
        ("gemma3", {"attention.sliding_window_pattern": [True] * 5 + [False]}, {}, None),
        # The rest are Ollama's, by its llama/compat/llama-ollama-compat.cpp.
        ("lfm2", {"feed_forward_length": 96}, {"token_embd_norm": "output_norm"}, None),
        (
            "ministral3",
            {"attention.temperature_scale": None, "rope.scaling_beta": 0.3}
            | {"rope.scaling.yarn_log_multiplier": None, "rope.scaling.mscale_all_dim": 1.0},
            {},
            None,
        ),
        ("gemma4-moe", {}, {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"}, None),
        ("qwen3_5_moe", {"feed_forward_length": 0}, {"ssm_dt.bias": "ssm_dt"}, None),
        (
            "gpt_oss",
            dict.fromkeys(
                ["feed_forward_length", "expert_feed_forward_length", "rope.scaling.type"]
            ),
            {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"},
            "gptoss",
        ),
    ],
)
def test_other_spellings_of_llama_cpps_file(tmp_path, family, keys, renames, architecture):
    file = converted(family, tmp_path)
    models = map(load_transformer, (file, rewritten(file, keys, renames, architecture)))
    assert np.array_equal(*(stepwise_logits(model, random_ids(24), PROMPT) for model in models))


def test_a_list_says_which_of_gemma3s_layers_slide():
    keys = {"attention.sliding_window": 9, "attention.sliding_window_pattern": [False, True]}
    assert [layer.sliding_window for layer in config_of("gemma3", keys).layers] == [None, 9]


def test_tensors_that_the_keys_leave_idle_are_refused_by_name(tmp_path):
    file = rewritten(converted("gemma4", tmp_path), {"embedding_length_per_layer_input": 0})
    with pytest.raises(ModelError, match=r"have blk\.0\.inp_gate\.weight"):
        load_transformer(file)


def test_layers_that_guess_ahead_are_passed_over(tmp_path, tiny_model):
    architecture, model_type, settings = FAMILIES["qwen3_5"]
    model = random_model(model_type, **settings | {"num_hidden_layers": 5})
    changes = {"nextn_predict_layers": 1}
    save_gguf(tmp_path / "m.gguf", architecture, model, tiny_model / "tokenizer.model", changes)
    del model.model.layers[4]
    assert_same_logits(load_transformer(tmp_path / "m.gguf"), model, tolerance=2e-4)
