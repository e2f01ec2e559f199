import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from beamchat import Chatbot
from beamchat.models.config import ModelConfig
from beamchat.models.formats import BLOCK_FORMATS, Weight
from beamchat.models.quantize import importance, int4, int8
from support.checkpoints import random_model, save_tiny_chat_model, save_tokenizer
from support.families import FAMILIES
from support.models import oracle_logits, outcome, random_ids, stepwise_logits

OPTIONS = {"max_new_tokens": 4, "beams": 2}


def test_each_weight_is_within_half_a_step_of_its_groups_scale():
    values = np.random.default_rng(0).standard_normal((1100, 100)).astype(np.float32)
    values[:, :64] *= 1000  # must not coarsen the other group
    values[0] = 0
    weight = int8.quantize(Weight(values))
    error = np.abs(weight.floats()[:, :100] - values)
    for group in (slice(0, 64), slice(64, 100)):
        assert (error[:, group].max(1) <= np.abs(values[:, group]).max(1) / 253.9).all()


def test_int8_is_near_the_exact_model_but_not_it(tiny_model):
    exact, small = (
        Chatbot.load(tiny_model, quantize=q).generate("hello", choice="the fox").answers[0].logprob
        for q in (None, "int8")
    )
    assert 0 < abs(exact - small) < 0.02 * abs(exact)


def test_the_weights_are_quantised_once(tiny_model, monkeypatch):
    first = Chatbot.load(tiny_model, quantize="int8").generate("hello", **OPTIONS)
    monkeypatch.delattr(int8, "quantize")
    again = Chatbot.load(tiny_model, quantize="int8").generate("hello", **OPTIONS)
    assert outcome(again) == outcome(first)


def test_a_cut_off_copy_or_a_changed_model_is_quantised_again(tiny_model, tmp_path, home):
    def answer():
        return outcome(Chatbot.load(tmp_path, quantize="int8").generate("hello", **OPTIONS))

    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    first = answer()
    [kept] = home.glob("cache/int8/*/*")
    kept.write_bytes(kept.read_bytes()[:-1])
    assert answer() == first
    random_model(seed=1).save_pretrained(tmp_path)
    assert answer() != first
    assert len(list(home.glob("cache/int8/*/*"))) == 1


def test_a_cache_that_cannot_be_written_costs_only_a_notice(tiny_model, home, caplog):
    (home / "cache").touch()
    assert Chatbot.load(tiny_model, quantize="int8").generate("hello", **OPTIONS).answers
    assert "Can't keep the int8 weights" in caplog.text


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Its rows of 256 take the K formats, and those of 96 the others."""
    return save_tiny_chat_model(
        tmp_path_factory.mktemp("wide"), hidden_size=256, intermediate_size=96
    )


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_a_flipped_byte_is_noticed_and_rebuilt(wide_model, home, caplog, monkeypatch, scheme):
    def answer():
        return outcome(Chatbot.load(wide_model, quantize=scheme).generate("hello", **OPTIONS))

    first = answer()
    [kept] = home.glob(f"cache/{scheme}/*/*")
    whole = kept.read_bytes()
    for place in (len(whole) // 2, len(whole) - 1, 20):
        kept.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        caplog.clear()
        assert answer() == first
        assert "damaged" in caplog.text
    monkeypatch.delattr({"int8": int8, "int4": int4}[scheme], "quantize")
    assert answer() == first


KILLED_WHILE_SAVING = """
import resource, signal, sys
from beamchat import Chatbot
Chatbot.load(sys.argv[1])
sys.dont_write_bytecode = True  # it would be cut off too
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # as sudden as kill -9, and inside the write
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
Chatbot.load(sys.argv[1], quantize="int4")
"""


def test_the_next_conversion_of_any_model_sweeps_up_after_a_killed_one(
    wide_model, tiny_model, home
):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, wide_model]).returncode < 0
    [left] = home.glob("cache/int4/*/*")
    for from_a_release in (".weights.safetensors.0123abcd.tmp", ".tmpA1b2C3"):
        left.with_name(from_a_release).touch()
    Chatbot.load(tiny_model, quantize="int8")
    assert not list(home.glob("cache/int4/*/*"))


def test_int4_is_near_the_exact_model_in_a_sixth_of_its_bytes(wide_model, home):
    exact, small = (
        Chatbot.load(wide_model, quantize=q).generate("hello", choice="the fox").answers[0].logprob
        for q in (None, "int4")
    )
    assert 0 < abs(exact - small) < 0.15 * abs(exact)
    [kept] = home.glob("cache/int4/*/*")
    assert kept.stat().st_size < (wide_model / "model.safetensors").stat().st_size / 5.5


@pytest.mark.parametrize("family", ["llama", "phi3", "lfm2", "qwen3_5"])
def test_int4s_size_is_known_from_the_config(family, tmp_path, home):
    _, model_type, settings = FAMILIES[family]
    sizes = {"hidden_size": 256, "intermediate_size": 96, "linear_value_head_dim": 16}
    save_tiny_chat_model(tmp_path, model_type=model_type, **settings | sizes)
    Chatbot.load(tmp_path, quantize="int4")
    [kept] = home.glob("cache/int4/*/*")
    converted = sum(array.nbytes for array in load_file(kept).values())
    assert int4.weight_bytes(ModelConfig.read(tmp_path)) == converted


@pytest.mark.parametrize("scheme", ["int8", "int4"])
@pytest.mark.parametrize("family", ["gemma4", "gemma4-moe", "gpt_oss", "qwen3_moe"])
def test_experts_and_per_layer_inputs_are_converted_once(
    family, scheme, tmp_path, home, monkeypatch
):
    _, model_type, settings = FAMILIES[family]
    sizes = {"hidden_size": 64, "intermediate_size": 64, "moe_intermediate_size": 64}
    oracle = random_model(model_type, **settings | sizes)
    oracle.save_pretrained(tmp_path)
    save_tokenizer(tmp_path)

    def logits():
        return stepwise_logits(Chatbot.load(tmp_path, quantize=scheme)._engine.model, ids, 1)

    ids = random_ids(12)
    first, exact = logits(), oracle_logits(oracle, ids)
    errors = np.linalg.norm(first - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert 0 < np.median(errors) < {"int8": 0.15, "int4": 0.4}[scheme]
    [kept] = home.glob(f"cache/{scheme}/*/*")
    assert any(name.endswith("experts.3.down") for name in load_file(kept)) == (family != "gemma4")
    monkeypatch.delattr({"int8": int8, "int4": int4}[scheme], "quantize")
    assert np.array_equal(logits(), first)


def test_a_product_that_goes_unobserved_stops_the_conversion(tmp_path, monkeypatch):
    save_tiny_chat_model(tmp_path, model_type="gpt_oss", **FAMILIES["gpt_oss"][2])
    monkeypatch.setattr(importance._Observer, "mix_experts", lambda _, x, *__: x * 0)
    with pytest.raises(AssertionError, match=r"experts\.0\.down"):
        Chatbot.load(tmp_path, quantize="int4")


@pytest.mark.parametrize(
    ("name", "most"), [("Q4_K", 0.075), ("Q5_0", 0.042), ("Q6_K", 0.018), ("Q8_0", 0.005)]
)
def test_int4s_blocks_are_ggufs_and_spare_the_inputs_that_matter(name, most):
    values = np.random.default_rng(0).standard_normal((300, 512)).astype(np.float32)
    values[0], values[1] = 0, 1

    def errors(importance):
        weight = int4.quantize(Weight(values), BLOCK_FORMATS[name], importance, threads=2)
        return gguf.dequantize(weight.values, gguf.GGMLQuantizationType[name]) - values

    importance = np.ones(512, np.float32)
    even = errors(importance)
    assert even.std() < most
    assert not even[0].any() and np.abs(even[1]).max() < 0.01
    importance[::32] = 100
    assert errors(importance)[:, ::32].std() < 0.75 * even[:, ::32].std()
