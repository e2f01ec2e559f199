"""Keeps vocabularies between runs. Nothing here can fail: a bad entry is built again."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from beamchat.models.files import remove_scratch_files, replacing
from beamchat.models.tokenizer.vocabulary import AddedToken, Vocabulary

VERSION = 1  # raise it whenever the same files would give another entry

_FILES = (
    "tokenizer.model",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
_MORE_FILES = ("config.json", "vocab.json", "merges.txt")


def cached(folder: Path, sources: Iterable[bytes], build: Callable[[], Vocabulary]) -> Vocabulary:
    """What `build` makes of what `sources` identify, from `folder` if it was made before."""
    try:
        entry = folder / f"{_fingerprint(sources)}.v{VERSION}.vocabulary"
    except OSError:
        return build()  # which explains the unreadable file
    with suppress(OSError, ValueError, TypeError, KeyError):
        return unpack(entry.read_bytes())
    vocabulary = build()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        remove_scratch_files(folder, in_use=True)
        with replacing(entry) as scratch:
            scratch.write_bytes(pack(vocabulary))
    return vocabulary


def pack(vocabulary: Vocabulary) -> bytes:
    """A line with a checksum, a line of JSON, then the SentencePiece model."""
    fields = {name: value for name, value in vars(vocabulary).items() if name != "model"}
    body = json.dumps(fields).encode() + b"\n" + vocabulary.model
    return b"%d\n" % zlib.crc32(body) + body


def unpack(entry: bytes) -> Vocabulary:
    checksum, body = entry.split(b"\n", 1)
    if int(checksum) != zlib.crc32(body):
        raise ValueError("damaged entry")
    header, model = body.split(b"\n", 1)
    fields = json.loads(header)
    added = [AddedToken(*token) for token in fields.pop("added")]
    return Vocabulary(model=model, added=added, **fields)


def digests(path: Path) -> Iterator[bytes]:
    """Of the files that a folder's vocabulary depends on, or of a SentencePiece file."""
    files = [path / n for n in _FILES if (path / n).exists()] if path.is_dir() else [path]
    if path.is_dir() and _depends_on_the_family(path):
        yield b"family"  # entries from when it did not are passed over
        files += [path / name for name in _MORE_FILES if (path / name).exists()]
    for file in files:
        with file.open("rb") as content:
            yield hashlib.file_digest(content, "sha256").digest()
        yield file.name.encode(errors="replace")


def _depends_on_the_family(folder: Path) -> bool:
    """Whether reading.py has to choose between files, or between a file and the tokenizer class."""
    has_model, has_json, has_config = ((folder / name).exists() for name in _FILES[:3])
    if has_model == has_json:
        return True
    return has_json and has_config and b"LlamaTokenizer" in (folder / _FILES[2]).read_bytes()


def _fingerprint(sources: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for source in sources:
        digest.update(source)
    return digest.hexdigest()[:32]
