"""From what the user gives as `--model` to a Checkpoint."""

from beamchat.models.checkpoint.base import Checkpoint
from beamchat.models.checkpoint.folder import FolderCheckpoint, require_config
from beamchat.models.checkpoint.gguf import GgufCheckpoint
from beamchat.models.checkpoint.hub import open_repository
from beamchat.models.errors import ModelError
from beamchat.models.files import user_path

ALIASES = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "granite": "ibm-granite/granite-4.0-350m",
    "3b": "HuggingFaceTB/SmolLM3-3B",
}


def find_checkpoint(name: str) -> Checkpoint:
    """The checkpoint with all but its weights at hand. A cached one needs no network."""
    folder = user_path(name)
    if name.lower() not in ALIASES and folder.is_dir():
        require_config(name, [file.name for file in folder.iterdir()])
        return FolderCheckpoint(name, folder)
    repo = ALIASES.get(name.lower(), name)
    if repo.lower().endswith(".gguf"):
        return GgufCheckpoint(name, folder)
    if folder.is_file():
        raise ModelError(f"{name} is a file. Give the folder that holds config.json.")
    if repo.count("/") != 1 or repo.startswith((".", "/", "~")):
        raise ModelError(
            f"There is no model {name!r}. Give one of {', '.join(ALIASES)}, "
            "a hub id such as owner/name, or a folder that exists."
        )
    return open_repository(repo)
