"""The recurrent layers in C against torch's, which the hybrids' tests hold to transformers."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.models.kernels import _native
from beamchat.models.kernels.memory import Recycler
from beamchat.models.kernels.native import NativeKernels
from beamchat.models.kernels.protocol import CausalConv, DeltaRule, Norm, Stretch
from support.kernels import TORCH, close, normal, seeds

ROWS = 12
# Each stretch's start, stop and the state that it goes on from: 0 is the first, n the nth's.
WHOLE, TREE = [(0, ROWS, 0)], [(0, 5, 0), (5, 6, 1), (6, 8, 1), (8, 9, 0), (9, ROWS, 4)]


def run(kernels, cuts, seed=0, key_heads=2, group=2, key_dim=16, value_dim=72, taps=4, tiled=False):
    """The outputs of a convolution and of the delta rule after it, and their last states."""
    rng, heads = np.random.default_rng(seed), key_heads * group
    channels = 2 * key_heads * key_dim + heads * value_dim
    projected = kernels.array(3 * normal(rng, ROWS, channels + heads * (value_dim + 2)))
    conv = CausalConv(normal(rng, taps, channels), normal(rng, channels) if seed % 2 else None)
    rates, norm = np.exp(3 * normal(rng, heads)), Norm(normal(rng, value_dim), 1e-2)
    rule = DeltaRule(key_heads, tiled, normal(rng, heads), rates, norm)

    def stretches(*shape):
        first = normal(rng, *shape)
        return [Stretch(start, stop, at - 1 if at else first) for start, stop, at in cuts]

    qkv, inputs = kernels.convolve(projected, conv, stretches(taps - 1, channels))
    memory = stretches(heads, key_dim, value_dim)
    mixed, memories = kernels.delta_rule(qkv, projected, rule, memory)
    return [kernels.host(array).ravel() for array in (qkv, mixed, inputs[-1], memories[-1])]


@settings(max_examples=20)
@given(
    seed=seeds,
    counts=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    dims=st.tuples(st.sampled_from([3, 16, 128]), st.sampled_from([5, 70, 128])),
    taps=st.integers(1, 4),
    tiled=st.booleans(),
)
def test_against_torch(native, seed, counts, dims, taps, tiled):
    results = (run(kernels, TREE, seed, *counts, *dims, taps, tiled) for kernels in (native, TORCH))
    for ours, expected in zip(*results, strict=True):
        if expected.size:
            close(ours, torch.tensor(expected))


def test_where_a_text_is_cut_changes_no_bit(native):
    one_by_one = [(row, row + 1, row) for row in range(ROWS)]
    deferring = [(0, 1, 0), (1, 8, 1), (8, 10, 2), (10, ROWS, 3)]  # so `host` makes four updates
    for kernels, cuts in product((native, TORCH), (one_by_one, deferring)):
        assert all(map(np.array_equal, run(kernels, WHOLE), run(kernels, cuts)))


def test_threads_change_no_bit_nor_does_avx2_in_place_of_avx512():
    sets = _native.instruction_sets()
    other = "avx2" if sets[0] == "avx512" else sets[0]
    results = run(NativeKernels(sets[0], 1), TREE), run(NativeKernels(other, 3), TREE)
    assert all(map(np.array_equal, *results))


@pytest.mark.parametrize("cut", [(0, ROWS + 1, 0), (-1, 2, 0), (3, 3, 0)])
def test_rows_outside_the_pass_are_refused_at_the_boundary(native, cut):
    with pytest.raises(ValueError, match="no such rows"):
        run(native, [cut])


def test_a_states_memory_is_used_again_only_when_no_view_of_it_is_left():
    recycler, shape = Recycler(), (4, 128, 128)
    view = recycler.array(shape)[0]
    address, other = view.ctypes.data, recycler.array(shape)
    assert other.ctypes.data != address
    del view
    assert recycler.array(shape).ctypes.data == address
