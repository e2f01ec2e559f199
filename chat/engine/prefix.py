"""Hands out caches that already hold as much of a prompt as any earlier search has read."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from beamchat.chat.errors import UsageError
from beamchat.models.cache.cache import Cache
from beamchat.models.cache.window import Window
from beamchat.models.protocol import BeamCache
from beamchat.models.transformer import Transformer

_MOST_ENTRIES = 16  # each is matched against every prompt
_SLOT_STEP = 1024  # room to spare lets a chat's next turns go on in the same buffer


@dataclass(frozen=True, kw_only=True)
class CacheSpec:
    """What a search asks of its cache."""

    prompt: Sequence[int]
    new_tokens: int
    live_rows: int
    rows: int
    tail: int
    kept: int  # the prompt's first tokens, which a budget must not forget


class Caches(Protocol):
    def acquire(self, need: CacheSpec, in_use: Sequence[Any]) -> BeamCache:
        """A cache that holds some start of the prompt, short of its last token.

        The caches `in_use` may be copied from; they must not change meanwhile.
        """

    def release(self, cache: Any, need: CacheSpec, *, whole: bool) -> None:
        """Take a cache back. It is not `whole` if its search was interrupted."""


class PrefixStore:
    """Keeps the latest cache, and `spare_bytes` of earlier ones, least recently used out first."""

    def __init__(self, model: Transformer, spare_bytes: int, kv_budget: int | None) -> None:
        self._model = model
        self._spare_bytes = 0 if kv_budget else spare_bytes
        self._kv_budget = kv_budget
        self._idle: dict[Cache, int] = {}  # oldest first, each with the length of its prompt
        self._returned: deque[tuple[Cache, int]] = deque()  # on their way there
        self._lock = threading.Lock()

    def acquire(self, need: CacheSpec, in_use: Sequence[Cache]) -> Cache:
        slots, window = self._size(need)
        known = need.prompt[:-1]  # the last token is read again, for its logits
        with self._lock:
            self._take_back()
            matches = {c: c.reusable(known, window) for c in [*reversed(self._idle), *in_use]}
            donor = max(matches, key=matches.__getitem__, default=None)
            # Take the donor's buffer over if the prompt carries on from its own, or if it would
            # be dropped anyway. Otherwise copy, since its prompt may come again.
            if donor in self._idle and (
                matches[donor] >= self._idle[donor] or donor.nbytes > self._spare_bytes
            ):
                del self._idle[donor]
                if donor.slots >= slots:
                    donor.rewind(known, window)
                    return donor
            self._evict(latest=0)
            spare = 0 if self._kv_budget else -slots % _SLOT_STEP
            cache = self._model.init_cache(slots + spare, window)
            if donor:
                cache.copy_from(donor, known)
            return cache

    def release(self, cache: Cache, need: CacheSpec, *, whole: bool) -> None:
        if not whole:
            cache.recover()
        self._returned.append((cache, len(need.prompt)))
        # Never wait: the garbage collector may close a dropped stream on the lock's own thread.
        if self._lock.acquire(blocking=False):
            try:
                self._take_back()
            finally:
                self._lock.release()

    def _take_back(self) -> None:
        while self._returned:
            cache, prompt_length = self._returned.popleft()
            self._idle[cache] = prompt_length
            self._evict(latest=1)

    def _evict(self, latest: int) -> None:
        """Drop the oldest until all but the `latest` are within the limits."""
        earlier = list(self._idle)[: len(self._idle) - latest]
        while len(earlier) > _MOST_ENTRIES or sum(c.nbytes for c in earlier) > self._spare_bytes:
            del self._idle[earlier.pop(0)]

    def _size(self, need: CacheSpec) -> tuple[int, Window | None]:
        length = len(need.prompt) + need.new_tokens
        other_tails = (need.rows - 1) * need.tail
        if not self._kv_budget:
            return length + other_tails, None
        limit = min(self._kv_budget - other_tails, self._model.context)
        window = Window.of(limit, need.kept, need.tail)
        if window is None and length > limit:
            least = min(need.kept + need.tail + 4, length)
            why = (
                f"its first {need.kept:,} tokens are kept, and {need.rows} candidates can differ "
                f"in {need.tail:,} each"
            )
            bound = "--max-lag" if need.tail < need.new_tokens else "--max-new-tokens"
            fewer = f"shorten the system prompt, or lower --beams or {bound}."
            if least > self._model.context:
                raise UsageError(
                    f"This search can't fit the model's context of {self._model.context:,}: "
                    f"{why}.\nTo make it fit, {fewer}"
                )
            raise UsageError(
                f"This search needs a --kv-budget of at least {least + other_tails}, "
                f"not {self._kv_budget}: {why}.\nRaise it, or {fewer}"
            )
        return self._kv_budget, window
