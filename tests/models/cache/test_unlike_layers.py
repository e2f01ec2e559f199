"""Reuse, where layers differ in their heads, share keys, or send each row to other experts."""

import shutil

import numpy as np
import pytest

from beamchat import Chatbot
from beamchat.models.cache.window import Window
from support.checkpoints import random_model
from support.families import FAMILIES
from support.models import KERNELS, load_transformer, outcome, random_ids, wander

SEARCH = {"beams": 3, "top": 3, "max_new_tokens": 6}
UNLIKE = ["gemma4", "gemma4-moe", "gpt_oss", "ministral3", "granitemoe", "qwen3_moe", "qwen3_5_moe"]


@pytest.fixture(scope="module", params=UNLIKE)
def folder(request, tmp_path_factory, tiny_model):
    _, model_type, settings = FAMILIES[request.param]
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp(request.param) / "model")
    random_model(model_type, **settings).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("window", [None, Window(20, 4, 3)])
@pytest.mark.parametrize(("kernels", "tolerance"), [(KERNELS[0], 0), ("torch", 5e-4)])
def test_a_token_is_the_same_however_it_was_reached(folder, kernels, tolerance, window):
    model, prompt = load_transformer(folder, kernels), random_ids(18)
    model.prefill(prompt, cache := model.init_cache(90, window))
    walked = wander(model, cache, prompt, np.random.default_rng(0), 6, 1 if window else 3)
    for sequence, logits in list(walked)[::5]:
        cold = model.prefill(sequence, model.init_cache(90, window)).values[0]
        np.testing.assert_allclose(logits, cold, atol=tolerance, rtol=0)


def test_a_shared_prefix_and_a_prompt_cache_answer_as_if_cold(folder, tmp_path):
    def load():
        return Chatbot.load(folder, backend="native")

    bot, first, file = load(), tuple(random_ids(70)), tmp_path / "prompt.kv"
    bot.generate(first, prompt_cache=file, **SEARCH)
    second = (*first, 7, 8, 9)
    cold = load().generate(second, **SEARCH)
    for warm in (
        bot.generate(second, **SEARCH),
        load().generate(second, prompt_cache=file, **SEARCH),
    ):
        assert warm.usage.reused_tokens == 70
        assert outcome(warm) == outcome(cold)
