"""The one tokenizer."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer import steps
from beamchat.models.tokenizer.cache import cached, digests
from beamchat.models.tokenizer.finder import Finder, Part, tidy
from beamchat.models.tokenizer.vocabulary import BYTE_PIECES, SPACE, AddedToken, Vocabulary

_GGUF_EDITION = b"2"  # raised when only GGUF files would give other entries in the cache
_REMEMBERED_WORDS = 1 << 16
_LONGEST_REMEMBERED_WORD = 64
_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which JSON and command lines can bring."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Tokenizer:
    """Turns text into ids and back. Text never yields a marker unless the caller asks for it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._processors: dict[tuple[bool, bool], SentencePieceProcessor] = {}
        self._processor = self._variant(spaced=True, squeezed=True)
        self._added = {token.id: token for token in vocabulary.added}
        self._remembered_merge = lru_cache(_REMEMBERED_WORDS)(self._merge)
        self._last_segments: dict[tuple[str, bool], list[int]] = {}

        markers = {token.text: token for token in vocabulary.added if token.marker}
        plain = [token for token in vocabulary.added if not token.marker]
        self._verbatim = Finder({t.text: t for t in plain if not t.normalized})
        self._normalized = Finder({self._normalize(t.text, True): t for t in plain if t.normalized})
        self.marker_finder = Finder(markers)

        self.size = vocabulary.size  # logits may be wider: the rest are padding rows
        self.markers: Mapping[str, int] = {text: token.id for text, token in markers.items()}
        self.named: Mapping[str, str] = vocabulary.named  # "bos_token" and the like
        self.bos_id = self.find(self.named.get("bos_token", ""))
        self.eos_id = self.find(self.named.get("eos_token", ""))
        self.adds_bos = vocabulary.adds_bos and self.bos_id is not None
        self.strips_first_space = vocabulary.dummy_space != "none"

    @classmethod
    def load(cls, path: Path, cache: Path | None = None) -> "Tokenizer":
        """From a checkpoint's folder or a SentencePiece file. `cache` is a folder of ours."""
        path = Path(path)

        def read() -> Vocabulary:
            from beamchat.models.tokenizer.reading import read_vocabulary  # imports protobuf

            return read_vocabulary(path)

        return cls._open(path, digests(path), read, cache)

    @classmethod
    def from_gguf(
        cls, path: Path, metadata: Mapping[str, Any], sources: Iterable[bytes], cache: Path | None
    ) -> "Tokenizer":
        """`sources` are the vocabulary's bytes in the file, so a cached one is never decoded."""

        def read() -> Vocabulary:
            from beamchat.models.tokenizer.gguf import import_gguf_vocabulary  # imports protobuf

            return import_gguf_vocabulary(path, metadata)

        return cls._open(path, chain([_GGUF_EDITION], sources), read, cache)

    @classmethod
    def _open(
        cls,
        path: Path,
        sources: Iterable[bytes],
        read: Callable[[], Vocabulary],
        cache: Path | None,
    ) -> "Tokenizer":
        vocabulary = cached(cache, sources, read) if cache else read()
        try:
            return cls(vocabulary)
        except (RuntimeError, OSError, ValueError) as error:
            raise ModelError(
                f"SentencePiece can't load the tokenizer of {path}: {error}"
            ) from error

    def find(self, piece: str) -> int | None:
        """The id of the one token that is written `piece`."""
        added = next((token.id for token in self._added.values() if token.text == piece), None)
        return self._piece_id(piece) if added is None else added

    def encode(self, text: str, *, first: bool = True) -> list[int]:
        """Plain text. `first=False` is for a segment that follows a marker."""
        return self._encode(well_formed(text), first=first, fragment=False)

    def encode_fragment(self, text: str) -> list[int]:
        """Plain text as it would be in the middle of a longer one: no space is added or lost."""
        return self._encode(well_formed(text), first=False, fragment=True)

    def encode_marked(self, text: str) -> list[int]:
        """Text in which whatever spells a marker is one."""
        return self._encode_parts(self.marker_finder.split(text))

    def encode_parts(self, parts: Iterable[str | int]) -> list[int]:
        """Plain texts and markers' ids. Texts with no marker between them are one segment."""
        return self._encode_parts(p if isinstance(p, str) else self._added[p] for p in parts)

    def decode(self, ids: Iterable[int]) -> str:
        data = b"".join(self.token_bytes[id] for id in ids if 0 <= id < self.size)
        text = data.decode(errors="replace")
        return text.removeprefix(" ") if self.strips_first_space else text

    def piece(self, id: int) -> str:
        """The token as its vocabulary writes it."""
        if id in self._added:
            return self._added[id].text
        known = 0 <= id < min(self.size, len(self._processor))
        return str(self._processor.id_to_piece(id)) if known else f"<unused {id}>"

    @cached_property
    def token_bytes(self) -> Sequence[bytes]:
        """What each id adds to a text: nothing, for a marker."""
        known = min(self.size, len(self._processor))
        pieces = self._processor.id_to_piece(list(range(known))) + [""] * (self.size - known)
        byte_level = self._vocabulary.byte_level
        table = list(map(_spell_bytes if byte_level else _spell_text, pieces))
        for id, token in self._added.items():
            if token.marker:
                table[id] = b""
            elif token.text != pieces[id]:
                table[id] = token.text.encode() if byte_level else _spell_text(token.text)
        return table

    def _encode_parts(self, parts: Iterable[Part]) -> list[int]:
        # Each turn of a chat repeats the segments of the last, so those are kept until the next.
        earlier, segments = self._last_segments, {}
        ids: list[int] = []
        for part in tidy(parts):
            if isinstance(part, AddedToken):
                ids.append(part.id)
                continue
            key = (part, not ids)
            segments[key] = earlier.get(key) or self.encode(part, first=not ids)
            ids += segments[key]
        self._last_segments = segments
        return ids

    def _encode(self, text: str, *, first: bool, fragment: bool) -> list[int]:
        ids: list[int] = []

        def spaced() -> bool:
            scheme = self._vocabulary.dummy_space
            if fragment and not ids:
                return False
            return scheme == "every" or (scheme == "first" and first and not ids)

        for outer in tidy(self._verbatim.split(text)):
            if isinstance(outer, AddedToken):
                ids.append(outer.id)
                continue
            for part in tidy(self._normalized.split(self._normalize(outer, spaced()))):
                if isinstance(part, AddedToken):
                    ids.append(part.id)
                else:
                    ids += self._encode_words(part, spaced=spaced(), squeezed=not fragment)
        return ids

    def _normalize(self, text: str, spaced: bool) -> str:
        return "".join(steps.run(self._vocabulary.normalizers, text, spaced=spaced))

    def _encode_words(self, text: str, *, spaced: bool, squeezed: bool) -> list[int]:
        processor = self._variant(spaced=spaced, squeezed=squeezed)
        ids: list[int] = []
        for word in steps.run(self._vocabulary.splitters, text, spaced=spaced):
            merge = self._remembered_merge if len(word) <= _LONGEST_REMEMBERED_WORD else self._merge
            ids += merge(processor, word)
        return ids

    def _merge(self, processor: SentencePieceProcessor, word: str) -> Sequence[int]:
        whole = self._piece_id(word) if self._vocabulary.ignore_merges else None
        return processor.encode(word) if whole is None else [whole]

    def _piece_id(self, piece: str) -> int | None:
        id: int = self._processor.piece_to_id(piece)  # the unknown id, if there is no such piece
        return None if id == self._processor.unk_id() else id

    def _variant(self, *, spaced: bool, squeezed: bool) -> SentencePieceProcessor:
        """The model, with its dummy space or its squeezing of spaces switched off."""
        spaced &= self._vocabulary.model_adds_space
        squeezed &= self._vocabulary.model_squeezes_spaces
        if (spaced, squeezed) not in self._processors:
            # In protobuf, fields appended to a message override its own. These bytes are
            # normalizer_spec { add_dummy_prefix: spaced, remove_extra_whitespaces: squeezed }.
            model = self._vocabulary.model + bytes([0x1A, 4, 0x18, spaced, 0x20, squeezed])
            self._processors[spaced, squeezed] = SentencePieceProcessor(model_proto=model)
        return self._processors[spaced, squeezed]


def _spell_bytes(piece: str) -> bytes:
    try:
        return codecs.charmap_encode(piece, "strict", steps.BYTE_OF_LETTER)[0]
    except UnicodeEncodeError:  # put into the vocabulary by hand, outside the byte alphabet
        return piece.encode()


def _spell_text(piece: str) -> bytes:
    return BYTE_PIECES.get(piece) or piece.replace(SPACE, " ").encode()
