"""Answers, kept on disk so that none is computed twice."""

import dataclasses
import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import beamchat
from beamchat.chat.errors import BeamchatError
from beamchat.chat.options import SearchOptions

PREFIX_CACHE_MB = 1024  # holds a chunk's prompts, so that all its settings share one prefill


@dataclass(frozen=True)
class Question:
    messages: list[dict[str, str]]
    options: dict[str, Any]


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
        self.threads = threads
        self.tag = tag
        self.replies = {} if again else _read(path)

    @cached_property
    def bot(self) -> "beamchat.Chatbot":
        return beamchat.Chatbot.load(
            **self.model, threads=self.threads, prefix_cache_mb=PREFIX_CACHE_MB
        )

    def stored(self, question: Question) -> Reply | None:
        return self.replies.get(self._key(question))

    def compute(self, questions: Sequence[Question]) -> None:
        """Answer those that are missing, a batch for each set of options."""
        batches = defaultdict(list)
        for question in questions:
            if not self.stored(question):
                batches[json.dumps(question.options)].append(question)
        for batch in batches.values():
            results = self.bot.batch([question.messages for question in batch], **batch[0].options)
            for question, result in zip(batch, results, strict=True):
                if isinstance(result, BeamchatError):
                    self._store(question, Reply([], str(result)))
                else:
                    self._store(question, Reply(result.to_dict()["answers"]))

    def _store(self, question: Question, reply: Reply) -> None:
        key = self._key(question)
        self.replies[key] = reply
        entry = {
            "key": key,
            "prompt": question.messages[-1]["content"],
            **dataclasses.asdict(reply),
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as log:
            log.write("\n" + json.dumps(entry))  # the break comes first, to end a torn line

    def _key(self, question: Question) -> str:
        """Options count as resolved, so a changed default or preset makes a new key."""
        options = vars(SearchOptions.of(question.options)) | {"preset": None}
        identity = [self.model, self.tag, question.messages, options]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


def _read(path: Path) -> dict[str, Reply]:
    replies = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            entry = json.loads(line)
        except ValueError:
            continue  # torn by an interrupted run
        replies[entry["key"]] = Reply(entry["answers"], entry["error"])
    return replies
