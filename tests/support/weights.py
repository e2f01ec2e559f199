"""Random weights in GGUF's block formats, most of which the `gguf` package can't write."""

import numpy as np

from beamchat.models.formats import BLOCK_FORMATS, Weight

# Where a block's 16-bit floats start, for the formats that have more than one or not first.
HALVES = {"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,)}
HALVES |= dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2))


def random_blocks(rng, name, outputs, inputs, size=1.0):
    """Any bytes are valid codes. The scales are then set so that the weights are about `size`."""
    format = BLOCK_FORMATS[name]
    count = outputs * inputs // format.block_size
    blocks = rng.integers(0, 256, (count, format.block_bytes), np.uint8)

    def scale(by):
        if name == "MXFP4":
            blocks[:, 0] = rng.integers(126, 129, count) + round(np.log2(by))
            return
        for start in HALVES.get(name, (0,)):
            halves = (rng.uniform(-1, 1, (count, 1)) * by).astype(np.float16)
            blocks[:, start : start + 2] = halves.view(np.uint8)

    scale(1)
    scale(size / format.dequantize(blocks).std())
    return Weight(blocks.reshape(outputs, -1), format=format)
