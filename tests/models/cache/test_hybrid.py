import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from beamchat import Chatbot
from beamchat.models.cache.states import MOST_SNAPSHOTS, SHORT_OF_END, RecurrentStates
from beamchat.models.cache.window import Window
from support.checkpoints import save_tiny_chat_model
from support.families import FAMILIES
from support.models import (
    KERNELS,
    load_oracle,
    load_transformer,
    oracle_logits,
    outcome,
    random_ids,
    wander,
)

SEARCH = {"beams": 3, "top": 3, "max_new_tokens": 10}


@pytest.fixture(scope="module", params=["lfm2", "qwen3_5"])
def folder(request, tmp_path_factory):
    _, model_type, sizes = FAMILIES[request.param]
    return save_tiny_chat_model(tmp_path_factory.mktemp("hybrid"), model_type=model_type, **sizes)


@pytest.fixture(scope="module")
def model(folder):
    return load_transformer(folder)


def load(folder, **options):
    return Chatbot.load(folder, backend="native", **options)


@pytest.mark.parametrize("kernels", [KERNELS[0], "torch"])
def test_any_tree_of_rows_gives_the_logits_of_no_cache(folder, kernels):
    model, oracle = load_transformer(folder, kernels), load_oracle(folder)
    prompt, cache = random_ids(5), model.init_cache(120)
    model.prefill(prompt, cache)
    for sequence, logits in list(wander(model, cache, prompt, np.random.default_rng(0), 8, 3))[::3]:
        np.testing.assert_allclose(logits, oracle_logits(oracle, sequence)[-1], atol=2e-4)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([None, Window(20, 4, 3)]))
def test_a_token_is_the_same_to_the_bit_however_it_was_reached(model, seed, window):
    def cold(sequence):
        return model.prefill(sequence, model.init_cache(90, window)).values[0]

    rng = np.random.default_rng(seed)
    prompt, cache = random_ids(rng.integers(1, 40)), model.init_cache(150, window)
    model.prefill(prompt, cache)
    walked = list(wander(model, cache, prompt, rng, 10, longest_run=1 if window else 4))
    for sequence, logits in walked[::7]:
        assert np.array_equal(logits, cold(sequence))

    last = walked[-1][0]
    assert cache.reusable([*last, 9], window) == len(last)
    known = last[: rng.choice([len(last), rng.integers(len(last))])]
    copy, reusable = model.init_cache(90, window), cache.reusable(known, window)
    copy.start_from(cache, known, share=False)
    cache.rewind(known, window)
    for warm in (copy, cache):
        assert warm.tokens == known[:reusable]
        logits = model.prefill([*known[reusable:], 9], warm).values[0]
        assert np.array_equal(logits, cold([*known, 9]))


def test_a_pass_that_was_interrupted_leaves_no_state(model, monkeypatch):
    prompt, cache = random_ids(40), model.init_cache(50)
    model.prefill(prompt[:20], cache)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(model.kernels, "gated_linear", lambda *_: 1 / 0)
        model.prefill(prompt[20:], cache)
    cache.recover()
    cache.rewind(prompt, None)
    assert cache.tokens == prompt[:20]
    cold = model.prefill(prompt, model.init_cache(50))
    assert np.array_equal(model.prefill(prompt[20:], cache).values, cold.values)


def test_a_long_prompt_keeps_few_snapshots_but_some_far_back(model):
    prompt, cache = random_ids(400), model.init_cache(400)
    for start in range(0, 400, 20):
        model.prefill(prompt[start : start + 20], cache)
    assert len(cache.states.snapshots) == MOST_SNAPSHOTS
    for shared in (300, 350, 390, 399):
        assert 0 <= shared - cache.reusable(prompt[:shared], None) <= 4 * (400 - shared) + 8


def test_later_prompts_reuse_what_they_share_and_answer_as_if_cold(folder):
    bot, system, first = load(folder), random_ids(70), random_ids(20, 1)
    answer = bot.generate((*system, *first), **SEARCH).answers[0].token_ids
    for prompt, at_least in [
        ((*system, *first, *answer, 7, 8), 90 + len(answer) - 1),  # a chat's next turn
        ((*system, *first), 90 - SHORT_OF_END),
        ((*system, *random_ids(20, 2)), 0),  # this one shows where prompts part
        ((*system, *random_ids(20, 3)), 70),
        ((*system, *random_ids(20, 4)), 70),
    ]:
        warm = bot.generate(prompt, **SEARCH)
        assert warm.usage.reused_tokens >= at_least
        assert outcome(warm) == outcome(load(folder).generate(prompt, **SEARCH))


@pytest.mark.parametrize(
    "options", [SEARCH, {"choice": ["the quick brown fox", "the quick one", "the", "hello world"]}]
)
def test_a_batchs_rows_equal_their_solo_runs(folder, options):
    prompts = [f"the quick brown fox is one of {end}" for end in ("two", "a", "three to", "two")]
    solo = [outcome(load(folder).generate(prompt, **options)) for prompt in prompts]
    assert [outcome(result) for result in load(folder).batch(prompts, **options)] == solo


def test_scoring_choices_keeps_no_state_for_each_and_gives_the_same_scores(folder, monkeypatch):
    # These fork, and some are the start of others.
    options = {"choice": [*map(str, range(200))], "calibrate": True, "top": 200, "logprobs": 1}
    held, grow = [], RecurrentStates.grow

    def watched(states, rows, places):
        transitions = grow(states, rows, places)
        held.append([transition.after for transition in transitions])
        return transitions

    def most_states():
        return max(sum(state.nbytes for state in step) for step in held) / one_state

    monkeypatch.setattr(RecurrentStates, "grow", watched)
    bot, one_state = load(folder), load_transformer(folder).init_cache(1).states.empty.nbytes
    scored = bot.generate("hello", **options)
    assert most_states() < 12
    following = outcome(bot.generate("hello", **SEARCH))  # in the cache that was used for scoring
    assert following == outcome(load(folder).generate("hello", **SEARCH))

    monkeypatch.setattr("beamchat.models.cache.states._PassingLayers", lambda source: [])
    assert outcome(load(folder).generate("hello", **options)) == outcome(scored)
    assert most_states() > 100


@pytest.mark.parametrize("budget", [None, 96])
def test_a_prompt_cache_file_holds_the_states(folder, tmp_path, budget):
    def ask(prompt, **options):
        return load(folder, kv_budget=budget).generate(prompt, max_lag=4, **SEARCH, **options)

    document, file = tuple(random_ids(90)), tmp_path / "prompt.cache"
    ask(document, prompt_cache=file)
    warm, cold = ask((*document, 7), prompt_cache=file), ask((*document, 7))
    assert warm.usage.reused_tokens == 90
    assert outcome(warm) == outcome(cold)

    arrays = load_file(file)
    with safe_open(file, "numpy") as opened:
        header = opened.metadata()
    arrays["state.90.0.0"] = arrays["state.90.0.0"] + 1
    save_file(arrays, file, header)
    rebuilt = ask((*document, 7), prompt_cache=file)
    assert "is damaged" in rebuilt.notices[0]
    assert outcome(rebuilt) == outcome(cold)
