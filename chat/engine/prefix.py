"""Hands out caches that already hold as much of a prompt as any earlier search has read."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from beamchat.chat.errors import UsageError
from beamchat.models.cache.cache import Cache
from beamchat.models.cache.hybrid import HybridCache
from beamchat.models.cache.window import Window
from beamchat.models.protocol import BeamCache
from beamchat.models.transformer import PREFILL_CHUNK, Transformer

_MOST_ENTRIES = 16  # each is matched against every prompt
_SLOT_STEP = 1024  # room to spare lets a chat's next turns go on in the same buffer


class SearchTooLarge(UsageError):
    """It is past a limit, so that one for a shorter answer may do."""


@dataclass(frozen=True, kw_only=True)
class CacheSpec:
    """What a search asks of its cache."""

    prompt: Sequence[int]
    reusable: int  # of its tokens; the next one has to be read, for its logits
    new_tokens: int
    live_rows: int
    rows: int
    tail: int
    kept: int  # the prompt's first tokens, which a budget must not forget
    rows_go_on: bool = True  # or every step starts from the prompt again

    @property
    def room(self) -> int:
        """The slots that it may need beyond the prompt's."""
        return self.new_tokens + (self.rows - 1) * self.tail


class Caches(Protocol):
    chunk: int | None  # the most tokens that the model reads into one at a time; None for all
    token_bytes: int  # what a token adds to one, if that is known

    def check(self, spec: CacheSpec) -> None:
        """Refuse a search that no cache could hold. Any thread may ask."""

    def acquire(self, spec: CacheSpec, in_use: Sequence[Any]) -> BeamCache:
        """A cache that holds some start of the prompt's `reusable` tokens.

        The caches `in_use` may be drawn on too.
        """

    def release(self, cache: Any, spec: CacheSpec, *, whole: bool) -> None:
        """Take a cache back. It is not `whole` if its search was interrupted."""


class PrefixStore:
    """Keeps the latest cache, and `spare_bytes` of earlier ones, least recently used out first."""

    def __init__(self, model: Transformer, spare_bytes: int, kv_budget: int | None) -> None:
        self.chunk: int | None = PREFILL_CHUNK
        self.token_bytes = model.init_cache(1).buffers[0].slot_bytes
        self._model = model
        self._spare_bytes = 0 if kv_budget else spare_bytes
        self._kv_budget = kv_budget
        self._idle: dict[Cache, int] = {}  # oldest first, each with the length of its prompt

    def check(self, spec: CacheSpec) -> None:
        self._size(spec)

    def acquire(self, spec: CacheSpec, in_use: Sequence[Cache]) -> Cache:
        cache = self._warmest(spec, in_use)
        if isinstance(cache, HybridCache):
            cache.states.rows_go_on = spec.rows_go_on
        return cache

    def _warmest(self, spec: CacheSpec, in_use: Sequence[Cache]) -> Cache:
        slots, window = self._size(spec)
        known = spec.prompt[: spec.reusable]
        matches = {c: c.reusable(known, window) for c in [*reversed(self._idle), *in_use]}
        donor = max(matches, key=matches.__getitem__, default=None)
        # Take the donor's buffer over if the prompt carries on from its own, or if it would be
        # dropped anyway. Otherwise leave it be, since its prompt may come again.
        if donor in self._idle and (
            matches[donor] >= self._idle[donor] or _bytes_of([donor]) > self._spare_bytes
        ):
            del self._idle[donor]
            if donor.can_rewind(matches[donor], slots):
                donor.rewind(known, window)
                return donor
        self._evict(latest=0)
        if not self._kv_budget:
            slots -= donor.shareable(known) if donor else 0
            slots += -slots % _SLOT_STEP
        cache = self._model.init_cache(slots, window)
        if donor:
            cache.start_from(donor, known, share=not self._kv_budget)
        return cache

    def release(self, cache: Cache, spec: CacheSpec, *, whole: bool) -> None:
        if not whole:
            cache.recover()
        self._idle[cache] = len(spec.prompt)
        self._evict(latest=1)

    def _evict(self, latest: int) -> None:
        """Drop the oldest until all but the `latest` are within the limits."""
        earlier = list(self._idle)[: len(self._idle) - latest]
        while len(earlier) > _MOST_ENTRIES or _bytes_of(earlier) > self._spare_bytes:
            del self._idle[earlier.pop(0)]

    def _size(self, spec: CacheSpec) -> tuple[int, Window | None]:
        if not self._kv_budget:
            return len(spec.prompt) + spec.room, None
        length, other_tails = len(spec.prompt) + spec.new_tokens, spec.room - spec.new_tokens
        limit = min(self._kv_budget - other_tails, self._model.context)
        window = Window.of(limit, spec.kept, spec.tail)
        if window is None and length > limit:
            least = min(spec.kept + spec.tail + 4, length)
            why = (
                f"its first {spec.kept:,} tokens are kept, and {spec.rows} candidates can differ "
                f"in {spec.tail:,} each"
            )
            bound = "--max-lag" if spec.tail < spec.new_tokens else "--max-new-tokens"
            fewer = f"shorten the system prompt, or lower --beams or {bound}."
            if least > self._model.context:
                raise SearchTooLarge(
                    f"This search can't fit the model's context of {self._model.context:,}: "
                    f"{why}.\nTo make it fit, {fewer}"
                )
            raise SearchTooLarge(
                f"This search needs a --kv-budget of at least {least + other_tails}, "
                f"not {self._kv_budget}: {why}.\nRaise it, or {fewer}"
            )
        return self._kv_budget, window


def _bytes_of(caches: Sequence[Cache]) -> int:
    return sum(ChainMap(*(cache.allocations for cache in caches)).values())
