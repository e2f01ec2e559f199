"""Reading and writing whole files safely."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from beamchat.models.errors import ModelError

# On Windows 0o700 would bar colleagues from what is made there, and the user after an elevated run.
PRIVATE_FOLDER = 0o777 if os.name == "nt" else 0o700
_SCRATCH = "scratch"
_HEX = "[0-9a-f]" * 8
_FOLDERS = f".beamchat-{_HEX}.tmp"
_LOOSE = (f".*.{_HEX}.tmp", ".tmp??????")  # as earlier versions, and safetensors in them, left
_PAUSES_S = (0.01, 0.05, 0.2, 0.5, 1) if os.name == "nt" else ()


def user_path(typed: str | os.PathLike[str]) -> Path:
    """With ~ expanded. Path.expanduser would raise on a name that is no user's."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch file that takes `path`'s place, whole, if the block ends without error.

    A link to the file stays a link and, unless `private`, the file keeps its permissions.
    """
    path = Path(os.path.realpath(path))
    _remove_abandoned(path.parent)
    # A folder, since safetensors writes to a file of its own beside the one that it is given.
    folder = path.with_name(f".beamchat-{os.urandom(4).hex()}.tmp")
    scratch = folder / _SCRATCH
    folder.mkdir(mode=PRIVATE_FOLDER)
    try:
        with _locked(folder):
            scratch.touch(mode=0o600 if private else 0o666)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if not private and path.exists():
                shutil.copymode(path, scratch)
            put_in_place(scratch, path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def put_in_place(file: Path, target: Path) -> None:
    """Windows refuses while either is open, as a virus scanner or a reader has it for a moment."""
    for pause in _PAUSES_S:
        with suppress(PermissionError):
            file.replace(target)
            return
        time.sleep(pause)
    file.replace(target)


def remove_scratch_files(folder: Path, *, in_use: bool = False) -> None:
    """Remove what killed processes left in one of our own folders.

    Unless it is `in_use`, no one may be writing there.
    """
    if in_use:
        _remove_abandoned(folder)
    else:
        for each in folder.glob(_FOLDERS):
            shutil.rmtree(each)
    for pattern in _LOOSE:
        for file in folder.glob(pattern):
            with suppress(OSError):
                file.unlink()


def _remove_abandoned(parent: Path) -> None:
    """A scratch file is made under its folder's lock, which ends only with its writer."""
    with suppress(OSError):
        for scratch in list(parent.glob(f"{_FOLDERS}/{_SCRATCH}")):
            with _locked(scratch.parent) as abandoned:
                pass
            if abandoned:
                shutil.rmtree(scratch.parent, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Whether the lock was free. Where a file system has none, files are written all the same."""
    from filelock import FileLock  # slow to import, and most runs write nothing

    lock = FileLock(folder / "lock")
    with suppress(OSError, NotImplementedError):
        lock.acquire(timeout=0)
    try:
        yield lock.is_locked
    finally:
        lock.release()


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
