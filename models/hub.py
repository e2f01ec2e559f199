"""Finds a checkpoint's folder: a local one, the hub's cache, or a fresh download."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from beamchat.models.errors import ModelError
from beamchat.models.files import read_model_json, user_path

ALIASES = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}

# Everything but the weights. config.json is last: a folder that has it has the rest too.
_SMALL_FILES = (
    "tokenizer.model",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "config.json",
)
# A checkpoint's weights are the first of these that it has, or the shards that an index names.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Checkpoint:
    name: str  # the hub id, or the folder as the user gave it
    folder: Path
    on_hub: bool

    @property
    def has_weights(self) -> bool:
        files = listed_weights(self.folder)
        return bool(files) and all(file.exists() for file in files)

    def weight_files(self) -> list[Path]:
        """The files that hold the weights, downloaded first if need be."""
        if self.on_hub and not self.has_weights:
            self._download_weights()
        files = listed_weights(self.folder)
        if not files:
            raise ModelError(f"{self.name} has no weights: expected model.safetensors.")
        for file in files:
            if not file.is_file():
                raise ModelError(f"{file} is missing. Download or copy the model again.")
        return files

    def _download_weights(self) -> None:
        revision = self.folder.name  # the commit that the small files came from
        with _explaining(self.name):
            any(_fetch(self.name, file, revision) for file in _WEIGHT_FILES)
            for file in listed_weights(self.folder):
                _fetch(self.name, file.name, revision)


def find_checkpoint(name: str) -> Checkpoint:
    """The checkpoint with all but its weights at hand. A cached one needs no network."""
    folder = user_path(name)
    if name.lower() not in ALIASES and folder.is_dir():
        _require_config(name, [file.name for file in folder.iterdir()])
        return Checkpoint(name, folder, on_hub=False)
    repo = ALIASES.get(name.lower(), name)
    if repo.lower().endswith(".gguf"):
        raise ModelError(f"{name} is a GGUF file, which is not supported. Use safetensors.")
    if folder.is_file():
        raise ModelError(f"{name} is a file. Give the folder that holds config.json.")
    if repo.count("/") != 1 or repo.startswith((".", "/", "~")):
        raise ModelError(
            f"There is no model {name!r}. Give one of {', '.join(ALIASES)}, "
            "a hub id such as owner/name, or a folder that exists."
        )
    cached = None
    try:
        with _explaining(repo):
            # Without the weights, another program may have fetched only some of the rest too.
            if (cached := _cached(repo)) and cached.has_weights:
                return cached
            return Checkpoint(repo, _download_small_files(repo), on_hub=True)
    except ModelError:
        if cached is None:
            raise
        return cached


def listed_weights(folder: Path) -> list[Path]:
    """The weight files that a folder should have, going by what is in it now."""
    first = next((folder / file for file in _WEIGHT_FILES if (folder / file).exists()), None)
    if first is None or first.suffix != ".json":
        return [first] if first else []
    shards = read_model_json(first).get("weight_map")
    if not isinstance(shards, dict) or any(Path(str(s)).name != s for s in shards.values()):
        raise ModelError(f"{first} should map each tensor to a file beside it.")
    return [folder / shard for shard in sorted(set(shards.values()))]


def cached_checkpoints() -> Iterator[Checkpoint]:
    """Every model in the hub's cache that has a config and a tokenizer."""
    from huggingface_hub import constants

    for entry in sorted(Path(constants.HF_HUB_CACHE).glob("models--*--*")):
        repo = entry.name.removeprefix("models--").replace("--", "/", 1)
        if checkpoint := _cached(repo):
            yield checkpoint


def _cached(repo: str) -> Checkpoint | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repo, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_tokenizer = any((folder / file).exists() for file in _SMALL_FILES[:2])
    return Checkpoint(repo, folder, on_hub=True) if has_tokenizer else None


def _download_small_files(repo: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    # list_repo_files would retry for half a minute before it says that there is no network.
    present = [file.rfilename for file in model_info(repo, timeout=30).siblings or ()]
    _require_config(repo, present)
    was_quiet = are_progress_bars_disabled()
    disable_progress_bars()  # the weights get one; a bar for each of these would be noise
    try:
        paths = [hf_hub_download(repo, file) for file in _SMALL_FILES if file in present]
    finally:
        if not was_quiet:
            enable_progress_bars()
    return Path(paths[-1]).parent


def _require_config(name: str, files: list[str]) -> None:
    if any(file.endswith(".gguf") for file in files) and not set(files) & set(_WEIGHT_FILES):
        raise ModelError(f"{name} holds GGUF files, which are not supported. Use safetensors.")
    if "config.json" not in files:
        raise ModelError(f"{name} has no config.json, so it is not a checkpoint that we can read.")


def _fetch(repo: str, file: str, revision: str) -> bool:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        hf_hub_download(repo, file, revision=revision)
    except RemoteEntryNotFoundError:
        return False
    return True


@contextmanager
def _explaining(repo: str) -> Iterator[None]:
    """Turn the hub client's failures into ours."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # its HTTP library, and so its error types, change between releases
        raise ModelError(_explanation(repo, error)) from error


def _explanation(repo: str, error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

    sign_in = "sign in with `hf auth login` or set HF_TOKEN"
    cause = error if hasattr(error, "response") else error.__cause__ or error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(cause, GatedRepoError):
        return (
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, then {sign_in}."
        )
    if isinstance(cause, RepositoryNotFoundError | HFValidationError):
        return f"{repo} is neither a folder nor a model on the hub. If it is private, {sign_in}."
    if status in (401, 403):
        return f"The hub refused access to {repo} (HTTP {status}). If you have access, {sign_in}."
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return f"Can't download {repo}: {reason}\nCheck the network and disk space, or give a folder."
