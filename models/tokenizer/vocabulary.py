"""A checkpoint's tokenizer files, boiled down to plain data that is quick to load."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

SPACE = "▁"  # how SentencePiece writes a space
BYTE_PIECES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}

# Which of the segments between markers begin with a space that the text doesn't have.
DummySpace = Literal["every", "first", "none"]
TextStep = list[Any]  # a name that steps.py knows, then its arguments


class AddedToken(NamedTuple):
    """A token that is found by its whole text, not built by merges."""

    id: int
    text: str
    marker: bool  # a marker is never found in plain text
    lstrip: bool = False  # swallows the white space before it
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False  # found after the text is normalised


@dataclass(frozen=True)
class Vocabulary:
    model: bytes  # a serialised SentencePiece model, in which no text spells a marker
    size: int
    added: list[AddedToken]
    named: dict[str, str]  # "bos_token" and the like, to their text
    adds_bos: bool  # whether a plain text is meant to begin with it
    dummy_space: DummySpace
    # What the SentencePiece model does to a text by itself.
    model_adds_space: bool = False
    model_squeezes_spaces: bool = False
    # What tokenizer.json asks for around the merges.
    normalizers: list[TextStep] = field(default_factory=list)
    splitters: list[TextStep] = field(default_factory=list)
    byte_level: bool = False
    ignore_merges: bool = False  # a word that is a piece is that piece, whatever the merges say
