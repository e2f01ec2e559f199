"""From what the user gives as `--model` to a Checkpoint."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from beamchat.models.aliases import ALIASES
from beamchat.models.checkpoint import ollama
from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.checkpoint.folder import WEIGHT_FILES, FolderCheckpoint, require_config
from beamchat.models.checkpoint.gguf import GgufCheckpoint, gguf_files, gguf_models
from beamchat.models.checkpoint.gguf_header import MAGIC
from beamchat.models.checkpoint.hub import open_repository, open_tag
from beamchat.models.errors import ModelError
from beamchat.models.files import user_path

_HUB_NAME = re.compile(
    r"(?:(?:https://)?(?:hf|huggingface)\.co/)?(?P<repo>\w[\w.-]{0,95}/[\w.-]{1,96})(?::(?P<tag>.+))?"
)
_LM_STUDIO_FOLDERS = ("~/.lmstudio/models", "~/.cache/lm-studio/models")  # now, and before 0.3


def find_checkpoint(name: str) -> Checkpoint:
    """The checkpoint with all but its safetensors at hand. A cached one needs no network."""
    try:
        return _find(name)
    except OSError as error:
        raise ModelError(f"Can't read {error.filename or name}: {error.strerror}.") from error


def other_programs_checkpoints() -> Iterator[GgufCheckpoint]:
    """Ollama's and LM Studio's, each named as `--model` takes it."""
    yield from ollama.ollama_checkpoints()
    for folder in map(user_path, _LM_STUDIO_FOLDERS):
        yield from (GgufCheckpoint(str(folder / f), folder / f) for f in gguf_files(folder))


def _find(name: str) -> Checkpoint:
    path = user_path(name)
    if name.lower() in ALIASES:
        return open_repository(ALIASES[name.lower()])
    if name.startswith(ollama.PREFIX):
        return ollama.open_ollama(name)
    if path.is_dir():
        return _open_folder(name, path)
    if path.is_file():
        with path.open("rb") as content:  # Ollama's blobs have no suffix
            if path.suffix.lower() == ".gguf" or content.read(len(MAGIC)) == MAGIC:
                return GgufCheckpoint(name, path)
        raise ModelError(f"{name} is a file, but not GGUF. Give the folder that holds config.json.")
    on_hub = _HUB_NAME.fullmatch(name)
    if on_hub and (tag := on_hub["tag"]):
        return open_tag(on_hub["repo"], None if tag == "latest" else tag)
    if name.lower().endswith(".gguf") and not (on_hub and on_hub.start("repo")):
        raise ModelError(f"There is no GGUF file {name}. For one on the hub, give OWNER/REPO:TAG.")
    if on_hub:
        return open_repository(on_hub["repo"])
    raise ModelError(
        f"There is no model {name!r}. Give one of {', '.join(ALIASES)}, a hub id such as "
        "owner/name, ollama:NAME, or a GGUF file or folder that exists."
    )


def _open_folder(name: str, folder: Path) -> Checkpoint:
    files = [file.name for file in folder.iterdir()]
    models = [] if set(files) & set(WEIGHT_FILES) else gguf_models(files)
    if len(models) > 1:
        raise ModelError(f"{name} holds several GGUF models. Give one: {', '.join(models)}.")
    if models:
        return GgufCheckpoint(os.path.join(name, models[0]), folder / models[0])  # noqa: PTH118
    require_config(name, files)
    return FolderCheckpoint(name, folder)
