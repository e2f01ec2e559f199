"""Imports the vocabulary of a GGUF file, by restating it as the files that it came from."""

import dataclasses
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer.declared import Declared
from beamchat.models.tokenizer.importing import ModelProto, Piece, hide, import_vocabulary
from beamchat.models.tokenizer.pretokenizers import PRE_TOKENIZERS, PreTokenizer
from beamchat.models.tokenizer.reading import MALFORMED, adapt_model
from beamchat.models.tokenizer.vocabulary import BYTE_PIECES, SPACE, Vocabulary


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_PREFIX = "tokenizer.ggml."
_ROLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
_MARKERS = (TokenType.CONTROL, TokenType.UNKNOWN)
_SPLITTING_OF_ARCHITECTURE = {"gptoss": "gpt-4o", "lfm2": "lfm2", "mistral3": "tekken"}


def vocabulary_kind(file: Path, metadata: Mapping[str, Any]) -> tuple[str, str]:
    """Its kind and its splitting pattern, if they are supported."""
    kind = str(metadata.get(f"{_PREFIX}model", "none"))
    pre = str(metadata.get(f"{_PREFIX}pre") or "default")
    if kind not in ("gpt2", "llama", "gemma4"):
        raise ModelError(
            f"{file} has a vocabulary of the kind {kind[:80]!r}, which is not supported. "
            "Only gpt2 (byte-level BPE), llama (SentencePiece) and gemma4 are."
        )
    if kind == "gpt2" and pre not in PRE_TOKENIZERS:
        raise ModelError(
            f"{file} names the splitting pattern {pre[:80]!r} in tokenizer.ggml.pre, which is not "
            f"supported.\nThese are: {', '.join(PRE_TOKENIZERS)}."
        )
    return kind, pre


def import_gguf_vocabulary(file: Path, metadata: Mapping[str, Any]) -> Vocabulary:
    kind, pre = vocabulary_kind(file, metadata)
    architecture = str(metadata.get("general.architecture"))
    stated = {k.removeprefix(_PREFIX): metadata[k] for k in metadata if k.startswith(_PREFIX)}
    try:
        if kind == "gpt2":
            pre = _unstated_splitting(stated, architecture) if pre == "default" else pre
            return _byte_level(stated, PRE_TOKENIZERS[pre])
        if "gemma4" in (kind, pre):  # Ollama's files give the kind as llama
            return _gemma4(stated)
        return _sentencepiece(stated, architecture)
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(
            f"The vocabulary in {file} is damaged: {cause}. Download or copy it again."
        ) from error


def _unstated_splitting(stated: dict[str, Any], architecture: str) -> str:
    """Ollama's converter names few patterns, and Ollama makes up for that as it loads."""
    is_llama3 = stated["tokens"][128009:128010] == ["<|eot_id|>"]
    return _SPLITTING_OF_ARCHITECTURE.get(architecture, "llama-bpe" if is_llama3 else "default")


def _byte_level(stated: dict[str, Any], pre: PreTokenizer) -> Vocabulary:
    tokens = _tokens(stated)
    ids = {text: id for id, (text, kind) in enumerate(tokens) if kind == TokenType.NORMAL}
    pre = pre._replace(nfc=stated.get("normalizer.nfc", pre.nfc))
    spec = pre.spec(ids, stated["merges"]) | {"added_tokens": _added(tokens)}
    return import_vocabulary(Declared(_config({"add_bos_token": pre.adds_bos} | stated), spec))


def _gemma4(stated: dict[str, Any]) -> Vocabulary:
    """SentencePiece's alphabet, with merges in the place of scores."""
    tokens = _tokens(stated)
    ids = {text: id for id, (text, kind) in enumerate(tokens) if kind != TokenType.UNUSED}
    spec = {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
        "model": {"vocab": ids, "merges": stated["merges"], "byte_fallback": True},
        "added_tokens": _added(tokens),
    }
    # Early files say that they want no BOS. llama.cpp overrules them too.
    return import_vocabulary(Declared(_config(stated | {"add_bos_token": True}), spec))


def _sentencepiece(stated: dict[str, Any], architecture: str) -> Vocabulary:
    defaults = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "add_bos_token": True}
    # Ollama's Gemma files don't say that they add no space.
    stated = defaults | {"add_space_prefix": not architecture.startswith("gemma")} | stated
    tokens = _tokens(stated)
    model = ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = BYTE_PIECES.keys() <= {text for text, _ in tokens}
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.add_dummy_prefix = stated["add_space_prefix"]
    model.normalizer_spec.remove_extra_whitespaces = stated.get("remove_extra_whitespaces", False)
    seen = {""}
    for id, (text, kind) in enumerate(tokens):
        piece = model.pieces.add(piece=text, score=stated["scores"][id])
        if text in seen or "\0" in text or kind == TokenType.UNUSED:
            hide(piece, id)
        elif text in BYTE_PIECES and model.trainer_spec.byte_fallback:
            piece.type = Piece.BYTE
        seen.add(text)
    # SentencePiece wants exactly one such piece; older files mark none, or all of their padding.
    model.pieces[stated["unknown_token_id"]].type = Piece.UNKNOWN

    added = _added(tokens)
    for token in added:
        if not token["special"]:  # found before spaces are escaped
            token["content"] = token["content"].replace(SPACE, " ")
        # The converter drops the flag by which Phi-3's markers swallow the white space after them.
        exempt = token["content"] in ("<unk>", "<s>", "<|endoftext|>")
        token["rstrip"] = architecture == "phi3" and not exempt
    vocabulary = adapt_model(model, Declared(_config(stated), {"added_tokens": added}))
    if vocabulary.dummy_space == "every" and stated.get("metaspace.prepend_scheme") == "first":
        return dataclasses.replace(vocabulary, dummy_space="first")
    return vocabulary


def _tokens(stated: dict[str, Any]) -> list[tuple[str, int]]:
    """Each id's text and type. Older files give their padding the type of added tokens."""
    texts = stated["tokens"]
    kinds = stated.get("token_type", [TokenType.NORMAL] * len(texts))
    if len(kinds) != len(texts):
        raise ValueError(f"{len(texts):,} tokens have {len(kinds):,} types")
    return [
        (text, TokenType.UNUSED if text == f"[PAD{id}]" else kind)
        for id, (text, kind) in enumerate(zip(texts, kinds, strict=True))
    ]


def _added(tokens: list[tuple[str, int]]) -> list[dict[str, Any]]:
    """As tokenizer.json lists them."""
    return [
        {"id": id, "content": text, "special": kind in _MARKERS}
        for id, (text, kind) in enumerate(tokens)
        if kind in _MARKERS or kind == TokenType.USER_DEFINED
    ]


def _config(stated: dict[str, Any]) -> dict[str, Any]:
    """As tokenizer_config.json has it. An id past the last token is how some files say none."""
    texts, ids = stated["tokens"], {n: stated.get(f"{r}_token_id", -1) for r, n in _ROLES.items()}
    named = {name: texts[id] for name, id in ids.items() if 0 <= id < len(texts)}
    return named | {"add_bos_token": stated["add_bos_token"]}
