"""How weights are stored: as floats, or in blocks of small integers with scales.

Every block format comes down to one formula, with a scale and an offset for each group of inputs:

    weight = scale * integer + offset

A record says where a block keeps these. `Weight.floats` and the native packer both follow it.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from beamchat.models.logits import Floats

BFLOAT16 = np.dtype(np.uint16)  # numpy has no such type, so its bits travel as these
_POWERS = np.ldexp(np.float32(1), np.arange(-128, 128, dtype=np.int32))

Blocks = NDArray[np.uint8]  # [blocks, bytes]


class BitPlane(NamedTuple):
    """Some bits of each of a block's integers. A run of bytes holds `run` integers in its lowest
    bits, the next `run` in the bits above those, and so on."""

    start: int  # in bytes
    bits: int
    run: int


class BlockScales(NamedTuple):
    """A group's scale is its block's times its own multiplier, and likewise its offset."""

    scale: NDArray[np.float16 | np.uint8]  # [blocks, 1]; a byte e stands for 2 ** (e - 128)
    offset: NDArray[np.float16] | None = None
    scale_multipliers: NDArray[np.int8] | None = None  # [blocks, groups]
    offset_multipliers: NDArray[np.int8] | None = None


@dataclass(frozen=True, eq=False)
class BlockFormat:
    name: str
    ggml_type: int
    block_size: int  # weights
    block_bytes: int
    planes: tuple[BitPlane, ...]  # lowest bits first
    scales: Callable[[Blocks], BlockScales]
    zero: int = 0  # the code that stands for the integer 0
    group: int = 32  # weights that share a scale
    codebook: tuple[int, ...] | None = None  # each code's integer, where they are unevenly spaced

    @property
    def bits(self) -> int:
        return sum(plane.bits for plane in self.planes)

    def row_bytes(self, inputs: int) -> int:
        return inputs // self.block_size * self.block_bytes

    def group_scales(self, blocks: Blocks) -> tuple[Floats, Floats | None]:
        """Each group's scale and offset, [blocks, groups, 1]."""
        scale, offset, scale_multipliers, offset_multipliers = self.scales(blocks)
        offsets = None if offset is None else _of_groups(offset, offset_multipliers)
        return _of_groups(scale, scale_multipliers), offsets

    def dequantize(self, blocks: Blocks) -> Floats:
        """[blocks, block_size]"""
        codes = _unpack(blocks, self.block_size, *self.planes)
        integers = np.array(self.codebook, np.int8)[codes] if self.codebook else codes - self.zero
        grouped = integers.view(np.int8).reshape(len(blocks), -1, self.group)
        scales, offsets = self.group_scales(blocks)
        weights = scales * grouped
        if offsets is not None:
            weights += offsets
        return weights.reshape(len(blocks), -1)


@dataclass(frozen=True)
class Weight:
    """A linear layer."""

    values: NDArray[Any]  # [outputs, inputs]; in a block format, [outputs, a row's bytes]
    bias: Floats | None = None  # [outputs]
    scales: Floats | None = None  # [outputs, groups], if the values are int8
    format: BlockFormat | None = None

    @property
    def inputs(self) -> int:
        width: int = self.values.shape[1]
        return width // self.format.block_bytes * self.format.block_size if self.format else width

    def rows(self, index: slice | NDArray[np.intp]) -> Self:
        """The layer that gives only these outputs, in this order."""
        return dataclasses.replace(
            self,
            values=self.values[index],
            bias=None if self.bias is None else self.bias[index],
            scales=None if self.scales is None else self.scales[index],
        )

    def floats(self) -> Floats:
        """[outputs, inputs]"""
        if self.format:
            blocks = self.values.reshape(-1, self.format.block_bytes)
            return self.format.dequantize(blocks).reshape(len(self.values), -1)
        if self.scales is None:
            return widen(self.values)
        exact: Floats = self.values.reshape(*self.scales.shape, -1) * self.scales[..., None]
        return exact.reshape(len(self.values), -1)


def widen(values: NDArray[Any]) -> Floats:
    if values.dtype == BFLOAT16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)


def _unpack(blocks: Blocks, count: int, *planes: BitPlane) -> NDArray[np.uint8]:
    """The `count` codes that `planes` hold in each block."""
    codes, below = np.zeros((len(blocks), count), np.uint8), 0
    for start, bits, run in planes:
        runs = blocks[:, start : start + count * bits // 8].reshape(len(blocks), -1, 1, run)
        shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
        codes |= ((runs >> shifts) & (1 << bits) - 1).reshape(codes.shape) << below
        below += bits
    return codes


def _of_groups(of_block: NDArray[Any], multipliers: NDArray[np.int8] | None) -> Floats:
    wide: Floats = _POWERS[of_block] if of_block.dtype == np.uint8 else of_block.astype(np.float32)
    return (wide if multipliers is None else wide * multipliers)[..., None]


def _half(blocks: Blocks, start: int) -> NDArray[np.float16]:
    return blocks[:, start : start + 2].view(np.float16)


def _scale_first(blocks: Blocks) -> BlockScales:
    return BlockScales(_half(blocks, 0))


def _exponent_first(blocks: Blocks) -> BlockScales:
    return BlockScales(blocks[:, :1])


def _scale_and_offset_first(blocks: Blocks) -> BlockScales:
    return BlockScales(_half(blocks, 0), _half(blocks, 2))


def _q2_k_scales(blocks: Blocks) -> BlockScales:
    low, high = np.split(_unpack(blocks, 32, BitPlane(0, 4, 16)).view(np.int8), 2, axis=1)
    return BlockScales(_half(blocks, 80), -_half(blocks, 82), low, high)


def _q3_k_scales(blocks: Blocks) -> BlockScales:
    multipliers = _unpack(blocks, 16, BitPlane(96, 4, 8), BitPlane(104, 2, 4)).view(np.int8)
    return BlockScales(_half(blocks, 108), None, multipliers - np.int8(32))


def _q4_k_scales(blocks: Blocks) -> BlockScales:
    """Sixteen 6-bit multipliers in three words. The first four of each kind have a byte each;
    the other four have a nibble of the third word, and the top two bits of those bytes."""
    of_scale, of_offset, nibbles = np.ascontiguousarray(blocks[:, 4:16].view(np.uint32).T)

    def eight(first: NDArray[np.uint32], rest: NDArray[np.uint32]) -> NDArray[np.int8]:
        words = first & 0x3F3F3F3F, rest & 0x0F0F0F0F | first >> 2 & 0x30303030
        return np.stack(words, axis=1).view(np.int8)

    multipliers = eight(of_scale, nibbles), eight(of_offset, nibbles >> 4)
    return BlockScales(_half(blocks, 0), -_half(blocks, 2), *multipliers)


def _q6_k_scales(blocks: Blocks) -> BlockScales:
    return BlockScales(_half(blocks, 208), None, blocks[:, 192:208].view(np.int8))


def _iq4_xs_scales(blocks: Blocks) -> BlockScales:
    multipliers = _unpack(blocks, 8, BitPlane(4, 4, 1), BitPlane(2, 2, 1)).view(np.int8)
    return BlockScales(_half(blocks, 0), None, multipliers - np.int8(32))


# As in integers.h.
IQ4_CODEBOOK = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
FP4_CODEBOOK = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # twice the values
_P = BitPlane

# fmt: off
BLOCK_FORMATS = {format.name: format for format in (
    # name, GGUF's number, a block's weights and bytes, its codes, its scales, zero, group
    BlockFormat("Q4_0",    2,  32,  18, (_P(2, 4, 16),), _scale_first, 8),
    BlockFormat("Q4_1",    3,  32,  20, (_P(4, 4, 16),), _scale_and_offset_first),
    BlockFormat("Q5_0",    6,  32,  22, (_P(6, 4, 16), _P(2, 1, 1)), _scale_first, 16),
    BlockFormat("Q5_1",    7,  32,  24, (_P(8, 4, 16), _P(4, 1, 1)), _scale_and_offset_first),
    BlockFormat("Q8_0",    8,  32,  34, (_P(2, 8, 32),), _scale_first), # signed
    BlockFormat("Q2_K",   10, 256,  84, (_P(16, 2, 32),), _q2_k_scales, 0, 16),
    BlockFormat("Q3_K",   11, 256, 110, (_P(32, 2, 32), _P(0, 1, 32)), _q3_k_scales, 4, 16),
    BlockFormat("Q4_K",   12, 256, 144, (_P(16, 4, 32),), _q4_k_scales),
    BlockFormat("Q5_K",   13, 256, 176, (_P(48, 4, 32), _P(16, 1, 32)), _q4_k_scales),
    BlockFormat("Q6_K",   14, 256, 210, (_P(0, 4, 64), _P(128, 2, 32)), _q6_k_scales, 32, 16),
    BlockFormat("IQ4_NL", 20,  32,  18, (_P(2, 4, 16),), _scale_first, codebook=IQ4_CODEBOOK),
    BlockFormat("IQ4_XS", 23, 256, 136, (_P(8, 4, 16),), _iq4_xs_scales, codebook=IQ4_CODEBOOK),
    BlockFormat("MXFP4",  39,  32,  17, (_P(1, 4, 16),), _exponent_first, codebook=FP4_CODEBOOK),
)}
# fmt: on
