"""The answer contains given phrases. This tracks them; `allocate_banks` makes room for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.search.scores import Mask


class _Phrase(NamedTuple):
    text: bytes
    spellings: tuple[tuple[int, ...], ...]  # its tokens after a space, and with none

    @property
    def size(self) -> int:
        return max(map(len, self.spellings))


@dataclass(eq=False)
class Required(Constraint):
    spelling: Spelling
    shape: Constraint | None  # another constraint that the answer must meet as well
    phrases: tuple[_Phrase, ...]
    missing: tuple[_Phrase, ...]
    dummy_space: bytes  # until the first token, whose space is no part of the text
    recent: bytes = b""  # enough of the text to find a phrase that the next token completes
    begun: tuple[tuple[int, tuple[int, ...]], ...] = ()  # spellings under way, and tokens done

    @classmethod
    def start(
        cls, spelling: Spelling, texts: Sequence[str], space: str, shape: Constraint | None
    ) -> "Required":
        phrases = tuple(
            _Phrase(text.encode(), (spelling.encode(" " + text), spelling.encode(text)))
            for text in texts
        )
        return cls(spelling, shape, phrases, phrases, space.encode())

    def __post_init__(self) -> None:
        self.complete = not self.missing and (self.shape is None or self.shape.complete)
        met = sum(phrase.size for phrase in self.phrases if phrase not in self.missing)
        self.headway = met + max((done for done, _ in self.begun), default=0)
        if self.shape:
            self.verbatim, self.notices = self.shape.verbatim, self.shape.notices

    def allowed(self) -> Mask:
        return self.shape.allowed() if self.shape else self.spelling.has_text.copy()

    def forced(self) -> tuple[int, ...]:
        return self.shape.forced() if self.shape else ()

    def wanted(self) -> tuple[int, ...]:
        return tuple({tokens[done]: None for done, tokens in (*self.begun, *self._unbegun)})

    def after(self, token: int) -> "Required | None":
        shape = self.shape and self.shape.after(token)
        if self.shape and not shape:
            return None
        text = self.recent + self.spelling.token_bytes[token].removeprefix(self.dummy_space)
        missing = tuple(phrase for phrase in self.missing if phrase.text not in text)
        needed = {tokens for phrase in missing for tokens in phrase.spellings}
        begun = tuple(
            (done + 1, tokens)
            for done, tokens in (*self.begun, *self._unbegun)
            if tokens[done] == token and done + 1 < len(tokens) and tokens in needed
        )
        recent = text[-max(len(phrase.text) for phrase in self.phrases) :]
        return replace(
            self, shape=shape, missing=missing, dummy_space=b"", recent=recent, begun=begun
        )

    def survives_cut(self, text: bytes) -> bool:
        return all(phrase.text in text for phrase in self.phrases)

    @property
    def _unbegun(self) -> list[tuple[int, tuple[int, ...]]]:
        return [(0, tokens) for phrase in self.missing for tokens in phrase.spellings]
