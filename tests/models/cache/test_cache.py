import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.models.cache.window import Window
from support.checkpoints import random_model
from support.models import KERNELS, load_oracle, load_transformer, oracle_logits, random_ids, wander


@pytest.fixture(scope="module")
def oracle(tiny_model):
    return load_oracle(tiny_model)


@pytest.fixture(scope="module", params=[KERNELS[0], "torch"])
def model(request, tiny_model):
    return load_transformer(tiny_model, request.param)


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_any_tree_of_rows_gives_the_logits_of_no_cache(model, oracle, seed):
    prompt, cache = random_ids(5), model.init_cache(120)
    model.prefill(prompt, cache)
    for sequence, logits in wander(model, cache, prompt, np.random.default_rng(seed), 8, 3):
        np.testing.assert_allclose(logits, oracle_logits(oracle, sequence)[-1], atol=1e-4)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([None, Window(20, 4, 3)]))
def test_natively_a_token_is_the_same_to_the_bit_however_it_was_reached(tiny_model, seed, window):
    model, rng = load_transformer(tiny_model), np.random.default_rng(seed)
    prompt, cache = random_ids(rng.integers(1, 40)), model.init_cache(150, window)
    model.prefill(prompt, cache)
    walked = list(wander(model, cache, prompt, rng, 20))
    for sequence, logits in walked[::5]:
        assert np.array_equal(
            logits, model.prefill(sequence, model.init_cache(80, window)).values[0]
        )

    known = walked[rng.integers(len(walked))][0]
    known = known[: rng.integers(len(known) // 2, len(known) + 1)]
    cold = model.prefill([*known, 9], model.init_cache(80, window)).values
    copy, reusable = model.init_cache(80, window), cache.reusable(known, window)
    copy.start_from(cache, known, share=False)
    cache.rewind(known, window)
    for warm in (copy, cache):
        assert warm.tokens == known[:reusable]
        assert np.array_equal(model.prefill([*known[reusable:], 9], warm).values, cold)


def test_rows_that_begin_alike_are_computed_once(tiny_model):
    model = load_transformer(tiny_model)
    cache = model.init_cache(20)
    model.prefill([5], cache)
    cache.reorder([0, 0, 0])
    _, tokens, places = cache.grow([(6, 7, 8), (6, 7, 9), (7,)])
    assert (tokens, places) == ([6, 7, 8, 9, 7], [0, 1, 2, 0, 1, 3, 4])


def test_reordering_moves_no_keys_until_rows_agree(tiny_model):
    model = load_transformer(tiny_model)
    cache = model.init_cache(20)
    model.prefill([5], cache)
    cache.reorder([0, 0])
    model.decode_step([[(6,), (7,)]], [cache])
    before = cache.kv.copy()
    cache.reorder([1, 0, 1])
    assert np.array_equal(cache.kv, before)
    cache.reorder([0, 2])
    assert cache.tokens == [5, 7]
    assert np.array_equal(cache.kv[:, :, :, 1], before[:, :, :, 2])


@pytest.mark.parametrize("kernels", [KERNELS[0], "torch"])
@pytest.mark.parametrize(
    "rope", [{}, {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 16}]
)
def test_a_window_equals_reading_only_what_it_kept(tmp_path, kernels, rope):
    """With one layer, keys and values depend on nothing but the token and its position."""
    oracle = random_model(num_hidden_layers=1, rope_parameters={"rope_theta": 100.0, **rope})
    oracle.save_pretrained(tmp_path)
    model, window = load_transformer(tmp_path, kernels), Window(limit=24, kept=6, block=5)
    prompt, cache = random_ids(90), model.init_cache(40, window)
    buffer = cache.kv
    model.prefill(prompt, cache)
    for sequence, logits in wander(model, cache, prompt, np.random.default_rng(0), 25):
        kept = sequence[:6] + sequence[6 + window.forgotten(len(sequence)) :]
        assert 24 - 5 < len(kept) <= 24
        np.testing.assert_allclose(logits, oracle_logits(oracle, kept)[-1], atol=1e-4)
    assert cache.kv is buffer
