"""What the tests of the C kernels share."""

import numpy as np
import torch
from hypothesis import strategies as st

from beamchat.models.kernels.reference import TorchKernels

TORCH = TorchKernels("cpu", "float32")
seeds = st.integers(0, 2**32)


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def as_tensor(array):
    return torch.tensor(array).float()


def close(ours, expected, tolerance=2e-5):
    scale = max(1, expected.abs().max().item())
    np.testing.assert_allclose(ours, expected.numpy(), atol=tolerance * scale, rtol=0)


def as_quantised(x):
    """The inputs as the kernels round them, so that no wide tolerance hides a fault."""
    chunks = x.reshape(len(x), -1, 32)
    scales = np.abs(chunks).max(axis=2, keepdims=True) / 127
    return (np.rint(chunks / scales) * scales).reshape(x.shape)
