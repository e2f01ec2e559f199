"""The answer is one of a list: a walk down the tree of the choices' tokens."""

import functools

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.spelling import Spelling, spelling_of
from beamchat.chat.search.protocol import Task
from beamchat.chat.search.scores import Mask


def encode_choices(task: Task) -> tuple[tuple[int, ...], ...]:
    """Each choice's tokens, without an end token."""
    choices = _encode(spelling_of(task.tokenizer), task.options.choice, task.dummy_space)
    needed = max(map(len, choices)) + 1
    if needed > task.options.max_new_tokens:
        raise ConstraintError(
            f"The longest choice takes {needed} tokens, and the answer may have only "
            f"{task.options.max_new_tokens}. Raise --max-new-tokens."
        )
    return choices


@functools.lru_cache(maxsize=8)  # the rows of a batch share their choices
def _encode(
    spelling: Spelling, choices: tuple[str, ...], space: str
) -> tuple[tuple[int, ...], ...]:
    return tuple(spelling.encode(space + choice) for choice in choices)


class Choice(Constraint):
    verbatim = True

    def __init__(self, spelling: Spelling, endings: list[tuple[int, ...]]) -> None:
        """`endings` are the tokens that remain of each choice that is still possible."""
        self._spelling = spelling
        self.complete = () in endings
        self._branches: dict[int, list[tuple[int, ...]]] = {}
        for ending in filter(None, endings):
            self._branches.setdefault(ending[0], []).append(ending[1:])

    def allowed(self) -> Mask:
        return self._spelling.mask(list(self._branches))

    def after(self, token: int) -> "Choice":
        return Choice(self._spelling, self._branches[token])

    def forced(self) -> tuple[int, ...]:
        place, tokens = self, []
        while len(place._branches) == 1 and not place.complete:
            [token] = place._branches
            tokens.append(token)
            place = place.after(token)
        return tuple(tokens)
