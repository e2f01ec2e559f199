"""Which tokens spell which bytes."""

import functools
import re

import numpy as np

from beamchat.chat.errors import ConstraintError
from beamchat.chat.search.protocol import TokenTable
from beamchat.chat.search.scores import Mask


class Spelling:
    def __init__(self, tokenizer: TokenTable) -> None:
        self._tokenizer = tokenizer
        self.token_bytes = tokenizer.token_bytes
        self.has_text: Mask = np.array([bool(spelled) for spelled in self.token_bytes])

    @functools.cached_property
    def tokens(self) -> dict[bytes, tuple[int, ...]]:
        """The tokens that spell given bytes. Bytes that only begin a token are here, with none."""
        tokens: dict[bytes, tuple[int, ...]] = {
            spelled[:size]: () for spelled in self.token_bytes for size in range(len(spelled))
        }
        for token, spelled in enumerate(self.token_bytes):
            if spelled:
                tokens[spelled] = (*tokens.get(spelled, ()), token)
        return tokens

    @functools.cached_property
    def closing_tokens(self) -> dict[bytes, list[int]]:
        """The tokens that could close a JSON string, by their bytes up to and with the mark."""
        closing: dict[bytes, list[int]] = {}
        for token, spelled in enumerate(self.token_bytes):
            for mark in re.finditer(b'"', spelled):
                closing.setdefault(spelled[: mark.end()], []).append(token)
        return closing

    def mask(self, tokens: list[int]) -> Mask:
        mask = np.zeros_like(self.has_text)
        mask[tokens] = True
        return mask

    def encode(self, text: str) -> tuple[int, ...]:
        """Tokens that spell exactly this text."""
        tokens = self.encode_what_it_can(text)
        if self._spell(tokens) != text.encode():
            raise ConstraintError(f"This model's tokens can't spell {text.strip()!r:.80}.")
        return tuple(tokens)

    def encode_what_it_can(self, text: str) -> list[int]:
        """The tokenizer's own tokens or, if it would alter the text, the longest that match."""
        tokens, exact = self._tokenizer.encode_fragment(text), text.encode()
        return tokens if self._spell(tokens) == exact else self.longest_tokens(exact)

    def longest_tokens(self, rest: bytes) -> list[int]:
        tokens = []
        while size := self._longest_token(rest):
            tokens.append(self.tokens[rest[:size]][-1])
            rest = rest[size:]
        return tokens

    def _longest_token(self, text: bytes) -> int:
        longest = 0
        for size in range(1, len(text) + 1):
            if (tokens := self.tokens.get(text[:size])) is None:
                break
            longest = size if tokens else longest
        return longest

    def _spell(self, tokens: list[int]) -> bytes:
        return b"".join(self.token_bytes[token] for token in tokens)


spelling_of = functools.lru_cache(maxsize=2)(Spelling)
