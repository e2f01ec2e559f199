"""Loads the model behind the prompt."""

import queue
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from beamchat.chat.display.messages import notice
from beamchat.chat.options.declarations import ModelOptions
from beamchat.models.checkpoint.find import find_checkpoint
from beamchat.models.threads import wait_for

if TYPE_CHECKING:
    from beamchat.chat.engine.engine import Engine


class LoadFailed(Exception):
    """Ends the chat, where any other failure only ends a turn. Its cause says why."""


class Loader:
    """Loads in the background after `start`; otherwise when the model is first needed."""

    def __init__(self, options: ModelOptions) -> None:
        checkpoint = find_checkpoint(options.model)
        self.name = checkpoint.name
        self.options = options
        self._notices: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._engine: Future[Engine] = Future()
        if not checkpoint.has_weights:
            # Download here and now, where the progress bar has the screen to itself.
            self._engine.set_result(self._load())

    @property
    def done(self) -> bool:
        return self._engine.done()

    @property
    def busy(self) -> bool:
        return self._engine.running()

    @property
    def has_news(self) -> bool:
        """Whether `engine` would print or raise something."""
        return self.done and (not self._notices.empty() or self._engine.exception() is not None)

    def start(self) -> None:
        if not self.busy and not self.done:
            self._engine.set_running_or_notify_cancel()
            threading.Thread(target=self._settle, name="loader", daemon=True).start()

    def wait(self) -> None:
        if not self.busy and not self.done:
            self._settle()
        wait_for(self._engine)

    def engine(self) -> "Engine":
        """Wait for the model, and pass on what loading it had to say."""
        self.wait()
        while not self._notices.empty():
            notice(self._notices.get())
        if failure := self._engine.exception():
            raise LoadFailed from failure
        return self._engine.result()

    def _settle(self) -> None:
        try:
            self._engine.set_result(self._load())
        except Exception as failure:
            self._engine.set_exception(failure)

    def _load(self) -> "Engine":
        from beamchat.chat.engine.loading import load_engine  # or it would delay the prompt

        return load_engine(self.options, self._notices.put)
