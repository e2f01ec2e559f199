import numpy as np
import pytest

from beamchat import ModelError
from beamchat.models.config import ModelConfig
from beamchat.models.families.records import FAMILIES as RECORDS
from support.checkpoints import random_model
from support.families import FAMILIES, save_gguf
from support.models import assert_same_logits, load_transformer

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


def test_layers_that_guess_ahead_are_passed_over(tmp_path, tiny_model):
    architecture, model_type, settings = FAMILIES["qwen3_5"]
    model = random_model(model_type, **settings | {"num_hidden_layers": 5})
    changes = {"nextn_predict_layers": 1}
    save_gguf(tmp_path / "m.gguf", architecture, model, tiny_model / "tokenizer.model", changes)
    del model.model.layers[4]
    assert_same_logits(load_transformer(tmp_path / "m.gguf"), model, tolerance=2e-4)
