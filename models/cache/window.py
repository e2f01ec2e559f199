"""What a cache of fixed size forgets: the oldest tokens after the first few (Xiao et al. 2023)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from beamchat.models.logits import Floats
from beamchat.models.rope import Rope

FIRST_TOKENS = 4  # models park spare attention on these, and go wrong without them


@dataclass(frozen=True)
class Window:
    """When to forget depends on the count of tokens alone, not on how they were read. So a
    cache that was reused holds what a fresh one would."""

    limit: int  # the most tokens that one sequence holds
    kept: int  # the first tokens, which are never forgotten
    block: int  # how many go at once; each time, the rest have to be moved

    @classmethod
    def of(cls, limit: int, kept: int, untouchable: int = 1) -> "Window | None":
        """None if there is no room to forget anything but the last `untouchable` tokens."""
        block = min((limit - kept) // 4, limit - kept - untouchable)
        return cls(limit, kept, block) if block > 0 else None

    def forgotten(self, tokens: int) -> int:
        """How many have gone once this many have been read."""
        return max(0, -((self.limit - tokens) // self.block)) * self.block


def reverse_rotation(rope: Rope, positions: int) -> tuple[Floats, Floats]:
    """The cosines and sines that move a key back by `positions`."""
    angles = -positions * rope.frequencies.astype(float)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def rotate(keys: Any, cos: Any, sin: Any) -> None:
    """Rotate keys [..., head_dim] in place, in numpy or in torch."""
    pairs = cos.shape[-1]
    first, second = keys[..., :pairs], keys[..., pairs : 2 * pairs]
    first[...], second[...] = first * cos - second * sin, second * cos + first * sin


def rotated_strips(strips: Any, kv_heads: int, cos: Any, sin: Any) -> Any:
    """Rotate one layer's keys as a buffer has them: [layers, heads, slots, width], in which each
    of its `kv_heads` may have been cut into several strips."""
    slots, width = strips.shape[2:]
    keys = strips.reshape(kv_heads, -1, slots, width).swapaxes(1, 2).reshape(kv_heads, slots, -1)
    rotate(keys, cos, sin)
    return keys.reshape(kv_heads, slots, -1, width).swapaxes(1, 2).reshape(strips.shape)
