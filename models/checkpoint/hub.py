"""Checkpoints on the Hugging Face hub: from its cache, or a fresh download.

The cache has a folder for each repository. In it `snapshots/COMMIT` holds the files, `refs/main`
names a commit, and `.no_exist/COMMIT` marks the files that the hub has said it doesn't have.
"""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.checkpoint.folder import (
    WEIGHT_FILES,
    FolderCheckpoint,
    require_config,
)
from beamchat.models.checkpoint.gguf import GgufCheckpoint, gguf_files, gguf_models, parts
from beamchat.models.checkpoint.gguf_header import MAX_HEADER_BYTES, header_among
from beamchat.models.checkpoint.hub_client import beginnings, fetch, fetch_quietly, list_files
from beamchat.models.errors import ModelError

_DEFAULT_TAGS = ("Q4_K_M", "Q8_0")  # and then any, as llama.cpp picks
_SIDECAR = re.compile(r"imatrix|(mtp|dflash|dspark|eagle3)-")  # files that go with a model
_VOCABULARIES = ("tokenizer.model", "tokenizer.json")
_OLDER_VOCABULARY = ("vocab.json", "merges.txt")
# Everything but the weights. config.json is last: a folder that has it has the rest too.
_SMALL_FILES = (
    *_VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "config.json",
)
_TAG = re.compile(
    r"(?<![A-Z0-9])(?:UD-)?(?:(?:[IT]?Q\d|MXFP4)(?:_[A-Z0-9]{1,3})*|B?FP?(?:16|32))(?![A-Z0-9])"
)


class HubCheckpoint(FolderCheckpoint):
    """Its folder is a snapshot in the hub's cache, named after the commit."""

    def __init__(self, repo: str, snapshot: Path) -> None:
        super().__init__(repo, snapshot, locator=repo)

    def identity(self) -> Iterator[bytes]:
        yield f"{self.name}@{self.path.name}".encode()

    def complete(self) -> None:
        """Fetch the small files that another program left out, if there is a sign of any and the
        hub can be reached."""
        with suppress(ModelError):
            if unasked := [f for f in self._expected() if not _known_absent(self.path, f)]:
                commit = self.path.name
                present = list_files(self.name, commit, timeout=5)
                fetch_quietly(self.name, dict.fromkeys(_small_files(present) + unasked), commit)

    def _expected(self) -> list[str]:
        """Files that it lacks, though nearly every checkpoint has them."""
        files = ["tokenizer_config.json", "generation_config.json"]
        files += [] if self.templates() else ["chat_template.jinja"]
        return [file for file in files if not (self.path / file).exists()]

    def _required_weights(self) -> list[Path]:
        if not self.has_weights:
            any(fetch(self.name, file, self.path.name) for file in WEIGHT_FILES)
            for file in self.weight_files():
                fetch(self.name, file.name, self.path.name)
        return super()._required_weights()


def open_repository(repo: str) -> Checkpoint:
    """Its main branch: the safetensors, or if it has none, a GGUF file."""
    main, gguf = _main_snapshot(repo), _cached_gguf(repo, _DEFAULT_TAGS[0])
    if main and gguf and all(_known_absent(main, file) for file in WEIGHT_FILES):
        return gguf
    cached = _cached_folder(repo)
    if cached and cached.path == main and cached.has_weights:
        cached.complete()
        return cached
    files = None
    try:
        files = list_files(repo)
        if gguf_models(files) and not set(files) & set(WEIGHT_FILES):
            fetch_quietly(repo, WEIGHT_FILES)  # so that the cache knows it has none
            return gguf or _download_gguf(repo, None, files)
        require_config(repo, files)
        *_, config = fetch_quietly(repo, _small_files(files))
        fresh = HubCheckpoint(repo, config.parent)
        fresh.complete()
        return fresh
    except ModelError:
        if offline := cached or gguf or (None if files else _any_cached_gguf(repo)):
            return offline
        raise


def open_tag(repo: str, tag: str | None) -> Checkpoint:
    """One GGUF file of a repository, by its quantisation or by its name, or else the default."""
    if cached := _cached_gguf(repo, tag or _DEFAULT_TAGS[0]):
        return cached
    try:
        files = list_files(repo)
    except ModelError:
        if offline := None if tag else _any_cached_gguf(repo):
            return offline
        raise
    return _download_gguf(repo, tag, files)


def cached_checkpoints() -> Iterator[Checkpoint]:
    """Every GGUF model in the hub's cache, and every other that has a config and a tokenizer."""
    for entry in sorted(_cache().glob("models--*--*")):
        repo = entry.name.removeprefix("models--").replace("--", "/", 1)
        with suppress(ModelError):  # its index of weights is damaged
            yield from filter(None, [_cached_folder(repo)])
        yield from filter(None, (_cached_gguf(repo, tag) for tag in _tags(_cached_files(repo))))


def _small_files(present: list[str]) -> list[str]:
    older = () if set(_VOCABULARIES) & set(present) else _OLDER_VOCABULARY
    return [file for file in (*older, *_SMALL_FILES) if file in present]


def _download_gguf(repo: str, tag: str | None, files: list[str]) -> GgufCheckpoint:
    models = gguf_models(files)
    if not models:
        raise ModelError(f"{repo} has no GGUF files. Give it without :{tag or 'latest'}.")
    tag = tag or _default_tag(models)
    if cached := _cached_gguf(repo, tag):
        return cached
    if len(found := _tagged(models, tag)) != 1:
        problem = f"{len(found)} files of the tag" if found else "no file of the tag"
        tags = ", ".join(found or _tags(models))
        raise ModelError(f"{repo} has {problem} {tag}. Give {repo}:TAG, with one of {tags}.")
    for part in filter(files.__contains__, parts(found[0])):
        _require_supported(repo, part)
    if missing := next((part for part in parts(found[0]) if not fetch(repo, part)), None):
        raise ModelError(f"{repo} lacks {missing}.")
    if not (checkpoint := _cached_gguf(repo, tag)):
        raise ModelError(f"{repo} changed while it was downloaded. Try again.")
    return checkpoint


def _require_supported(repo: str, file: str) -> None:
    """As far as its header tells, so that the rest of a GGUF file need not be downloaded."""
    from beamchat.models.checkpoint.gguf_tensors import require_known_types  # these import numpy
    from beamchat.models.families.from_gguf import family_of
    from beamchat.models.tokenizer.gguf import vocabulary_kind

    with closing(beginnings(repo, file, MAX_HEADER_BYTES)) as stream:
        header = header_among(stream)
    if header and not header.metadata.get("split.no"):
        family_of(str(header.metadata.get("general.architecture")))
        vocabulary_kind(Path(repo, file), header.metadata)
    if header:
        require_known_types(Path(repo, file), header)


def _tag(file: str) -> str:
    """The quantisation that a file's name ends with, or failing that the name."""
    return next(reversed(_TAG.findall(file.upper())), file)


def _tags(models: list[str]) -> list[str]:
    """For each model, the shortest tag that picks it."""
    return [_tag(file) if _tagged(models, _tag(file)) == [file] else file for file in models]


def _tagged(models: list[str], tag: str) -> list[str]:
    """Unsloth's UD-Q4_K_XL is also Q4_K_XL, where no other file is."""
    spellings = (tag.upper(), f"UD-{tag.upper()}")
    matches = ([f for f in models if s in (_tag(f).upper(), f.upper())] for s in spellings)
    return _without_sidecars(next(filter(None, matches), []))


def _without_sidecars(files: list[str]) -> list[str]:
    return [file for file in files if not _SIDECAR.search(Path(file).name)] or files


def _default_tag(models: list[str]) -> str:
    models = _without_sidecars(models)
    return next((tag for tag in _DEFAULT_TAGS if _tagged(models, tag)), _tags(models)[0])


def _cached_files(repo: str) -> list[str]:
    return sorted({file for snapshot in _snapshots(repo) for file in gguf_files(snapshot)})


def _any_cached_gguf(repo: str) -> GgufCheckpoint | None:
    return _cached_gguf(repo, _default_tag(files)) if (files := _cached_files(repo)) else None


def _cached_gguf(repo: str, tag: str) -> GgufCheckpoint | None:
    """From any snapshot, since fetching another tag may have moved main on."""
    for snapshot in _snapshots(repo):
        found = _tagged(gguf_files(snapshot), tag)
        if len(found) == 1 and all((snapshot / part).exists() for part in parts(found[0])):
            name = f"{repo}:{found[0] if tag.upper() == found[0].upper() else _tag(found[0])}"
            return GgufCheckpoint(name, snapshot / found[0], locator=name)
    return None


def _cached_folder(repo: str) -> HubCheckpoint | None:
    """The first snapshot with a config and a tokenizer, and with weights if any has them."""
    usable = [
        HubCheckpoint(repo, snapshot)
        for snapshot in _snapshots(repo)
        if (snapshot / "config.json").exists()
        and any((snapshot / file).exists() for file in (*_VOCABULARIES, "vocab.json"))
    ]
    return next((found for found in usable if found.has_weights), next(iter(usable), None))


def _snapshots(repo: str) -> list[Path]:
    """Main's first, then the newest. A download that was pinned to a commit leaves no main."""
    main, snapshots = _main_snapshot(repo), _folder(repo).glob("snapshots/*/")
    return sorted(snapshots, key=lambda found: (found != main, -found.stat().st_mtime))


def _main_snapshot(repo: str) -> Path | None:
    with suppress(OSError, ValueError):
        return _folder(repo) / "snapshots" / (_folder(repo) / "refs/main").read_text().strip()
    return None


def _known_absent(snapshot: Path, file: str) -> bool:
    return (snapshot.parents[1] / ".no_exist" / snapshot.name / file).exists()


def _folder(repo: str) -> Path:
    return _cache() / f"models--{repo.replace('/', '--')}"


def _cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)
