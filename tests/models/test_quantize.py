import shutil

import numpy as np

from beamchat import Chatbot
from beamchat.models import quantize
from beamchat.models.formats import Weight
from support.checkpoints import random_model
from support.models import outcome

OPTIONS = {"max_new_tokens": 4, "beams": 2}


def test_each_weight_is_within_half_a_step_of_its_groups_scale():
    values = np.random.default_rng(0).standard_normal((1100, 100)).astype(np.float32)
    values[:, :64] *= 1000  # must not coarsen the other group
    values[0] = 0
    weight = quantize.quantize(Weight(values))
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
    monkeypatch.delattr(quantize, "quantize")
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
