"""Checkpoints on the Hugging Face hub: from its cache, or a fresh download.

The cache has a folder for each repository. In it `snapshots/COMMIT` holds the files, `refs/main`
names a commit, and `.no_exist/COMMIT` marks the files that the hub has said it doesn't have.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.checkpoint.folder import (
    WEIGHT_FILES,
    FolderCheckpoint,
    require_config,
)
from beamchat.models.checkpoint.gguf import GgufCheckpoint, gguf_files, gguf_models, parts
from beamchat.models.checkpoint.hub_client import fetch, fetch_quietly, list_files
from beamchat.models.errors import ModelError

DEFAULT_TAG = "Q4_K_M"

_VOCABULARIES = ("tokenizer.model", "tokenizer.json")
_OLDER_VOCABULARY = ("vocab.json", "merges.txt")
# Everything but the weights. config.json is last: a folder that has it has the rest too.
_SMALL_FILES = (
    *_VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "config.json",
)
_TAG = re.compile(
    r"(?<![A-Z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?FP?(?:16|32))(?![A-Z0-9])"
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
    """Its main branch: the safetensors, or if it has none, its GGUF file of the default tag."""
    main, gguf = _main_snapshot(repo), _cached_gguf(repo, DEFAULT_TAG)
    if main and gguf and all(_known_absent(main, file) for file in WEIGHT_FILES):
        return gguf
    cached = _cached_folder(repo)
    if cached and cached.path == main and cached.has_weights:
        cached.complete()
        return cached
    try:
        files = list_files(repo)
        if gguf_models(files) and not set(files) & set(WEIGHT_FILES):
            fetch_quietly(repo, WEIGHT_FILES)  # so that the cache knows it has none
            return gguf or _download_gguf(repo, DEFAULT_TAG, files)
        require_config(repo, files)
        *_, config = fetch_quietly(repo, _small_files(files))
        fresh = HubCheckpoint(repo, config.parent)
        fresh.complete()
        return fresh
    except ModelError:
        if offline := cached or gguf:
            return offline
        raise


def open_tag(repo: str, tag: str) -> Checkpoint:
    """One GGUF file of a repository, by its quantisation or by its name."""
    return _cached_gguf(repo, tag) or _download_gguf(repo, tag, list_files(repo))


def cached_checkpoints() -> Iterator[Checkpoint]:
    """Every GGUF model in the hub's cache, and every other that has a config and a tokenizer."""
    for entry in sorted(_cache().glob("models--*--*")):
        repo = entry.name.removeprefix("models--").replace("--", "/", 1)
        if checkpoint := _cached_folder(repo):
            yield checkpoint
        files = {file for snapshot in _snapshots(repo) for file in gguf_files(snapshot)}
        yield from filter(None, (_cached_gguf(repo, tag) for tag in _tags(sorted(files))))


def _small_files(present: list[str]) -> list[str]:
    older = () if set(_VOCABULARIES) & set(present) else _OLDER_VOCABULARY
    return [file for file in (*older, *_SMALL_FILES) if file in present]


def _download_gguf(repo: str, tag: str, files: list[str]) -> GgufCheckpoint:
    models = gguf_models(files)
    if not models:
        raise ModelError(f"{repo} has no GGUF files. Give it without :{tag}.")
    if len(found := _tagged(models, tag)) != 1:
        problem = f"{len(found)} files of the tag" if found else "no file of the tag"
        tags = ", ".join(found or _tags(models))
        raise ModelError(f"{repo} has {problem} {tag}. Give {repo}:TAG, with one of {tags}.")
    if missing := next((part for part in parts(found[0]) if not fetch(repo, part)), None):
        raise ModelError(f"{repo} lacks {missing}.")
    if not (checkpoint := _cached_gguf(repo, tag)):
        raise ModelError(f"{repo} changed while it was downloaded. Try again.")
    return checkpoint


def _tag(file: str) -> str:
    """The quantisation that a file's name ends with, or failing that the name."""
    return next(reversed(_TAG.findall(file.upper())), file)


def _tags(models: list[str]) -> list[str]:
    """For each model, the shortest tag that picks it."""
    return [_tag(file) if len(_tagged(models, _tag(file))) == 1 else file for file in models]


def _tagged(models: list[str], tag: str) -> list[str]:
    return [file for file in models if tag.upper() in (_tag(file).upper(), file.upper())]


def _cached_gguf(repo: str, tag: str) -> GgufCheckpoint | None:
    """From any snapshot, since fetching another tag may have moved main on."""
    for snapshot in _snapshots(repo):
        found = _tagged(gguf_files(snapshot), tag)
        if len(found) == 1 and all((snapshot / part).exists() for part in parts(found[0])):
            name = f"{repo}:{found[0] if tag.upper() == found[0].upper() else tag.upper()}"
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
