"""The routed experts in C, against torch and against each expert run alone."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.models.formats import BLOCK_FORMATS, Weight
from beamchat.models.kernels.protocol import Experts, Norm
from beamchat.models.quantize.int8 import quantize
from support.kernels import TORCH, close, normal, seeds
from support.weights import random_blocks


def random_weight(rng, stored, outputs, inputs, biased):
    bias = normal(rng, outputs) if biased else None
    if stored in BLOCK_FORMATS:
        weight = random_blocks(rng, stored, outputs, inputs, inputs**-0.5)
        return dataclasses.replace(weight, bias=bias)
    weight = Weight(normal(rng, outputs, inputs) / inputs**0.5, bias)
    return quantize(weight) if stored == "int8" else weight


def random_mlps(rng, formats, count, width, inner, biased=True):
    """The gates of all experts, their values, and their downs."""
    shapes = zip(formats, [(inner, width), (inner, width), (width, inner)], strict=True)
    return [[random_weight(rng, f, *shape, biased) for _ in range(count)] for f, shape in shapes]


def stacked(kernels, mlps, **settings):
    gates, values, downs = (kernels.stack(iter(layers), len(layers)) for layers in mlps)
    return Experts(gates=gates, values=values, downs=downs, **{"activation": "silu", **settings})


@settings(max_examples=20)
@given(
    seed=seeds,
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 70), st.integers(1, 70)),
    chosen=st.integers(1, 6),
    biased=st.booleans(),
    scaled=st.booleans(),
    renormalize=st.booleans(),
    activation=st.sampled_from(["silu", "gelu"]),
    clamp=st.sampled_from([None, (1.702, 1.0)]),
)
def test_against_torch(native, seed, sizes, biased, scaled, chosen, renormalize, activation, clamp):
    rng, (rows, width, inner) = np.random.default_rng(seed), sizes
    mlps = random_mlps(rng, ["float32"] * 3, 6, width, inner, biased)
    x, weight, scales = normal(rng, rows, width), normal(rng, width), normal(rng, 6)
    scores = normal(rng, rows, 6).round(1)  # with ties

    def run(kernels, array):
        experts = stacked(
            kernels, mlps, chosen=chosen, activation=activation, renormalize=renormalize,
            scales=array(scales) if scaled else None, clamp=clamp,
        )  # fmt: skip
        arguments = array(x), Norm(array(weight), 1e-5), array(scores), experts
        mixed = kernels.mix_experts(*arguments)
        kernels.add_experts(*arguments, 0.22)
        return mixed, arguments[0]

    for ours, expected in zip(run(native, np.copy), run(TORCH, torch.tensor), strict=True):
        close(ours, expected)


@pytest.mark.parametrize(
    "formats",
    [
        ("Q4_K", "Q4_K", "Q6_K"),
        ("MXFP4",) * 3,
        ("int8", "IQ4_XS", "int8"),
        ("Q8_0", "float32", "Q5_0"),
    ],
)
def test_quantised_experts_equal_their_own_products_and_a_row_its_solo_run(native, formats):
    rng = np.random.default_rng(0)
    mlps = random_mlps(rng, formats, 4, 256, 256)
    x, scores, norm = normal(rng, 20, 256), normal(rng, 20, 4), Norm(normal(rng, 256), 1e-5)
    scores[:, 1] = -9  # nobody's choice
    experts = stacked(native, mlps, chosen=2)
    together = native.mix_experts(x, norm, scores, experts)

    shares = np.exp(scores) * (scores >= np.sort(scores)[:, -2:-1])
    expected = 0
    for share, gates, values, down in zip(shares.T / shares.sum(1), *mlps, strict=True):
        hidden = native.gated_linear(x, native.matrix([gates, values], "gated"), norm, "silu")
        expected += share[:, None] * native.linear(hidden, native.matrix([down]))
    close(together, torch.tensor(expected), 1e-6)
    for rows in (1, 5):
        alone = native.mix_experts(x[-rows:], norm, scores[-rows:], experts)
        assert np.array_equal(alone, together[-rows:])


def test_scores_that_are_not_numbers_spoil_only_their_row_and_wrong_counts_are_refused(native):
    rng = np.random.default_rng(0)
    experts = stacked(native, random_mlps(rng, ["float32"] * 3, 3, 8, 8), chosen=2)
    x, scores, norm = normal(rng, 2, 8), normal(rng, 2, 3), Norm(normal(rng, 8), 1e-5)
    scores[0] = np.nan
    out = native.mix_experts(x, norm, scores, experts)
    assert np.isnan(out[0]).all() and np.isfinite(out[1]).all()
    with pytest.raises(ValueError, match="panels has the wrong"):
        native.mix_experts(x, norm, normal(rng, 2, 4), experts)
    with pytest.raises(ValueError, match="that many experts"):
        native.mix_experts(x, norm, scores, dataclasses.replace(experts, chosen=4))
