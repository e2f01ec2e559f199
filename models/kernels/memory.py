"""Memory straight from the system, so that we choose its page size."""

import math
import mmap
import sys
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_ARENA_BYTES = 256 << 20
_CACHE_LINE = 64
_RECYCLED_BYTES = range(128 << 10, 256 << 20)  # malloc keeps smaller arrays; the most that we keep


def sparse_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array that takes memory only where it is written: a cache is seldom filled."""
    pages = _pages(math.prod(shape) * dtype.itemsize, "MADV_NOHUGEPAGE")
    return pages.view(dtype).reshape(shape)


class Arena:
    """Weights end to end on huge pages, in the order of their use, so a step is one long read."""

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._free):
            self._free = _pages(max(size, _ARENA_BYTES), "MADV_HUGEPAGE")
        taken, self._free = self._free[:size], self._free[size + -size % _CACHE_LINE :]
        return taken.view(dtype).reshape(shape)


class Recycler:
    """Arrays that take the memory of dead ones. A hybrid keeps replacing its states, and fresh
    pages would cost several times as much as filling them."""

    def __init__(self) -> None:
        self._free: dict[int, list[memoryview]] = defaultdict(list)

    def array(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        size = math.prod(shape) * 4
        if size not in _RECYCLED_BYTES:
            return np.empty(shape, np.float32)
        free = self._free[size]
        pages = free.pop() if free else _pages(size, "MADV_HUGEPAGE").data
        array = np.frombuffer(pages, np.float32)  # its views keep it alive
        weakref.finalize(array, self._keep, pages)
        return array.reshape(shape)

    def _keep(self, pages: memoryview) -> None:
        free = self._free[len(pages)]
        if (len(free) + 1) * len(pages) in _RECYCLED_BYTES:
            free.append(pages)


def _pages(size: int, advice: str) -> NDArray[np.uint8]:
    if sys.platform == "win32":  # its mmap is shared memory, but large zeros are untouched pages
        zeros = np.zeros(size + _CACHE_LINE, np.uint8)
        return zeros[-zeros.ctypes.data % _CACHE_LINE :][:size]
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError from error
    with suppress(AttributeError, OSError):  # only Linux takes such advice
        pages.madvise(getattr(mmap, advice))
    return np.frombuffer(pages, np.uint8)
