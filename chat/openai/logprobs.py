"""Log-probabilities, in the two shapes that the API has for them."""

from collections.abc import Iterator, Sequence
from typing import Any

from beamchat.chat.results import Token
from beamchat.models.tokenizer import Tokenizer


def chat_logprobs(tokens: Sequence[Token]) -> dict[str, Any]:
    """Without control tokens, such as the one that ends the answer, but as alternatives."""

    def entry(token: Token) -> dict[str, Any]:
        name = token.marker or _spelled(token.bytes)
        return {"token": name, "logprob": token.logprob, "bytes": [*token.bytes]}

    content = [entry(t) | {"top_logprobs": [*map(entry, t.top)]} for t in tokens if t.bytes]
    return {"content": content, "refusal": None}


def text_logprobs(
    tokenizer: Tokenizer, text: str, unscored: Sequence[int], tokens: Sequence[Token]
) -> dict[str, Any]:
    """For all that spell `text`. The `unscored` come first: nothing predicts a prompt's start."""

    def name(id: int) -> str:
        return _spelled(_written(tokenizer, id))

    def likeliest(token: Token) -> dict[str, float]:
        by_name: dict[str, float] = {}  # two tokens may be spelled alike: the likelier stays
        for other in (*token.top, token):
            by_name.setdefault(name(other.id), other.logprob)
        return by_name

    ids, nothing = [*unscored, *(token.id for token in tokens)], [None] * len(unscored)
    return {
        "tokens": [*map(name, ids)],
        "token_logprobs": [*nothing, *(token.logprob for token in tokens)],
        "top_logprobs": [*nothing, *map(likeliest, tokens)],
        "text_offset": [*_offsets(tokenizer, text.encode(), ids)],
    }


def _written(tokenizer: Tokenizer, id: int) -> bytes:
    """A control token adds nothing to a text, so it goes by its name."""
    return (id < tokenizer.size and tokenizer.token_bytes[id]) or tokenizer.piece(id).encode()


def _spelled(token: bytes) -> str:
    try:
        return token.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)


def _offsets(tokenizer: Tokenizer, text: bytes, ids: Sequence[int]) -> Iterator[int]:
    """The characters before each token. The text may lack a control token, or a dummy space."""
    at = characters = 0
    for id in ids:
        yield characters - (at < len(text) and _is_continuation(text[at]))
        written = _written(tokenizer, id)
        found = (
            form for form in (written, written.removeprefix(b" ")) if text.startswith(form, at)
        )
        is_text = id < tokenizer.size and tokenizer.token_bytes[id]
        size = len(next(found, written if is_text else b""))
        characters += sum(not _is_continuation(byte) for byte in text[at : at + size])
        at += size


def _is_continuation(byte: int) -> bool:
    """Whether it is a later byte of a character, in UTF-8."""
    return byte & 0xC0 == 0x80
