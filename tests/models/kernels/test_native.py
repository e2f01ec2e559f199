"""Each C kernel, on each instruction set that this CPU runs, against the torch one."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.models.formats import Weight
from beamchat.models.kernels import _native
from beamchat.models.kernels.native import NativeKernels
from beamchat.models.kernels.protocol import Attention, Layout, Norm
from beamchat.models.kernels.reference import TorchKernels
from beamchat.models.quantize import dequantize, quantize

TORCH = TorchKernels("cpu", "float32")
FORMATS = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16")}
FORMATS["int8"] = torch.float32  # before it is quantised
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module", params=_native.instruction_sets())
def native(request):
    return NativeKernels(request.param, threads=3)


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def close(ours, expected, tolerance=2e-5):
    scale = max(1, expected.abs().max().item())
    np.testing.assert_allclose(ours, expected.numpy(), atol=tolerance * scale, rtol=0)


def both_matrices(native, rng, outputs, inputs, stored, *, gated=False, biased=False):
    outputs *= 2 if gated else 1
    values = torch.tensor(normal(rng, outputs, inputs) / inputs**0.5).to(FORMATS[stored])
    values = (values.view(torch.uint16) if stored == "bfloat16" else values).numpy()
    weight = exact = Weight(values, normal(rng, outputs) if biased else None)
    if stored == "int8":
        weight = quantize(weight)
        exact = Weight(dequantize(weight.values, weight.scales)[:, :inputs].copy(), weight.bias)
    role = "gated" if gated else "table"
    return native.matrix([weight], role), TORCH.matrix([exact], role)


@pytest.mark.parametrize("stored", FORMATS)
@settings(max_examples=40)
@given(seeds, st.integers(1, 40), st.integers(1, 70), st.integers(1, 150), st.booleans())
def test_matrix_products(native, stored, seed, rows, outputs, inputs, biased):
    rng = np.random.default_rng(seed)
    tolerance = 3e-4 if stored == "int8" else 2e-5  # its inputs are rounded to 16 bits
    x, scale = normal(rng, rows, inputs), normal(rng, inputs)
    norm, torch_norm = Norm(scale, 1e-5), Norm(torch.tensor(scale), 1e-5)
    ours, theirs = both_matrices(native, rng, outputs, inputs, stored, biased=biased)
    close(native.norm(x, norm), TORCH.norm(torch.tensor(x), torch_norm))
    close(native.linear(x, ours), TORCH.linear(torch.tensor(x), theirs), tolerance)
    close(
        native.linear(x, ours, norm), TORCH.linear(torch.tensor(x), theirs, torch_norm), tolerance
    )
    tokens = rng.integers(0, outputs, rows).tolist()
    close(native.embed(ours, tokens, inputs), TORCH.embed(theirs, tokens, inputs), 0)

    residual = normal(rng, rows, outputs)
    expected = torch.tensor(residual)
    native.add_linear(residual, x, ours)
    TORCH.add_linear(expected, torch.tensor(x), theirs)
    close(residual, expected, tolerance)

    ours, theirs = both_matrices(native, rng, outputs, inputs, stored, gated=True, biased=biased)
    for activation in ("silu", "gelu"):
        expected = TORCH.gated_linear(torch.tensor(x), theirs, torch_norm, activation)
        close(native.gated_linear(x, ours, norm, activation), expected, tolerance)


def test_activations_far_from_zero(native):
    gates = np.array([[-1e4], [-100], [-65], [-20], [0], [20], [65], [100], [1e4]], np.float32)
    weight = Weight(np.concatenate([gates, np.ones_like(gates)]))
    x, norm = np.ones((1, 1), np.float32), np.ones(1, np.float32)
    for activation in ("silu", "gelu"):
        ours = native.gated_linear(x, native.matrix([weight], "gated"), Norm(norm, 0), activation)
        expected = TORCH.gated_linear(
            torch.tensor(x), TORCH.matrix([weight]), Norm(torch.tensor(norm), 0), activation
        )
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-7)


def test_every_finite_float16_is_widened_exactly(native):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves), None]
    out = native.linear(np.ones((1, 1), np.float32), native.matrix([Weight(halves)]))
    assert np.array_equal(out[0], halves[:, 0].astype(np.float32))


@pytest.mark.parametrize("stored", FORMATS)
def test_a_rows_result_is_the_same_to_the_bit_in_any_company(native, stored):
    rng = np.random.default_rng(0)
    matrix, _ = both_matrices(native, rng, 40, 3000, stored)
    x = normal(rng, 100, 3000)  # several blocks of rows
    together = native.linear(x, matrix)
    for rows in range(1, 15):
        assert np.array_equal(native.linear(x[-rows:], matrix), together[-rows:])


def random_layout(rng, kv_heads, head_dim):
    """A prompt's chunk, or beams whose tails share some slots."""
    trunk, rows = rng.integers(1, 120), rng.integers(1, 20)
    kv = normal(rng, 2, 2, kv_heads, 200, head_dim)
    if rng.random() < 0.4:
        trunks = np.arange(trunk, trunk + rows, dtype=np.int32)
        return Layout(kv, trunks, np.zeros(rows, np.int32), np.zeros((rows, 0), np.int32))
    slots = rng.permutation(np.arange(trunk, 200))
    depths = rng.integers(1, 9, rows).astype(np.int32)
    tails = np.zeros((rows, depths.max()), np.int32)
    for row, depth in enumerate(depths):
        tails[row, :depth] = [slots[20 + 3 * level + rng.integers(3)] for level in range(depth)]
        tails[row, depth - 1] = slots[row]
    return Layout(kv, np.full(rows, trunk, np.int32), depths, tails)


@settings(max_examples=80)
@given(
    seed=seeds,
    caches=st.integers(1, 3),
    kv_heads=st.integers(1, 3),
    group=st.sampled_from([1, 2, 3, 7, 18]),
    head_dim=st.sampled_from([2, 10, 64]),
    window=st.sampled_from([None, 1, 3, 40]),
    normed=st.booleans(),
)
def test_attention(native, seed, caches, kv_heads, group, head_dim, window, normed):
    rng = np.random.default_rng(seed)
    layouts = [random_layout(rng, kv_heads, head_dim) for _ in range(caches)]
    torch_layouts = [layout._replace(kv=torch.tensor(layout.kv)) for layout in layouts]
    rows = sum(len(layout.trunks) for layout in layouts)
    qkv = normal(rng, rows, (group + 2) * kv_heads * head_dim)
    angles, scales = normal(rng, rows, head_dim // 2), normal(rng, 2, head_dim)

    def run(kernels, layouts, array):
        norms = tuple(Norm(array(scale), 1e-6) for scale in scales) if normed else None
        attention = Attention(1, group * kv_heads, 0.3, window, norms)
        attend = kernels.attention(layouts)
        return attend(array(qkv), attention, array(np.cos(angles)), array(np.sin(angles)))

    close(run(native, layouts, np.copy), run(TORCH, torch_layouts, torch.tensor))
    for ours, theirs in zip(layouts, torch_layouts, strict=True):
        close(ours.kv, theirs.kv)


@pytest.mark.parametrize("width", [1, 7, 513, 150_000])
def test_normalizers(native, width):
    scores = normal(np.random.default_rng(0), 3, width) * np.float32([[0.1], [5], [300]])
    expected = TORCH.logits(torch.tensor(scores).double()).normalizers
    np.testing.assert_allclose(native.logits(scores).normalizers, expected, rtol=3e-7, atol=1e-6)


def test_wrong_shapes_and_types_are_refused_at_the_boundary(native):
    rng = np.random.default_rng(0)
    matrix, _ = both_matrices(native, rng, 20, 8, "bfloat16")
    x = normal(rng, 2, 8)
    for wrong in (x[:, :7].copy(), x.astype(float), x[:, ::-1], x[:0], x[0]):
        with pytest.raises(ValueError, match=r"wrong type or shape|contiguous|empty"):
            native.linear(wrong, matrix)
    with pytest.raises(ValueError, match="panels has the wrong"):
        native.add_linear(normal(rng, 2, 40), x, matrix)
    with pytest.raises(ValueError, match="norm has the wrong"):
        native.linear(x, matrix, Norm(x[0, :3], 0))


@pytest.mark.parametrize(
    ("layer", "trunk", "depth", "slot"),
    [(1, 2, 1, 3), (0, 5, 0, 3), (0, -1, 1, 3), (0, 0, 0, 3), (0, 2, 2, 3), (0, 2, 1, 4)],
)
def test_indices_outside_the_cache_are_refused_at_the_boundary(native, layer, trunk, depth, slot):
    kv, angle = np.zeros((1, 2, 1, 4, 2), np.float32), np.ones((1, 1), np.float32)
    attend = native.attention(
        [Layout(kv, np.int32([trunk]), np.int32([depth]), np.int32([[slot]]))]
    )
    with pytest.raises(ValueError, match=r"outside the cache|no such layer"):
        attend(np.ones((1, 6), np.float32), Attention(layer, 1, 1.0, None, None), angle, angle)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_thread_pool_serves_several_callers_and_survives_a_fork():
    rng, best = np.random.default_rng(0), _native.instruction_sets()[0]
    matrix, _ = both_matrices(NativeKernels(best, 1), rng, 300, 64, "float32")
    x = normal(rng, 5, 64)
    expected = NativeKernels(best, 1).linear(x, matrix)

    def always_right(threads):
        kernels = NativeKernels(best, threads)
        return all(np.array_equal(kernels.linear(x, matrix), expected) for _ in range(200))

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(always_right, [2, 3, 8]))
    if (child := os.fork()) == 0:
        os._exit(0 if always_right(2) else 1)
    assert os.waitpid(child, 0)[1] == 0
