"""Reading and writing whole files safely."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from beamchat.models.errors import ModelError


def user_path(typed: str | os.PathLike[str]) -> Path:
    """With ~ expanded. Path.expanduser would raise on a name that is no user's."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch file that takes `path`'s place, whole, if the block ends without error.

    A link to the file stays a link and, unless `private`, the file keeps its permissions.
    """
    path = Path(os.path.realpath(path))
    scratch = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.tmp")
    scratch.touch(mode=0o600 if private else 0o666, exist_ok=False)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if not private and path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch_files(folder: Path) -> None:
    """Remove what `replacing` leaves when its process is killed. No one may be writing there."""
    for scratch in folder.glob(f".*.{'[0-9a-f]' * 8}.tmp"):
        scratch.unlink()


def read_model_json(path: Path) -> dict[str, Any]:
    """One of a checkpoint's JSON files; empty if the checkpoint has no such file."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"Can't read {path}: {error}. Download or copy it again.") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} should hold a JSON object. Download or copy it again.")
    return content
