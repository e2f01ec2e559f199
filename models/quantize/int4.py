"""The block formats of llama.cpp's Q4_K_M, tensor for tensor, so the size is the same.

The error is smaller because each group's scale is fitted to the inputs that matter most.
"""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from beamchat.models.config import ModelConfig
from beamchat.models.formats import BLOCK_FORMATS, BlockFormat, Blocks, Weight, widen
from beamchat.models.logits import Floats

_WEIGHTS_AT_ONCE = 1 << 17  # what the fit works on stays in the L2 cache
_STRETCHES = np.linspace(-1, 1, 11, dtype=np.float32)  # codes added to a group's range, as tries


def choose_format(config: ModelConfig, name: str, inputs: int) -> BlockFormat | None:
    """Errors cost most in the head, and in the values and the MLP's output of some layers."""
    if name.endswith(".router"):  # one wrong choice of an expert costs more than all its bytes
        return None
    if found := re.search(r"\.(\d+)\.", name):
        layer, layers = int(found[1]), len(config.layers)
        chosen = not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2
        delicate = chosen and name.endswith((*config.names.qkv[2:], config.names.down, ".down"))
    else:
        delicate = config.tie_word_embeddings or not name.endswith(config.names.embeddings)
    # The K formats need rows in multiples of 256, which small models seldom have.
    formats = (BLOCK_FORMATS[n] for n in (("Q6_K", "Q8_0") if delicate else ("Q4_K", "Q5_0")))
    return next((format for format in formats if inputs % format.block_size == 0), None)


def weight_bytes(config: ModelConfig) -> int:
    """Of the matrices, from the config alone, so before they are downloaded."""
    total, unquantized = 0, 4 if config.dtype == "float32" else 2
    for name, outputs, inputs in config.matrices():
        format = choose_format(config, name, inputs)
        total += outputs * (format.row_bytes(inputs) if format else inputs * unquantized)
    return total


def quantize(weight: Weight, format: BlockFormat, importance: Floats, threads: int = 1) -> Weight:
    """`importance` weighs the squared error of each input's weights."""
    outputs, inputs = weight.values.shape
    values = np.zeros((outputs, format.row_bytes(inputs)), np.uint8)
    step = max(1, _WEIGHTS_AT_ONCE // inputs)
    weighing = np.tile(importance, step).reshape(-1, format.group).T.copy()

    def encode(start: int) -> None:
        groups = widen(weight.values[start : start + step]).reshape(-1, format.group)
        blocks = values[start : start + step].reshape(-1, format.block_bytes)
        with np.errstate(all="ignore"):  # a group of zeros has no scale
            _encode(blocks, groups, weighing[:, : len(groups)], format)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(encode, range(0, outputs, step)))
    return Weight(values, weight.bias, format=format)


def _encode(blocks: Blocks, groups: Floats, weighing: Floats, format: BlockFormat) -> None:
    shifted = format.scales(blocks).offset is not None
    low = 0 if shifted else -(1 << format.bits - 1)
    high = low + (1 << format.bits) - 1
    fitted = _fit(groups.T.copy(), weighing, low, high)
    _store_scales(blocks, format, *(each.reshape(len(blocks), -1) for each in fitted))

    scales, offsets = format.group_scales(blocks)  # as they were rounded
    grouped = groups.reshape(len(blocks), -1, format.group)
    steps = (grouped if offsets is None else grouped - offsets) * np.where(scales, 1 / scales, 0)
    integers = np.rint(steps).clip(low, high).astype(np.int8)
    codes = (integers.view(np.uint8) + np.uint8(format.zero)).reshape(len(blocks), -1)
    for start, bits, run in format.planes:
        fields = (codes & (1 << bits) - 1).reshape(len(blocks), -1, 8 // bits, run)
        packed = np.bitwise_or.reduce([fields[:, :, i] << i * bits for i in range(8 // bits)])
        blocks[:, start : start + packed[0].size] = packed.reshape(len(blocks), -1)
        codes = codes >> bits % 8


def _fit(x: Floats, weighing: Floats, low: int, high: int) -> tuple[Floats, Floats]:
    """For each column of `x` [group, groups], a scale and, if `low` is 0, an offset.

    Each try rounds to a slightly different grid, and then fits by weighted least squares.
    """
    smallest, largest = np.minimum(x.min(axis=0), 0), x.max(axis=0)
    if low:  # the extreme value takes the extreme code, of which the negative side has one more
        from_base, reach, codes = x, np.where(-smallest > largest, smallest, largest), low
    else:
        from_base, reach, codes = x - smallest, largest - smallest, high
    total, sum_x = weighing.sum(axis=0), np.einsum("ij,ij->j", weighing, x)
    best_gain, best_scale, best_offset = np.zeros((3, x.shape[1]), np.float32)
    for stretch in _STRETCHES:
        q = from_base * ((codes + stretch) / reach)
        np.rint(q, out=q).clip(low, high, out=q)
        weighed = weighing * q
        sum_qq, sum_qx = np.einsum("ij,ij->j", weighed, q), np.einsum("ij,ij->j", weighed, x)
        sum_q = offset = np.zeros_like(total)
        if not low:
            sum_q = weighed.sum(axis=0)
            spread = total * sum_qq - sum_q * sum_q
            offset = np.where(spread > 0, (sum_qq * sum_x - sum_q * sum_qx) / spread, smallest)
            offset = offset.clip(max=0)  # the format holds no positive one
        scale = np.where(sum_qq > 0, (sum_qx - offset * sum_q) / sum_qq, 0)
        gain = scale * sum_qx + offset * sum_x  # what the fit takes off the squared error
        better = gain > best_gain
        for best, new in ((best_gain, gain), (best_scale, scale), (best_offset, offset)):
            np.copyto(best, new, where=better)
    return np.where(np.isfinite(sum_x), best_scale, np.nan), best_offset


def _store_scales(blocks: Blocks, format: BlockFormat, scales: Floats, offsets: Floats) -> None:
    if format.name == "Q4_K":
        for kind, of_groups in enumerate((scales.clip(min=0), -offsets)):
            first, rest = np.split(_store_block_scale(blocks, 2 * kind, of_groups, 63), 2, axis=1)
            blocks[:, 4 + 4 * kind : 8 + 4 * kind] = first | rest >> 4 << 6
            blocks[:, 12:16] |= (rest & 15) << 4 * kind
    elif format.name == "Q6_K":
        blocks[:, 192:208] = _store_block_scale(blocks, 208, scales, 127)
    else:  # Q5_0 and Q8_0 have one group
        blocks[:, :2] = scales.astype(np.float16).view(np.uint8)


def _store_block_scale(blocks: Blocks, start: int, of_groups: Floats, most: int) -> Blocks:
    """Returns the groups' multipliers, the largest of which is `most`."""
    scale = (np.abs(of_groups).max(axis=1, keepdims=True) / most).astype(np.float16)
    blocks[:, start : start + 2] = scale.view(np.uint8)
    multipliers: Floats = np.rint(of_groups / scale.astype(np.float32))
    return multipliers.clip(-most, most).astype(np.int8).view(np.uint8)
