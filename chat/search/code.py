"""Code alone: the answer is begun with a Markdown fence, and is what the model puts inside it.

Small models ignore an instruction to leave out the prose, but all of them know what a fence holds.
"""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from beamchat.chat.search.constraints.spelling import spelling_of
from beamchat.chat.search.preface import PrefacedSearch, Stepping
from beamchat.chat.search.protocol import Search, Step, Task

_FENCE = "```"
_LANGUAGE = re.compile(rb"[\w+#.-]+")
_MAX_LANGUAGE = 3  # tokens


class CodeSearch(PrefacedSearch):
    def __init__(self, task: Task, start: Callable[[Task], Search]) -> None:
        options = replace(task.options, stop=(*task.options.stop, f"\n{_FENCE}"))
        super().__init__(replace(task, options=options), task.tokenizer)
        self._start, self._spelling = start, spelling_of(task.tokenizer)
        self._fence = self._spelling.encode(task.dummy_space + _FENCE)
        self._newline = self._spelling.encode("\n")
        inner = start(self._task)  # the one that runs is no larger
        self.max_live_rows, self.max_rows = inner.max_live_rows, inner.max_rows
        self.max_tail = max(inner.max_tail, len(self._fence), len(self._newline))

    def _run(self) -> Stepping[None]:
        if self._room <= len(self._fence) + len(self._newline):
            yield Step([0], [])
        yield from self._read(self._fence)
        for _ in range(min(_MAX_LANGUAGE, self._room - len(self._newline) - 1)):
            token, spelled = self._likeliest()
            if not _LANGUAGE.fullmatch(spelled):
                break
            yield from self._read([token])
        yield from self._read(self._newline)
        for ticks in (b"``", b"```"):  # the block would be empty, and its end go unnoticed
            self._logits.values[0, list(self._spelling.tokens.get(ticks, ()))] = -np.inf
        yield from self._answer(self._start(self._rest(b"", strip_space=False)))
