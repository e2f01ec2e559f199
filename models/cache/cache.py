"""The keys and values of one search, in a buffer that is allocated once.

A sequence is a prefix, a trunk and a tail. The *prefix* is what other searches have read already:
segments of their buffers, which live on for as long as any cache refers to them. The *trunk*, the
first slots of this buffer, holds the rest of the prompt and every token that all rows share.
Each row has a *tail*: the list of the further slots that hold the rest of it. Rows with a common
ancestor share its slots, so reordering the beams rewrites those lists and moves no key or value.
"""

import itertools
import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from beamchat.models.cache.window import Window, reverse_rotation, rotated_strips
from beamchat.models.config import ModelConfig
from beamchat.models.kernels.protocol import MAX_SEGMENTS, Array, Kernels, Layout, Segment

Tail = tuple[int, ...]
Slots = NDArray[np.int32]

MIN_SHARED = 64  # tokens; fewer are quicker to copy than to keep apart


class Buffer:
    def __init__(self, kv: Array) -> None:
        self.kv = kv  # [layers, 2, kv_heads, slots, head_dim]
        self.touched = 0  # slots ever written
        self.readers: WeakKeyDictionary[Cache, int] = WeakKeyDictionary()  # and their slots

    @property
    def slot_bytes(self) -> int:
        return math.prod(self.kv[:, :, :, :1].shape) * int(self.kv.itemsize)

    @property
    def nbytes(self) -> int:
        """Memory in use. The system gives a CPU's buffer its pages as they are written."""
        on_cpu = str(getattr(self.kv, "device", "cpu")) == "cpu"
        return self.slot_bytes * int(self.touched if on_cpu else self.kv.shape[3])


Extent = tuple[Buffer, int]  # its first slots


class Cache:
    def __init__(
        self, config: ModelConfig, kernels: Kernels, slots: int, window: Window | None = None
    ) -> None:
        self.slots = slots
        self.window = window
        self.kv = kernels.empty(config.cache_shape(slots))
        self.tokens: list[int] = []  # up to the trunk's end, with those that have been forgotten
        self.forgotten = 0
        self._config = config
        self._kernels = kernels
        self._tails: list[Tail] = [()]
        self._token_in: dict[int, int] = {}  # for each slot of a tail
        self._buffer = Buffer(self.kv)
        self._prefix: list[Extent] = []
        self._committed = 0  # tokens of the trunk that an interruption can't have spoiled

    @property
    def trunk(self) -> int:
        """The number of slots that the trunk fills."""
        return len(self.tokens) - self.forgotten - self.shared

    @property
    def shared(self) -> int:
        """The number of tokens in the prefix."""
        return sum(length for _, length in self._prefix)

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer, _ in self._prefix] + [self._buffer]

    @property
    def allocations(self) -> dict[object, int]:
        """The bytes of each thing that it keeps alive. Other caches may hold some of them too."""
        return {buffer: buffer.nbytes for buffer in self.buffers}

    @property
    def nbytes(self) -> int:
        """Of its own buffer."""
        return self._buffer.nbytes

    def segments(self) -> list[Array]:
        """The keys and values up to the trunk's end, in order."""
        return [buffer.kv[:, :, :, :length] for buffer, length in self._extents(len(self.tokens))]

    # Reading tokens: the model asks for a layout, fills it, and commits.

    def append(self, tokens: Sequence[int]) -> Layout:
        """Lengthen the trunk by as many of `tokens` as fit before something must be forgotten."""
        self._make_room(1)
        start = self.trunk
        count = min(len(tokens), (self.window.limit if self.window else self.slots) - start)
        self._touch(start + max(count, 1))
        self.tokens += tokens[:count]
        trunks = np.arange(start + 1, start + count + 1, dtype=np.int32)
        return self._layout(trunks, np.zeros(count, np.int32), np.zeros((count, 0), np.int32))

    def grow(self, rows: Sequence[Sequence[int]]) -> tuple[Layout, list[int], list[int]]:
        """Add `rows[i]` to row i's tail. Where rows are alike, a token is laid out only once.

        Returns the layout, its tokens, and for each token of `rows` its place among them.
        """
        self._make_room(max(len(t) + len(row) for t, row in zip(self._tails, rows, strict=False)))
        free = (slot for slot in itertools.count(self.trunk) if slot not in self._token_in)
        new: list[Tail] = []
        place_of: dict[tuple[Tail, int], int] = {}  # by the slot before, and the token
        places = []
        for index, row in enumerate(rows):
            tail = self._tails[index]
            for token in row:
                place = place_of.setdefault((tail[-1:], token), len(new))
                if place == len(new):
                    new.append((*tail, next(free)))
                    self._token_in[new[-1][-1]] = token
                tail = new[place]
                places.append(place)
            self._tails[index] = tail
        self._touch(new[-1][-1] + 1)
        depths = np.array([len(tail) for tail in new], np.int32)
        tails = np.zeros((len(new), depths.max()), np.int32)
        for padded, tail in zip(tails, new, strict=True):
            padded[: len(tail)] = tail
        layout = self._layout(np.full(len(new), self.trunk, np.int32), depths, tails)
        return layout, [self._token_in[tail[-1]] for tail in new], places

    def commit(self) -> None:
        """What was laid out has been computed."""
        self._committed = len(self.tokens)

    def recover(self) -> None:
        """After an interruption, at any point, keep only what is certainly whole."""
        self._truncate(self._committed)

    def reorder(self, parents: Sequence[int]) -> None:
        """Row i becomes what row `parents[i]` was. What all rows then share joins the trunk."""
        tails = self._tails = [self._tails[parent] for parent in parents]
        self._token_in = {slot: self._token_in[slot] for slot in set().union(*tails)}
        first = min(tails)
        self._settle(first[: shared_length(first, max(tails))])

    # Reuse by another prompt.

    def reusable(self, prompt: Sequence[int], window: Window | None) -> int:
        """How many of the prompt's first tokens are here just as a new cache would have them."""
        return self._valid(self._longest_match(prompt)[0], window)

    def shareable(self, prompt: Sequence[int]) -> int:
        """How many of the prompt's first tokens `start_from` this cache would not copy."""
        return sum(length for _, length in self._lendable(shared_length(self.tokens, prompt)))

    def can_rewind(self, count: int, slots: int) -> bool:
        """Whether it could keep `count` tokens and grow to `slots`, sparing what others read."""
        shared = min(self.shared, count)
        lent = max(self._buffer.readers.values(), default=0)
        return lent <= count - shared and slots <= shared + self.slots

    def rewind(self, prompt: Sequence[int], window: Window | None) -> None:
        """Keep what is reusable, and drop the rest."""
        count, tail = self._longest_match(prompt)
        count = self._valid(count, window)
        if count > len(self.tokens):
            self._tails = [tail[: count - len(self.tokens)]]
            self.reorder([0])
        self._truncate(count)
        self.window = window

    def start_from(self, other: "Cache", prompt: Sequence[int], *, share: bool = True) -> None:
        """Start this empty cache with what is reusable in `other`, which is left as it is.

        Forgetting moves keys, so neither may ever have a window if they `share`.
        """
        count, tail = other._longest_match(prompt)
        count = other._valid(count, self.window)
        forgotten = other.forgotten if count > other._kept else 0
        self._set_prefix(other._lendable(count) if share else [])
        filled = 0
        with self._kernels.running():
            for buffer, length in other._extents(count - forgotten)[len(self._prefix) :]:
                self.kv[:, :, :, filled : filled + length] = buffer.kv[:, :, :, :length]
                filled += length
            if tail := tail[: count - forgotten - self.shared - filled]:
                self.kv[:, :, :, filled : filled + len(tail)] = other.kv[:, :, :, self._index(tail)]
        self.restore(prompt[:count], forgotten)

    def restore(self, tokens: Sequence[int], forgotten: int) -> None:
        """Declare that the trunk has been filled from elsewhere."""
        self.tokens, self.forgotten = list(tokens), forgotten
        self._touch(self.trunk)
        self.commit()

    def _longest_match(self, prompt: Sequence[int]) -> tuple[int, Tail]:
        count = shared_length(self.tokens, prompt)
        if count < len(self.tokens):
            return count, ()
        rest = prompt[count:]
        return max(
            (count + shared_length([self._token_in[slot] for slot in tail], rest), tail)
            for tail in self._tails
        )

    def _valid(self, count: int, window: Window | None) -> int:
        """Of `count` matching tokens, those that saw what they would have seen under `window`."""
        if not self.forgotten:
            return min(count, window.limit) if window else count
        same_losses = window == self.window and window and window.forgotten(count + 1)
        return count if same_losses and same_losses >= self.forgotten else min(count, self._kept)

    def _extents(self, count: int) -> list[Extent]:
        """Where the first `count` tokens that it holds lie, as far as the trunk's end."""
        extents = []
        for buffer, length in (*self._prefix, (self._buffer, self.trunk)):
            if (length := min(length, count)) > 0:
                extents.append((buffer, length))
                count -= length
        return extents

    def _lendable(self, count: int) -> list[Extent]:
        extents = self._extents(count)[:MAX_SEGMENTS]
        return list(itertools.takewhile(lambda extent: extent[1] >= MIN_SHARED, extents))

    def _set_prefix(self, extents: list[Extent]) -> None:
        for buffer, length in extents:
            buffer.readers[self] = length
        before, self._prefix = self._prefix, extents
        for buffer, _ in before[len(extents) :]:
            del buffer.readers[self]

    def _layout(self, trunks: Slots, depths: Slots, tails: Slots) -> Layout:
        prefix = tuple(Segment(buffer.kv, length) for buffer, length in self._prefix)
        return Layout(self.kv, trunks, depths, tails, prefix)

    @property
    def _kept(self) -> int:
        return self.window.kept if self.window else 0

    # Moving slots.

    def _truncate(self, count: int) -> None:
        self._committed = count
        self._set_prefix(self._extents(min(count, self.shared)))
        del self.tokens[count:]
        self._tails, self._token_in = [()], {}
        if count <= self._kept:
            self.forgotten = 0

    def _settle(self, shared: Tail) -> None:
        """Move slots to the trunk's end, swapping them with any other tails' that are there."""
        if not shared:
            return
        end = range(self.trunk, self.trunk + len(shared))
        displaced = [slot for slot in end if slot in self._token_in and slot not in shared]
        vacated = [slot for slot in shared if slot not in end]
        moves = dict(zip([*shared, *displaced], [*end, *vacated], strict=False))
        moves = {old: new for old, new in moves.items() if old != new}
        if moves:
            with self._kernels.running():
                old, new = self._index(list(moves)), self._index(list(moves.values()))
                self.kv[:, :, :, new] = self.kv[:, :, :, old]
        self.tokens += [self._token_in.pop(slot) for slot in shared]
        self._tails = [tail[len(shared) :] for tail in self._tails]
        if displaced:
            self._rename(moves)
        self.commit()

    def _make_room(self, depth: int) -> None:
        """Forget the oldest tokens until a tail this deep fits. Positions are counted within the
        cache, so the keys that move back are turned back too."""
        while (window := self.window) and self.trunk + depth > window.limit:
            self._committed = min(self._committed, window.kept)
            start, end = window.kept + window.block, max([self.trunk - 1, *self._token_in]) + 1
            with self._kernels.running():
                survivors = self._index(range(start, end))
                config, freed = self._config, slice(window.kept, end - window.block)
                for place, layer in zip(config.cache_places, config.attention_layers, strict=True):
                    kv, moved = self.kv[place], self.kv[place][:, :, :, survivors]
                    angles = map(self._kernels.array, reverse_rotation(layer.rope, window.block))
                    kv[:, 0, :, freed] = rotated_strips(moved[:, 0], layer.kv_heads, *angles)
                    kv[:, 1, :, freed] = moved[:, 1]
            self._rename({slot: slot - window.block for slot in self._token_in})
            self.forgotten += window.block
            self.commit()

    def _rename(self, moves: dict[int, int]) -> None:
        self._tails = [tuple(map(moves.get, tail, tail)) for tail in self._tails]
        self._token_in = {moves.get(slot, slot): t for slot, t in self._token_in.items()}

    def _touch(self, slots: int) -> None:
        if slots > self.slots:
            raise ValueError(f"a cache of {self.slots} slots was asked to hold {slots}")
        self._buffer.touched = max(self._buffer.touched, slots)

    def _index(self, slots: Sequence[int]) -> object:
        return self._kernels.array(np.array(slots, np.int64))


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
