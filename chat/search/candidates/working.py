"""Has a candidate show its working, where the model finds that a plausible way to begin.

A small model is right more often step by step, but not asked to, it often guesses. The same words
before a poem or a capital city are millions of times less likely, and there they are taken back.
"""

from collections.abc import Callable

from beamchat.chat.search.constraints.spelling import spelling_of
from beamchat.chat.search.preface import PrefacedSearch, Stepping
from beamchat.chat.search.protocol import Search, Task

PREFACE = "Let's solve this step by step:\n\n"
_LEAST_LOGPROB = -14.0


class WorkingSearch(PrefacedSearch):
    def __init__(self, task: Task, start: Callable[[Task], Search]) -> None:
        super().__init__(task, task.tokenizer)
        self._start, self._direct = start, start(task)
        self._preface = spelling_of(task.tokenizer).encode_what_it_can(task.dummy_space + PREFACE)
        self.max_live_rows = self._direct.max_live_rows
        self.max_rows = max(self._direct.max_rows, 2)
        self.max_tail = max(self._direct.max_tail, len(self._preface))

    def _run(self) -> Stepping[None]:
        if self._may_preface():
            first = self._logits[[0]]
            yield from self._read(self._preface, held=0)
            if self._logprob >= _LEAST_LOGPROB:
                yield from self._answer(
                    self._start(self._rest(PREFACE.encode(), strip_space=False))
                )
            self._tokens, self._logprob, self._logits, self._row = [], 0.0, first, 1
        yield from self._answer(self._direct)

    def _may_preface(self) -> bool:
        spelled = b"".join(self._table.token_bytes[token] for token in self._preface)
        is_cut = any(stop in PREFACE for stop in self._task.options.stop)
        has_room = self._room > 4 * len(self._preface)
        return spelled.endswith(PREFACE.encode()) and has_room and not is_cut
