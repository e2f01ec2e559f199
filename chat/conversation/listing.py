"""The saved conversations at a glance: as data, and as a table."""

from datetime import datetime
from typing import Any

from beamchat.chat.conversation import store
from beamchat.chat.display.messages import excerpt
from beamchat.chat.errors import InputError

NONE_SAVED = "No conversation is saved yet."


def session_table(width: int) -> str:
    """A row for each conversation, the latest first."""
    from rich.cells import cell_len, set_cell_size

    rows = [("NAME", "SAVED", "TURNS", "FIRST MESSAGE")]
    for summary in summaries():
        turns, about = summary["turns"], summary["first_message"] or ""
        if summary["error"]:
            turns, about = "-", "(can't be read)"
        rows.append((summary["name"], summary["saved"][:16].replace("T", " "), turns, about))
    if len(rows) == 1:
        return NONE_SAVED
    names = max(cell_len(row[0]) for row in rows)
    lines = []
    for name, saved, turns, about in rows:
        start = f"{set_cell_size(name, names)}  {saved:16}  {turns:>5}  "
        lines.append(start + excerpt(about, max(width - cell_len(start), 20)))
    return "\n".join(line.rstrip() for line in lines)


def summaries() -> list[dict[str, Any]]:
    return [_summary(name, saved) for name, saved in store.saved_times().items()]


def _summary(name: str, saved: float) -> dict[str, Any]:
    file = store.SavedFile(name)
    when = datetime.fromtimestamp(saved).astimezone().isoformat(timespec="seconds")
    summary: dict[str, Any] = {"name": name, "path": str(file.path), "saved": when}
    try:
        chat = file.load()
    except InputError as error:
        return summary | {"model": None, "turns": None, "first_message": None, "error": str(error)}
    turns, first = len(chat.turns), chat.turns[0].message if chat.turns else None
    return summary | {"model": chat.model, "turns": turns, "first_message": first, "error": None}
