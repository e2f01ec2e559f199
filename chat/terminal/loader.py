"""Loads the model behind the prompt."""

import queue
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from beamchat.chat.loading import load_engine
from beamchat.chat.options import ModelOptions
from beamchat.chat.terminal.messages import notice
from beamchat.models.hub import find_checkpoint

if TYPE_CHECKING:
    from beamchat.chat.engine import Engine


class LoadFailed(Exception):
    """Ends the chat, where any other failure only ends a turn. Its cause says why."""


class Loader:
    def __init__(self, options: ModelOptions) -> None:
        # A download happens here and now, where its progress bar has the screen to itself.
        checkpoint = find_checkpoint(options.model)
        checkpoint.weight_files()
        self.name = checkpoint.name
        self._options = options
        self._notices: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._engine: Future[Engine] = Future()
        self._thread = threading.Thread(target=self._load, name="loader", daemon=True)

    @property
    def done(self) -> bool:
        return self._engine.done()

    @property
    def busy(self) -> bool:
        return self._thread.is_alive() and not self.done

    @property
    def has_news(self) -> bool:
        """Whether `engine` would print or raise something."""
        return self.done and (not self._notices.empty() or bool(self._engine.exception()))

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def wait(self) -> None:
        self.start()
        self._engine.exception()

    def engine(self) -> "Engine":
        """Wait for the model, and pass on what loading it had to say."""
        self.wait()
        while not self._notices.empty():
            notice(self._notices.get())
        if failure := self._engine.exception():
            raise LoadFailed from failure
        return self._engine.result()

    def _load(self) -> None:
        try:
            self._engine.set_result(load_engine(self._options, self._notices.put))
        except BaseException as failure:
            self._engine.set_exception(failure)
