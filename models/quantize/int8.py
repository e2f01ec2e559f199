"""int8 weights with a scale for each group of inputs."""

import numpy as np

from beamchat.models.formats import Weight, widen

GROUP = 64  # as in kernels.h
_ROWS_AT_ONCE = 1024


def quantize(weight: Weight) -> Weight:
    """The inputs are padded with zeros to whole groups."""
    outputs, inputs = weight.values.shape
    groups = -(-inputs // GROUP)
    values = np.empty((outputs, groups, GROUP), np.int8)
    scales = np.empty((outputs, groups), np.float32)
    for start in range(0, outputs, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        exact = np.pad(widen(weight.values[rows]), [(0, 0), (0, -inputs % GROUP)])
        exact = exact.reshape(-1, groups, GROUP)
        scales[rows] = np.maximum(np.abs(exact).max(axis=2), 1e-30) / 127
        values[rows] = np.rint(exact / scales[rows, :, None])
    return Weight(values.reshape(outputs, -1), weight.bias, scales)
