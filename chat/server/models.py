"""The models that requests may name: loaded when one does, and unloaded when others need room."""

import asyncio
import gc
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from beamchat.chat.display.messages import notice
from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.loading import load_engine, load_prompter, open_model, weight_memory
from beamchat.chat.errors import UsageError
from beamchat.chat.openai.replies import JsonObject
from beamchat.chat.options.declarations import ModelOptions
from beamchat.chat.server.settings import ServeSettings
from beamchat.models.aliases import ALIASES


@dataclass(eq=False)
class Served:
    id: str
    options: ModelOptions
    weight_bytes: int
    engine: Engine | None = None
    users: int = 0
    last_used: float = 0.0
    gate: asyncio.Lock = field(default_factory=asyncio.Lock)  # shut while it comes or goes
    freed: asyncio.Event = field(default_factory=asyncio.Event)
    created: int = field(default_factory=lambda: int(time.time()))

    def load(self) -> None:
        self.engine = load_engine(self.options, notice)

    def release(self) -> None:
        self.users -= 1
        self.last_used = time.monotonic()
        self.freed.set()

    def card(self) -> JsonObject:
        return {"id": self.id, "object": "model", "created": self.created, "owned_by": "beamchat"}


class Models:
    """A request's name for one is only ever looked up among those of the command line."""

    def __init__(self, main: ModelOptions, settings: ServeSettings) -> None:
        self._limit = (settings.memory_mb or float("inf")) * 2**20
        self._loading = asyncio.Lock()
        self._by_name: dict[str, Served] = {}
        known: dict[tuple[str, str | None], Served] = {}
        others = replace(main, template_var_optional=True)
        for options in (main, *map(others.with_model, settings.also)):
            checkpoint, backend = open_model(options, lambda _: None)
            typed = (
                f"{options.model}:{options.quantize}" if options.quantize_in_name else options.model
            )
            id = typed if known or options.quantize_in_name else checkpoint.name
            _, size = weight_memory(options, backend, checkpoint, checkpoint.config())
            if size > self._limit:
                raise UsageError(
                    f"{id} needs a --memory-mb of at least {-(-size >> 20)}, "
                    f"not {settings.memory_mb}."
                )
            if known:  # what would fail its first request is refused now
                load_prompter(options, checkpoint)
            served = known.setdefault(
                (checkpoint.name, options.quantize), Served(id, options, size)
            )
            aliases = (alias for alias, name in ALIASES.items() if name == checkpoint.name)
            loosely = dict.fromkeys((checkpoint.name, *aliases), served)
            self._by_name = loosely | self._by_name | {served.id: served, typed: served}
        self.all = list(known.values())
        self.main = self.all[0]

    def find(self, name: object) -> Served | None:
        return self._by_name.get(name) if isinstance(name, str) else None

    async def hold(self, served: Served, stack: ExitStack) -> None:
        """Have it loaded, for as long as `stack` is open."""
        async with served.gate:
            if not served.engine:
                async with self._loading:
                    await self._make_room(served.weight_bytes)
                    await _to_its_end(served.load)
            served.users += 1
            stack.callback(served.release)

    async def _make_room(self, size: int) -> None:
        """One in use is waited for, and takes no more requests meanwhile, or it might never end."""
        loaded = [served for served in self.all if served.engine]
        while size + sum(served.weight_bytes for served in loaded) > self._limit:
            oldest = min(loaded, key=lambda served: (served.users > 0, served.last_used))
            async with oldest.gate:
                while oldest.users:
                    oldest.freed.clear()
                    await oldest.freed.wait()
                oldest.engine = None
            gc.collect()
            loaded.remove(oldest)
            notice(f"Unloaded {oldest.id}, to stay within --memory-mb.")


async def _to_its_end(work: Callable[[], None]) -> None:
    """A thread can't be cancelled, so the locks must stay held even if the client has left."""
    thread = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        await asyncio.shield(thread)
    finally:
        await asyncio.wait([thread])
