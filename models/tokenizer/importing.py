"""Imports the BPE vocabulary of a tokenizer.json into a SentencePiece model.

SentencePiece joins the neighbours that make the piece of highest score, so a piece's score is
minus the rank of the merge that makes it.
"""

from typing import Any

import regex
from sentencepiece import sentencepiece_model_pb2

from beamchat.models.tokenizer.declared import Declared, checked_id
from beamchat.models.tokenizer.pipeline import Pipeline, unsupported
from beamchat.models.tokenizer.steps import BYTE_OF_LETTER
from beamchat.models.tokenizer.vocabulary import BYTE_PIECES, AddedToken, TextStep, Vocabulary

ModelProto: Any = vars(sentencepiece_model_pb2)["ModelProto"]  # made as the module is imported
Piece: Any = ModelProto.SentencePiece


def import_vocabulary(declared: Declared) -> Vocabulary:
    bpe = declared.spec["model"]
    _require_plain_bpe(bpe)
    pipeline = Pipeline(declared.spec)
    ids: dict[str, int] = bpe["vocab"]
    added = declared.added(ids.get)
    unknown = ids.get(bpe.get("unk_token"))
    if unknown is not None:
        added[unknown] = AddedToken(unknown, bpe["unk_token"], marker=True)

    texts = {checked_id(id): text for text, id in ids.items()}
    size = max([*texts, *added]) + 1
    for id in range(size):
        if id not in texts and id not in added:  # a hole: never found, and it adds no text
            added[id] = AddedToken(id, f"<unused {id}>", marker=True)
    plain = {id: text for id, text in texts.items() if not (id in added and added[id].marker)}
    byte_fallback = bool(bpe.get("byte_fallback")) and not pipeline.byte_level
    if byte_fallback and BYTE_PIECES.keys() - ids.keys():
        raise unsupported("byte fallback without all 256 bytes")
    if not byte_fallback:
        pipeline.splitters += _unknown_letter_steps(bpe, plain, pipeline.byte_level)

    # SentencePiece must have an unknown piece, even if no text will reach it.
    model = _model(plain, _ranks(bpe), size, size if unknown is None else unknown, byte_fallback)
    named = declared.named()
    return Vocabulary(
        model=model.SerializeToString(),
        size=size,
        added=list(added.values()),
        named=named,
        adds_bos=declared.adds_bos(named.get("bos_token")),
        dummy_space=pipeline.dummy_space,
        normalizers=pipeline.normalizers,
        splitters=pipeline.splitters,
        byte_level=pipeline.byte_level,
        ignore_merges=bool(bpe.get("ignore_merges")),
    )


def hide(piece: Any, id: int) -> None:
    """Make a piece one that no text yields.

    SentencePiece finds user-defined pieces in any text, and control pieces too if they are one
    character long. The new name has a plain space, which no word has once it is escaped.
    """
    piece.piece = f"<unused {id}>"
    if piece.type != Piece.UNKNOWN:
        piece.type = Piece.CONTROL


def _require_plain_bpe(model: dict[str, Any]) -> None:
    kind = model.get("type") or ("BPE" if "merges" in model else None)  # GPT-2's doesn't say
    kind = kind or ("Unigram" if isinstance(model["vocab"], list) else "WordPiece")
    if kind != "BPE":
        raise unsupported(f"a {kind} model")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise unsupported(f"BPE with {option}")


def _ranks(bpe: dict[str, Any]) -> dict[str, int]:
    """For each piece, the first merge that makes it."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(bpe["merges"]):
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        ranks.setdefault(left + right, rank)
    return ranks


def _unknown_letter_steps(
    bpe: dict[str, Any], plain: dict[int, str], bytewise: bool
) -> list[TextStep]:
    """SentencePiece makes one unknown token of a run of unknown letters; a file may not want it."""
    letters = {text for text in plain.values() if len(text) == 1}
    if not letters:
        raise ValueError("no token is a single letter")
    if bytewise and letters >= set(map(chr, BYTE_OF_LETTER)):
        return []
    unknown = f"[^{regex.escape(''.join(sorted(letters)))}]"
    if bpe.get("unk_token") not in bpe["vocab"]:
        return [["drop", unknown]]
    return [] if bpe.get("fuse_unk") else [["split", unknown, "Isolated", False]]


def _model(
    plain: dict[int, str], ranks: dict[str, int], size: int, unknown: int, byte_fallback: bool
) -> Any:
    model = ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = byte_fallback
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.escape_whitespaces = False
    for id in range(max(size, unknown + 1)):
        text = plain.get(id, "")
        piece = model.pieces.add(piece=text, score=-ranks.get(text, 0))
        if id == unknown:
            piece.type = Piece.UNKNOWN
        if not text or "\0" in text:
            hide(piece, id)
        elif byte_fallback and text in BYTE_PIECES:
            piece.type = Piece.BYTE
        elif len(text) > 1 and text not in ranks:
            piece.type = Piece.CONTROL  # no merge makes it, though ignore_merges may find it
    return model
