"""Picks the file that a vocabulary comes from, and reads those that are not tokenizer.json."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from beamchat.models.errors import ModelError
from beamchat.models.files import read_model_json
from beamchat.models.tokenizer.declared import Declared, bracketed
from beamchat.models.tokenizer.importing import ModelProto, Piece, hide, import_vocabulary
from beamchat.models.tokenizer.pipeline import Pipeline
from beamchat.models.tokenizer.pretokenizers import PRE_TOKENIZERS
from beamchat.models.tokenizer.vocabulary import SPACE, AddedToken, DummySpace, Vocabulary

MAX_MODEL_BYTES = 256 << 20
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)

# For these families, transformers passes over the tokenizer class that a checkpoint names.
_SPACED_BY_THE_FILE = {"mistral", "mistral3", "ministral3", "phi3"}
_SPACED_BY_THE_FILE |= {"granite", "granitemoe", "granitemoehybrid"}
_SPLITTING_OF_FAMILY = {"qwen2": "qwen2", "qwen3": "qwen2", "qwen3_moe": "qwen2"}
_SPLITTING_OF_FAMILY |= {"qwen3_5": "qwen35", "qwen3_5_moe": "qwen35"}
_SPLITTING_OF_CLASS = {"GPT2Tokenizer": "gpt-2", "Qwen2Tokenizer": "qwen2"}


def read_vocabulary(path: Path) -> Vocabulary:
    """From a SentencePiece file, or from those of a folder's files that transformers would use."""
    if not path.exists():
        raise ModelError(f"There is no tokenizer at {path}.")
    declared = Declared.read(path) if path.is_dir() else Declared()
    file = path / "tokenizer.model" if path.is_dir() else path
    try:
        if file.exists() and (model := _parse(file)):
            adapted = adapt_model(model, declared)
            if "model" in declared.spec:
                named = replace(declared, config=adapted.named | declared.config)
                with suppress(ModelError):  # a kind that only SentencePiece's own file gives us
                    return _import_json(path, named)
            return adapted
        if declared.spec:  # some of Llama 3's copies have a tiktoken file called tokenizer.model
            return _import_json(path, declared)
        if (path / "vocab.json").exists() and (path / "merges.txt").exists():
            return _import_merges(path, declared)
    except OSError as error:
        raise ModelError(f"Can't read {error.filename or path}: {error.strerror}.") from error
    except MALFORMED as error:
        raise ModelError(
            f"The tokenizer files in {path} are malformed ({type(error).__name__}: {error}). "
            "Download or copy them again."
        ) from error
    if file.exists():
        raise ModelError(f"{file} is not a SentencePiece model. Download or copy it again.")
    raise ModelError(
        f"{path} has no tokenizer: expected tokenizer.model or tokenizer.json, "
        "or vocab.json with merges.txt."
    )


def _import_json(folder: Path, declared: Declared) -> Vocabulary:
    """transformers' LlamaTokenizer takes the merges from the file, and spaces by its config."""
    spec, config = declared.spec, declared.config
    by_class = _is_llama_class(config) and _model_type(folder) not in _SPACED_BY_THE_FILE
    if by_class and not Pipeline(spec).byte_level:
        scheme = "always" if config.get("legacy") else "first"
        stage = {"type": "Metaspace", "replacement": SPACE, "split": False}
        stage["prepend_scheme"] = "never" if config.get("add_prefix_space") is False else scheme
        declared = replace(declared, spec=spec | {"normalizer": None, "pre_tokenizer": stage})
    return import_vocabulary(declared)


def _import_merges(folder: Path, declared: Declared) -> Vocabulary:
    """These files don't say how a text is split. In transformers, the family or the class does."""
    name = (declared.config.get("tokenizer_class") or "GPT2Tokenizer").removesuffix("Fast")
    splitting = _SPLITTING_OF_FAMILY.get(_model_type(folder), _SPLITTING_OF_CLASS.get(name))
    if not splitting:
        raise ModelError(
            f"{folder} has only vocab.json and merges.txt, for a {name}, which is not supported. "
            "Save the tokenizer with transformers, to get a tokenizer.json."
        )
    lines = (folder / "merges.txt").read_text("utf-8-sig").split("\n")
    pre = PRE_TOKENIZERS[splitting]._replace(nfc=splitting.startswith("qwen"))
    spec = pre.spec(
        read_model_json(folder / "vocab.json"),
        [line for line in lines if line and not line.startswith("#version")],
        spaced=bool(declared.config.get("add_prefix_space")),
    )
    config = dict.fromkeys(("unk_token", "eos_token"), "<|endoftext|>") | declared.config
    return import_vocabulary(replace(declared, config=config, spec=spec))


def _is_llama_class(config: dict[str, Any]) -> bool:
    return str(config.get("tokenizer_class")).startswith("Llama")


def _model_type(folder: Path) -> str:
    return str(read_model_json(folder / "config.json").get("model_type"))


def _parse(file: Path) -> Any:
    if file.stat().st_size > MAX_MODEL_BYTES:
        return None
    try:
        model = ModelProto.FromString(file.read_bytes())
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
    return "every" if config.get("legacy", not _is_llama_class(config)) else "first"
