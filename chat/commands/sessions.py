"""`beamchat sessions`: lists and deletes saved conversations."""

import json
import sys

from beamchat.chat.conversation import store
from beamchat.chat.conversation.listing import NONE_SAVED, session_table, summaries
from beamchat.chat.display.messages import notice
from beamchat.chat.display.terminal import window_size


def list_sessions(as_json: bool) -> None:
    if as_json:
        print(json.dumps(summaries(), indent=2))
    elif store.session_names():
        print(session_table(window_size(sys.stdout).columns))
    else:
        notice(NONE_SAVED)


def delete_session(name: str) -> None:
    store.delete(name)
    notice(f"Deleted {name!r}.")
