"""Translates a tokenizer.json's normaliser and pre-tokenizer into our steps."""

from collections.abc import Iterator
from typing import Any

import regex

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer.steps import BEHAVIORS
from beamchat.models.tokenizer.vocabulary import SPACE, DummySpace, TextStep

JsonStage = dict[str, Any]

# The pattern that a ByteLevel stage implies: GPT-2's.
GPT2_WORDS = r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_PUNCTUATION = r"[\p{P}!-/:-@\[-`{-~]"
_SCHEMES: dict[str, DummySpace] = {"always": "every", "first": "first", "never": "none"}


def unsupported(what: str) -> ModelError:
    return ModelError(
        f"tokenizer.json uses {what}, which is not supported. Use a checkpoint with a "
        "tokenizer.model, or with a byte-level or SentencePiece-style BPE tokenizer.json."
    )


class Pipeline:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.normalizers: list[TextStep] = []
        self.splitters: list[TextStep] = []
        self.dummy_space: DummySpace = "none"
        self.byte_level = False
        for stage in _flatten(spec.get("normalizer"), "normalizers"):
            self.normalizers += self._normalizer(stage)
        for stage in _flatten(spec.get("pre_tokenizer"), "pretokenizers"):
            self.splitters += self._splitter(stage)
        if not self.byte_level and ["replace", " ", SPACE] not in self.normalizers + self.splitters:
            raise unsupported("BPE that is neither byte-level nor SentencePiece-style")

    def _normalizer(self, stage: JsonStage) -> Iterator[TextStep]:
        match stage:
            case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" as form}:
                yield ["unicode", form]
            case {"type": "Replace", "pattern": {"String": str(old)}, "content": str(new)} if old:
                yield ["replace", old, new]
            case {"type": "Prepend", "prepend": "▁" | " " as space}:
                self.dummy_space = "every"
                yield ["prefix", space, True]
            case _:
                raise unsupported(f"a {stage['type']} normalizer")

    def _splitter(self, stage: JsonStage) -> Iterator[TextStep]:
        match stage:
            case {"type": "ByteLevel"} if not self.byte_level:
                self.byte_level = True
                if stage.get("add_prefix_space"):
                    self.dummy_space = "every"
                    yield ["prefix", " ", False]
                if stage.get("use_regex", True):
                    yield _split(GPT2_WORDS, "Isolated")
                yield ["bytes"]
            case {"type": "Metaspace", "replacement": "▁"}:
                yield ["replace", " ", SPACE]
                scheme = _SCHEMES[stage.get("prepend_scheme", "always")]
                if scheme != "none" and stage.get("add_prefix_space", True):
                    self.dummy_space = scheme
                    yield ["prefix", SPACE, False]
                if stage.get("split", True):
                    yield _split(SPACE, "MergedWithNext")
            case {"type": "Split", "pattern": pattern, "behavior": behavior}:
                source = pattern["Regex"] if "Regex" in pattern else regex.escape(pattern["String"])
                yield _split(source, behavior, bool(stage.get("invert")))
            case {"type": "Digits"}:
                yield _split(r"\p{N}" if stage.get("individual_digits") else r"\p{N}+", "Isolated")
            case {"type": "Punctuation"}:
                yield _split(_PUNCTUATION, stage.get("behavior", "Isolated"))
            case _:
                raise unsupported(f"a {stage['type']} pre-tokenizer")


def _flatten(stage: JsonStage | None, members: str) -> Iterator[JsonStage]:
    if stage and stage["type"] == "Sequence":
        for member in stage[members]:
            yield from _flatten(member, members)
    elif stage:
        yield stage


def _split(pattern: str, behavior: str, invert: bool = False) -> TextStep:
    if behavior not in BEHAVIORS:
        raise unsupported(f"the split behavior {behavior}")
    pattern = f"(?m){pattern}"  # in the file's dialect, ^ and $ match at every line
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise unsupported(f"a split pattern that we can't read ({error})") from error
    return ["split", pattern, behavior, invert]
