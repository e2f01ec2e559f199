"""Picks the file that a vocabulary comes from, and reads tokenizer.model."""

from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from beamchat.models.errors import ModelError
from beamchat.models.tokenizer.declared import Declared, bracketed
from beamchat.models.tokenizer.importing import import_vocabulary
from beamchat.models.tokenizer.pieces import ModelProto, Piece, hide
from beamchat.models.tokenizer.vocabulary import AddedToken, DummySpace, Vocabulary

MAX_MODEL_BYTES = 256 << 20
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


def read_vocabulary(path: Path) -> Vocabulary:
    """From a SentencePiece file; or from a folder's tokenizer.model, else its tokenizer.json."""
    if not path.exists():
        raise ModelError(f"There is no tokenizer at {path}.")
    declared = Declared.read(path) if path.is_dir() else Declared()
    file = path / "tokenizer.model" if path.is_dir() else path
    try:
        if file.exists() and (model := _parse(file)):
            return adapt_model(model, declared)
        if declared.spec:  # some of Llama 3's copies have a tiktoken file called tokenizer.model
            return import_vocabulary(declared)
    except MALFORMED as error:
        raise ModelError(
            f"The tokenizer files in {path} are malformed ({type(error).__name__}: {error}). "
            "Download or copy them again."
        ) from error
    if file.exists():
        raise ModelError(f"{file} is not a SentencePiece model. Download or copy it again.")
    raise ModelError(f"{path} has no tokenizer: expected tokenizer.model or tokenizer.json.")


def _parse(file: Path) -> Any:
    try:
        if file.stat().st_size > MAX_MODEL_BYTES:
            return None
        model = ModelProto.FromString(file.read_bytes())
    except OSError as error:
        raise ModelError(f"Can't read {file}: {error.strerror}.") from error
    except DecodeError:
        return None
    # The pieces come first, so a file that was cut off between two of them lacks the rest.
    return model if model.pieces and model.HasField("trainer_spec") else None


def adapt_model(model: Any, declared: Declared) -> Vocabulary:
    ids = {piece.piece: id for id, piece in enumerate(model.pieces)}
    added = declared.added(ids.get)
    for id, piece in enumerate(model.pieces):
        token = added.get(id)
        if token and token.text != piece.piece:  # a spare piece that a fine-tune has renamed
            hide(piece, id)
        elif _is_marker(piece, token):
            added[id] = (token or AddedToken(id, piece.piece, True))._replace(marker=True)
            hide(piece, id)
        elif token and piece.type == Piece.USER_DEFINED:
            del added[id]  # SentencePiece finds it by itself
    named = _named_by_trainer(model, added) | declared.named()
    # Samples that SentencePiece checks as it loads would fail on the pieces just hidden.
    model = ModelProto(
        pieces=model.pieces, trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec
    )
    return Vocabulary(
        model=model.SerializeToString(),
        size=max([len(model.pieces) - 1, *added]) + 1,
        added=list(added.values()),
        named=named,
        adds_bos=declared.adds_bos(named.get("bos_token")),
        dummy_space=_dummy_space(model, declared.config),
        model_adds_space=model.normalizer_spec.add_dummy_prefix,
        model_squeezes_spaces=model.normalizer_spec.remove_extra_whitespaces,
    )


def _is_marker(piece: Any, token: AddedToken | None) -> bool:
    if piece.type in (Piece.CONTROL, Piece.UNKNOWN):
        return True
    return token.marker if token else piece.type == Piece.USER_DEFINED and bracketed(piece.piece)


def _named_by_trainer(model: Any, added: dict[int, AddedToken]) -> dict[str, str]:
    markers = {token.text for token in added.values() if token.marker}
    named = {}
    for role in ("bos", "eos", "unk", "pad"):
        # Models trained from scratch often switch the trainer's own off, and add [BOS] or <bos>.
        spellings = (getattr(model.trainer_spec, f"{role}_piece"), f"[{role.upper()}]", f"<{role}>")
        if text := next((text for text in spellings if text in markers), None):
            named[f"{role}_token"] = text
    return named


def _dummy_space(model: Any, config: dict[str, Any]) -> DummySpace:
    if not model.normalizer_spec.add_dummy_prefix or config.get("add_prefix_space") is False:
        return "none"
    # With nothing said, each segment is a text of its own; but LlamaTokenizer has another default.
    by_default = not str(config.get("tokenizer_class")).startswith("Llama")
    return "every" if config.get("legacy", by_default) else "first"
