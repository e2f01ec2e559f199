"""What a checkpoint's JSON files say about its added tokens, and which of them are markers."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from beamchat.models.files import read_model_json
from beamchat.models.tokenizer.vocabulary import BYTE_PIECES, AddedToken

MAX_VOCABULARY = 1 << 21

_FLAGS = ("lstrip", "rstrip", "single_word", "normalized")
_LISTS = ("additional_special_tokens", "extra_special_tokens")
# Fine-tunes often forget to call these special, which would let a message forge a turn.
_TURN_MARKER = re.compile(
    r"<[|｜](im_(start|end|sep)|system|user|assistant|end)[|｜]>|<(start|end)_of_turn>|\[/?INST]"
    r'|<\|\w+>|<\w+\|>|<\|"\|>',  # Gemma 4's, some of which llama.cpp's converter makes ordinary
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Declared:
    config: dict[str, Any] = field(default_factory=dict)  # tokenizer_config.json
    spec: dict[str, Any] = field(default_factory=dict)  # tokenizer.json
    added_ids: dict[str, int] = field(default_factory=dict)  # added_tokens.json

    @classmethod
    def read(cls, folder: Path) -> "Declared":
        older = read_model_json(folder / "special_tokens_map.json")
        return cls(
            older | read_model_json(folder / "tokenizer_config.json"),
            read_model_json(folder / "tokenizer.json"),
            read_model_json(folder / "added_tokens.json"),
        )

    def named(self) -> dict[str, str]:
        """The text of `bos_token`, `eos_token` and the like."""
        extra = self.config.get("extra_special_tokens")
        entries = self.config | (extra if isinstance(extra, dict) else {})
        texts = {name: _text(entry) for name, entry in entries.items() if name.endswith("_token")}
        return {name: text for name, text in texts.items() if text}

    def added(self, find: Callable[[str], int | None]) -> dict[int, AddedToken]:
        """Every token that the files list or name. `find` gives a piece's id in the vocabulary."""
        older, by_id = self.added_ids, self.config.get("added_tokens_decoder", {})
        entries = [{"id": id, "content": t, "special": bracketed(t)} for t, id in older.items()]
        entries += (entry | {"id": int(id)} for id, entry in by_id.items())
        entries += self.spec.get("added_tokens", ())
        tokens = {token.id: token for token in map(_token, entries) if token.text}
        ids = {token.text: id for id, token in tokens.items()}
        for text in self._special_texts():
            id = ids.get(text, find(text))
            # A letter or a byte that doubles as padding is still needed for text.
            if id is not None and len(text) > 1:
                tokens[id] = tokens.get(id, AddedToken(id, text, True))._replace(marker=True)
        return {id: token for id, token in tokens.items() if token.text not in BYTE_PIECES}

    def adds_bos(self, bos: str | None) -> bool:
        if bos and bos in _leading_tokens(self.spec.get("post_processor") or {}):
            return True
        by_class = str(self.config.get("tokenizer_class")).startswith(("Llama", "Gemma"))
        return bool(self.config.get("add_bos_token", by_class and not self.spec))

    def _special_texts(self) -> Iterable[str]:
        yield from self.named().values()
        for name in _LISTS:
            if isinstance(entries := self.config.get(name), list):
                yield from filter(None, map(_text, entries))


def bracketed(text: str) -> bool:
    """Whether a token that no file calls special or ordinary looks like a marker."""
    return bool(re.fullmatch(r"<\S+>|\[\S+]", text)) and text not in ("<think>", "</think>")


def checked_id(id: object) -> int:
    if not isinstance(id, int) or not 0 <= id < MAX_VOCABULARY:
        raise ValueError(f"{id!r} is not an id from 0 to {MAX_VOCABULARY - 1}")
    return id


def _token(entry: Mapping[str, Any]) -> AddedToken:
    text = entry["content"]
    text.encode()  # refuses what is not text
    marker = bool(entry.get("special") or _TURN_MARKER.fullmatch(text))
    return AddedToken(checked_id(entry["id"]), text, marker, *(bool(entry.get(f)) for f in _FLAGS))


def _text(entry: object) -> str | None:
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else None


def _leading_tokens(processor: Mapping[str, Any]) -> Iterable[str]:
    for inner in processor.get("processors", [processor]):
        for item in inner.get("single", [])[:1]:
            if "SpecialToken" in item:
                yield item["SpecialToken"]["id"]
