"""Answers, kept on disk so that none is computed twice."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from beamchat.chat.engine.engine import Engine
from beamchat.chat.engine.loading import load_engine
from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError
from beamchat.chat.options.declarations import ModelOptions


@dataclass(frozen=True)
class Reply:
    answers: list[dict[str, Any]]  # as `generate --json` gives them; none after an error
    error: str | None = None

    @property
    def best(self) -> dict[str, Any]:
        return self.answers[0] if self.answers else {"text": "", "token_ids": []}

    @property
    def text(self) -> str:
        return self.best["text"].strip()


class Answers:
    """A log with a JSON line for each reply. The model is loaded only if one is missing."""

    def __init__(
        self, path: Path, model: dict[str, Any], threads: int, tag: str, again: bool
    ) -> None:
        self.path = path
        self.model = model
        self.options = ModelOptions.of(model | {"threads": threads})
        self.tag = tag
        self.replies = {} if again else _read(path)

    @cached_property
    def engine(self) -> Engine:
        """Unlike a Chatbot, it batches requests with different options and outlives a failure."""
        return load_engine(self.options, notify=print)

    def stored(self, request: Request) -> Reply | None:
        return self.replies.get(self._key(request))

    def compute(self, requests: Iterable[Request]) -> None:
        """Answer those that are missing, in one batch. Neighbours share a prompt's prefill."""
        missing = (request for request in requests if not self.stored(request))
        if first := next(missing, None):
            asked, answered = itertools.tee(itertools.chain([first], missing))
            for outcome, request in zip(self.engine.results(asked), answered, strict=True):
                if isinstance(outcome, BeamchatError):
                    self._store(request, Reply([], str(outcome)))
                else:
                    self._store(request, Reply(outcome.to_dict()["answers"]))

    def _store(self, request: Request, reply: Reply) -> None:
        key = self._key(request)
        self.replies[key] = reply
        entry = {"key": key, "prompt": request.prompt[-1]["content"], **dataclasses.asdict(reply)}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as log:
            log.write("\n" + json.dumps(entry))  # the break comes first, to end a torn line

    def _key(self, request: Request) -> str:
        """Options count as resolved, so a changed default or preset makes a new key."""
        options = vars(request.options) | {"preset": None}
        identity = [self.model, self.tag, request.prompt, request.quotable, options]
        return hashlib.sha256(json.dumps(identity, default=repr).encode()).hexdigest()


def _read(path: Path) -> dict[str, Reply]:
    replies = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            entry = json.loads(line)
        except ValueError:
            continue  # torn by an interrupted run
        replies[entry["key"]] = Reply(entry["answers"], entry["error"])
    return replies
