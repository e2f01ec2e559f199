"""The folder of saved conversations: one private JSON file for each name."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from beamchat.chat.conversation.record import Conversation
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.home import data_folder
from beamchat.models.files import PRIVATE_FOLDER, remove_scratch_files, replacing

MAX_NAME_BYTES = 100
MAX_FILE_BYTES = 64 << 20  # some fifteen million tokens
LOCK_WAIT_S = 5

_NAME = re.compile(r"\w(?:[\w .-]*\w)?")


def folder() -> Path:
    return data_folder() / "conversations"


def path_of(name: str) -> Path:
    if not _is_name(name):
        raise UsageError(
            f"{name!r:.80} can't name a conversation. Use up to {MAX_NAME_BYTES} letters and "
            "digits, with spaces, dots or dashes between them."
        )
    return folder() / f"{name}.json"


def saved_times() -> dict[str, float]:
    """When each conversation was last saved, by name, the latest first."""
    times = {}
    with suppress(OSError):
        for path in folder().glob("*.json"):
            with suppress(OSError):  # deleted since the listing
                if _is_name(path.stem):
                    times[path.stem] = path.stat().st_mtime
    return dict(sorted(times.items(), key=lambda item: item[1], reverse=True))


def session_names() -> list[str]:
    return list(saved_times())


def delete(name: str) -> None:
    path = path_of(name)
    with _locked("delete"):
        try:
            path.unlink()
        except FileNotFoundError:
            raise _missing(name) from None


class SavedFile:
    """One chat's hold on a name. It only ever replaces what it has itself read or written."""

    def __init__(self, name: str | None = None) -> None:
        """Without a name, it is called after the time of day."""
        self.name = time.strftime("%Y-%m-%d-%H%M") if name is None else name
        self.path = path_of(self.name)
        self.is_named = name is not None
        self._content: bytes | None = None

    @property
    def in_use(self) -> bool:
        """Whether this chat has read or written the file."""
        return self._content is not None

    def load(self, *, missing_ok: bool = False) -> Conversation:
        try:
            content = _read(self.path)
            if content is not None and len(content) > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MB")
            conversation = Conversation() if content is None else Conversation.from_json(content)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Can't open {self.path}: {getattr(error, 'strerror', error)}.\n"
                "It was left as it is. Mend or delete it, or use another name."
            ) from error
        if content is None and not missing_ok:
            raise _missing(self.name)
        self._content = content
        return conversation

    def save(self, conversation: Conversation) -> None:
        """Write the file. If another chat has written it meanwhile, move to a free name."""
        with _locked("save"):
            if _read(self.path) not in (None, self._content):
                stem = self.name.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore")
                names = (f"{stem}-{number}" for number in itertools.count(2))
                self._write(next(n for n in names if not path_of(n).exists()), conversation)
            else:
                self._write(self.name, conversation)

    def save_as(self, name: str, conversation: Conversation) -> None:
        """Move to `name`, which must be free. A file that the user named stays, as a copy."""
        if name == self.name and self.in_use:
            self.save(conversation)
            return
        old_path, old_content = self.path, self._content
        with _locked("save"):
            if path_of(name).exists():
                raise UsageError(f"There is already a conversation {name!r}. Give another name.")
            self._write(name, conversation)
            if old_content and not self.is_named and _read(old_path) == old_content:
                old_path.unlink()
        self.is_named = True

    def _write(self, name: str, conversation: Conversation) -> None:
        content = conversation.to_json()
        if len(content) > MAX_FILE_BYTES:
            raise InputError(
                f"The conversation is too large to save: over {MAX_FILE_BYTES >> 20} MB."
            )
        with replacing(path_of(name), private=True) as scratch:
            scratch.write_bytes(content)
        self.name, self.path, self._content = name, path_of(name), content


@contextmanager
def _locked(verb: str) -> Iterator[None]:
    """Make checking a file and changing it one step, as other chats see it."""
    from filelock import FileLock  # slow to import, and shell completion comes through here

    try:
        folder().mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
        with FileLock(folder() / ".lock", timeout=LOCK_WAIT_S, mode=0o600):
            remove_scratch_files(folder())  # no one else is saving, so a killed chat left them
            yield
    except OSError as error:
        reason = error.strerror or "another chat holds its lock"
        raise InputError(f"Can't {verb} the conversation in {folder()}: {reason}.") from error


def _is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and len(name.encode()) <= MAX_NAME_BYTES


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _missing(name: str) -> InputError:
    return InputError(f"There is no conversation {name!r}. `beamchat sessions` lists them.")
