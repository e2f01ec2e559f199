"""Each C kernel, on each instruction set that this CPU runs, against the torch one."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.models.formats import BLOCK_FORMATS, Weight
from beamchat.models.kernels import _native
from beamchat.models.kernels.native import NativeKernels
from beamchat.models.kernels.protocol import Attention, Layout, Norm, Segment
from beamchat.models.quantize.int8 import quantize
from support.kernels import TORCH, as_quantised, as_tensor, close, normal, seeds
from support.weights import random_blocks

FORMATS = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16")}
FORMATS["int8"] = torch.float32  # before it is quantised
names = st.sampled_from(list(BLOCK_FORMATS))


def both_matrices(native, rng, outputs, inputs, stored, *, gated=False, biased=False):
    outputs *= 2 if gated else 1
    values = torch.tensor(normal(rng, outputs, inputs) / inputs**0.5).to(FORMATS[stored])
    values = (values.view(torch.uint16) if stored == "bfloat16" else values).numpy()
    weight = exact = Weight(values, normal(rng, outputs) if biased else None)
    if stored == "int8":
        weight = quantize(weight)
        exact = Weight(weight.floats()[:, :inputs].copy(), weight.bias)
    role = "gated" if gated else "table"
    halves = [slice(outputs // 2), slice(outputs // 2, None)] if gated else [slice(None)]
    return native.matrix([*map(weight.rows, halves)], role), TORCH.matrix([exact], role)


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
    after = normal(rng, outputs)
    for by, torch_by in ((None, None), (Norm(after, 1), Norm(torch.tensor(after), 1))):
        native.add_linear(residual, x, ours, by, 0.22)
        TORCH.add_linear(expected, torch.tensor(x), theirs, torch_by, 0.22)
        close(residual, expected, tolerance)

    ours, theirs = both_matrices(native, rng, outputs, inputs, stored, gated=True, biased=biased)
    for activation in ("silu", "gelu"):
        expected = TORCH.gated_linear(torch.tensor(x), theirs, torch_norm, activation)
        close(native.gated_linear(x, ours, norm, activation), expected, tolerance)


@pytest.mark.parametrize("name", BLOCK_FORMATS)
@settings(max_examples=6)
@given(seeds, st.integers(1, 20), st.integers(1, 70), st.sampled_from([256, 768]), names)
def test_block_formats(native, name, seed, rows, outputs, inputs, other):
    rng = np.random.default_rng(seed)
    parts = [random_blocks(rng, n, outputs, inputs, inputs**-0.5) for n in (name, other)]
    parts[1] = dataclasses.replace(parts[1], bias=normal(rng, outputs))
    tokens = rng.integers(0, outputs, rows).tolist()
    embedded = native.embed(native.matrix(parts[:1], "table"), tokens, inputs)
    assert np.array_equal(embedded, parts[0].floats()[tokens])

    x = normal(rng, rows, inputs) * rng.choice(np.float32([1, 300]), inputs, p=[0.99, 0.01])
    exact = [Weight(part.floats(), part.bias) for part in (*parts, Weight(normal(rng, 5, inputs)))]
    ours = native.linear(x, native.matrix([*parts, exact[2]]))
    close(ours[:, :-5], TORCH.linear(torch.tensor(as_quantised(x)), TORCH.matrix(exact[:2])), 1e-4)
    close(ours[:, -5:], TORCH.linear(torch.tensor(x), TORCH.matrix(exact[2:])))
    assert np.array_equal(native.linear(x[-1:], native.matrix(parts))[0], ours[-1, :-5])

    x, ones = as_quantised(x), np.ones(inputs, np.float32)
    gated = native.gated_linear(x, native.matrix(parts, "gated"), Norm(ones, 0), "silu")
    norm = Norm(torch.tensor(ones), 0)
    close(gated, TORCH.gated_linear(torch.tensor(x), TORCH.matrix(exact[:2]), norm, "silu"), 1e-4)


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_tiles_that_share_their_unpacking_give_each_row_what_it_gets_alone(native, name):
    """The inputs make two slices and a half, and 103 rows two blocks and a thin tile."""
    rng = np.random.default_rng(0)
    matrix, x = native.matrix([random_blocks(rng, name, 40, 1280, 0.03)]), normal(rng, 103, 1280)
    alone = np.concatenate([native.linear(row[None], matrix) for row in x])
    for rows in (7, 8, 13, 16, 103):
        assert np.array_equal(native.linear(x[:rows], matrix), alone[:rows])


def test_a_matrix_is_packed_in_slabs_by_threads_that_outlive_the_main_one():
    script = """if True:
        import threading, numpy as np
        from beamchat.models.formats import Weight
        from beamchat.models.kernels.native import NativeKernels
        def check():
            threading.main_thread().join()
            values, kernels = np.random.rand(3333, 200).astype("f"), NativeKernels("portable", 3)
            table = kernels.matrix([Weight(values)])
            print(np.array_equal(kernels.embed(table, range(3333), 200), values))
        threading.Thread(target=check).start()
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


@pytest.mark.parametrize("name", BLOCK_FORMATS)
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF])
def test_the_largest_codes_and_inputs_overflow_no_partial_sum(native, name, byte):
    weight = random_blocks(np.random.default_rng(0), name, 3, 256)
    for start, bits, _ in weight.format.planes:
        blocks = weight.values.reshape(-1, weight.format.block_bytes)
        blocks[:, start : start + weight.format.block_size * bits // 8] = byte
    x = np.float32([[1] * 256, [-1] * 256])
    close(native.linear(x, native.matrix([weight])), torch.tensor(x @ weight.floats().T), 1e-4)


@pytest.mark.skipif("avx512" not in _native.instruction_sets(), reason="needs AVX-512 with VNNI")
@pytest.mark.parametrize("name", [*FORMATS, *BLOCK_FORMATS])
def test_avx512_equals_avx2_to_the_bit(name):
    def run(kernels):
        rng = np.random.default_rng(0)
        x, angles = normal(rng, 11, 512), normal(rng, 11, 8)
        if name in FORMATS:
            matrix, _ = both_matrices(kernels, rng, 96, 512, name)
        else:
            matrix = kernels.matrix([random_blocks(rng, name, 96, 512, 0.05)])
        qkv = kernels.linear(x, matrix, Norm(x[0], 1e-5))
        slots = np.arange(70, 81, dtype=np.int32)
        layout = Layout(normal(rng, 1, 2, 1, 90, 16), slots, 0 * slots, np.zeros((11, 0), np.int32))
        out = kernels.attention([layout])(qkv, Attention(0, 4, 0.3, None, None), angles, angles)
        return out.tobytes(), kernels.logits(x).normalizers.tobytes()

    assert run(NativeKernels("avx512", 2)) == run(NativeKernels("avx2", 2))


def test_activations_far_from_zero(native):
    gates = np.array([[-1e4], [-100], [-65], [-20], [0], [20], [65], [100], [1e4]], np.float32)
    parts = [Weight(gates), Weight(np.ones_like(gates))]
    x, norm = np.ones((1, 1), np.float32), np.ones(1, np.float32)
    for activation in ("silu", "gelu"):
        ours = native.gated_linear(x, native.matrix(parts, "gated"), Norm(norm, 0), activation)
        expected = TORCH.gated_linear(
            torch.tensor(x), TORCH.matrix(parts), Norm(torch.tensor(norm), 0), activation
        )
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("activation", ["silu", "gelu", "sigmoid"])
def test_activations_alone(native, activation):
    x = normal(np.random.default_rng(0), 19, 21) * np.logspace(-3, 3, 21, dtype=np.float32)
    expected = TORCH.activate(torch.tensor(x), activation)
    np.testing.assert_allclose(native.activate(x, activation), expected, rtol=1e-5, atol=1e-6)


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
    """A prompt's chunk, samples whose long tails soon part, or beams that share some slots."""
    trunk, rows = rng.integers(1, 120), rng.integers(1, 20)
    kv = normal(rng, 2, 2, kv_heads, 200, head_dim)
    if rng.random() < 0.4:
        trunks = np.arange(trunk, trunk + rows, dtype=np.int32)
        return Layout(kv, trunks, np.zeros(rows, np.int32), np.zeros((rows, 0), np.int32))
    slots = rng.permutation(np.arange(trunk, 200))
    if rng.random() < 0.4:
        rows = rows % 3 + 1
        tails = slots[: len(slots) // rows * rows].reshape(rows, -1).astype(np.int32)
        joint = rng.integers(4)
        tails[:, :joint] = tails[0, :joint]
        depths = rng.integers(5, tails.shape[1] + 1, rows).astype(np.int32)
        return Layout(kv, np.full(rows, trunk, np.int32), depths, tails)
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
    segments=st.integers(0, 3),
    rotated=st.sampled_from([1, 0.5, 0]),
    dtype=st.sampled_from([np.float32, np.float16]),
)
def test_attention(
    native, seed, caches, kv_heads, group, head_dim, window, normed, segments, rotated, dtype
):
    rng = np.random.default_rng(seed)
    shared = normal(rng, segments, 2, 2, kv_heads, 90, head_dim).astype(dtype)
    layouts, torch_layouts = [], []
    for _ in range(caches):
        own = random_layout(rng, kv_heads, head_dim)
        prefix = [(kv, rng.integers(40, 91)) for kv in shared[: rng.integers(segments + 1) + 1]]
        for made, array in (
            (layouts, np.asarray),
            (torch_layouts, as_tensor),
        ):
            in_common = tuple(Segment(array(kv), length) for kv, length in prefix)
            made.append(own._replace(kv=array(own.kv.astype(dtype)), prefix=in_common))
    rows = sum(len(layout.trunks) for layout in layouts)
    qkv = normal(rng, rows, (group + 2) * kv_heads * head_dim)
    angles, scales = normal(rng, rows, int(head_dim // 2 * rotated)), normal(rng, 2, head_dim)

    def run(kernels, layouts, array):
        norms = tuple(Norm(array(scale), 1e-6) for scale in scales) if normed else None
        attention = Attention(1, group * kv_heads, 0.3, window, norms)
        attend = kernels.attention(layouts)
        return attend(array(qkv), attention, array(np.cos(angles)), array(np.sin(angles)))

    tolerance = 3e-3 if dtype == np.float16 else 2e-5  # the new keys and values are rounded
    close(run(native, layouts, np.copy), run(TORCH, torch_layouts, torch.tensor), tolerance)
    for ours, theirs in zip(layouts, torch_layouts, strict=True):
        close(ours.kv, theirs.kv, tolerance)


@settings(max_examples=15)
@given(seeds, st.sampled_from([(1, 2, 10), (2, 1, 256), (2, 3, 16)]), st.sampled_from([None, 5]))
def test_heads_in_strips_with_sinks_and_growth_and_a_layer_that_reads_them(
    native, seed, sizes, window
):
    """Torch is given whole heads, and the C the same keys cut in two, after a layer of others."""
    rng, (buffer_heads, kv_heads, strip) = np.random.default_rng(seed), sizes
    heads, head_dim = 2 * kv_heads, 2 * strip
    whole = random_layout(rng, kv_heads, head_dim)
    rows, angles = len(whole.trunks), normal(rng, len(whole.trunks), 3)
    qkv, queries = normal(rng, rows, 2 * heads * head_dim), normal(rng, rows, heads * head_dim)
    weights, sinks = normal(rng, 3, head_dim), 3 * normal(rng, heads)

    def in_strips(kv):
        strips = kv[1].reshape(2, kv_heads, -1, 2, strip).swapaxes(2, 3)
        strips = strips.reshape(2, -1, buffer_heads, kv.shape[3], strip).swapaxes(0, 1)
        return np.concatenate([np.ones_like(strips[:1]), strips]).copy()

    def run(kernels, array, kv, key_shape):
        *norms, of_values = (Norm(array(weight), 1e-6) for weight in weights)
        storing = Attention(1, heads, 0.1, window, tuple(norms), of_values, key_shape)
        reading = dataclasses.replace(storing, stores=False, sinks=array(sinks), growth=(0.5, 20))
        attend = kernels.attention([whole._replace(kv=kv)])
        rotation = array(np.cos(angles)), array(np.sin(angles))
        return attend(array(qkv), storing, *rotation), attend(array(queries), reading, *rotation)

    stored = torch.tensor(whole.kv)
    expected = torch.cat(run(TORCH, torch.tensor, stored, None))
    for kernels, array in ((native, np.copy), (TORCH, torch.tensor)):
        kv = array(in_strips(whole.kv))
        outputs = run(kernels, array, kv, (kv_heads, head_dim))
        close(np.concatenate([*map(kernels.host, outputs)]), expected)
        close(kv, torch.tensor(in_strips(stored.numpy())))


def test_keys_and_values_are_rounded_to_the_nearest_float16(native):
    exact = normal(np.random.default_rng(0), 64, 3, 64) * np.logspace(-9, 4, 64, dtype=np.float32)
    kv, no_angles = np.zeros((1, 2, 1, 64, 64), np.float16), np.zeros((64, 0), np.float32)
    slots = np.arange(1, 65, dtype=np.int32)
    attend = native.attention([Layout(kv, slots, 0 * slots, np.zeros((64, 0), np.int32))])
    attend(exact.reshape(64, -1), Attention(0, 1, 1.0, None, None), no_angles, no_angles)
    assert np.array_equal(kv[0, :, 0], exact[:, 1:].astype(np.float16).swapaxes(0, 1))


@pytest.mark.parametrize("width", [1, 7, 513, 150_000])
def test_normalizers(native, width):
    scores = normal(np.random.default_rng(0), 3, width) * np.float32([[0.1], [5], [300]])
    expected = TORCH.logits(torch.tensor(scores).double()).normalizers
    np.testing.assert_allclose(native.logits(scores).normalizers, expected, rtol=3e-7, atol=1e-6)


def test_capped_logits(native):
    scores = normal(np.random.default_rng(0), 3, 515) * np.float32([[0.1], [20], [3000]])
    expected, ours = TORCH.logits(torch.tensor(scores), 30), native.logits(scores, 30)
    np.testing.assert_allclose(ours.values, expected.values, atol=1e-5)
    np.testing.assert_allclose(ours.normalizers, expected.normalizers, atol=1e-5)


def test_wrong_shapes_and_types_are_refused_at_the_boundary(native):
    rng = np.random.default_rng(0)
    matrix, _ = both_matrices(native, rng, 20, 8, "bfloat16")
    x = normal(rng, 2, 8)
    for wrong in (x[:, :7].copy(), x.astype(float), x[:, ::-1], x[:0], x[0]):
        with pytest.raises(ValueError, match=r"wrong type or shape|contiguous|empty"):
            native.linear(wrong, matrix)
    with pytest.raises(ValueError, match="out has the wrong"):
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
