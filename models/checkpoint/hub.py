"""Checkpoints on the Hugging Face hub: from its cache, or a fresh download."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from beamchat.models.checkpoint.folder import (
    WEIGHT_FILES,
    FolderCheckpoint,
    listed_weights,
    require_config,
)
from beamchat.models.errors import ModelError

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


class HubCheckpoint(FolderCheckpoint):
    """Its folder is a snapshot in the hub's cache, named after the commit."""

    def __init__(self, repo: str, snapshot: Path) -> None:
        super().__init__(repo, snapshot, locator=repo)

    def identity(self) -> Iterator[bytes]:
        yield f"{self.name}@{self.path.name}".encode()

    def _weight_files(self) -> list[Path]:
        if not self.has_weights:
            with _explaining(self.name):
                any(_fetch(self.name, file, self.path.name) for file in WEIGHT_FILES)
                for file in listed_weights(self.path):
                    _fetch(self.name, file.name, self.path.name)
        return super()._weight_files()


def open_repository(repo: str) -> HubCheckpoint:
    cached = None
    try:
        with _explaining(repo):
            # Without the weights, another program may have fetched only some of the rest too.
            if (cached := _cached(repo)) and cached.has_weights:
                return cached
            return HubCheckpoint(repo, _download_small_files(repo))
    except ModelError:
        if cached is None:
            raise
        return cached


def cached_checkpoints() -> Iterator[HubCheckpoint]:
    """Every model in the hub's cache that has a config and a tokenizer."""
    from huggingface_hub import constants

    for entry in sorted(Path(constants.HF_HUB_CACHE).glob("models--*--*")):
        repo = entry.name.removeprefix("models--").replace("--", "/", 1)
        if checkpoint := _cached(repo):
            yield checkpoint


def _cached(repo: str) -> HubCheckpoint | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repo, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_tokenizer = any((folder / file).exists() for file in _SMALL_FILES[:2])
    return HubCheckpoint(repo, folder) if has_tokenizer else None


def _download_small_files(repo: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    # list_repo_files would retry for half a minute before it says that there is no network.
    present = [file.rfilename for file in model_info(repo, timeout=30).siblings or ()]
    require_config(repo, present)
    was_quiet = are_progress_bars_disabled()
    disable_progress_bars()  # the weights get one; a bar for each of these would be noise
    try:
        paths = [hf_hub_download(repo, file) for file in _SMALL_FILES if file in present]
    finally:
        if not was_quiet:
            enable_progress_bars()
    return Path(paths[-1]).parent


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
