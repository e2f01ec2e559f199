"""The file that --messages names."""

from pathlib import Path

from beamchat.chat.errors import InputError, Notify, UsageError
from beamchat.chat.openai.requests import StoredRequest, read_body
from beamchat.chat.options.declarations import SEARCH_OPTIONS, SearchOptions
from beamchat.chat.options.kinds import parse_options
from beamchat.chat.textfiles import read_json


def read_request_file(path: Path, notify: Notify) -> StoredRequest:
    """With its options parsed, from a JSON list of messages, a request or a saved chat."""
    body = read_json(path, notify)
    if not isinstance(body, dict):
        body = {"messages": body}
    elif "version" in body:  # a saved chat, whose model is only a record
        body = {name: value for name, value in body.items() if name not in ("version", "model")}
        saved = body["messages"] if isinstance(body.get("messages"), list) else ()
        if any(isinstance(message, dict) and message.get("paths") for message in saved):
            notify(f"The files that {path} searched are not searched now: give them as --file.")
    try:
        messages, named, tools = read_body(body, notify)
        options = parse_options(SEARCH_OPTIONS, named)
    except (InputError, UsageError) as error:
        raise InputError(f"{path}: {error}") from error
    if options.get("top", 1) > SearchOptions.beams:  # a request has `n`, and knows of no beams
        options.setdefault("beams", options["top"])
    return StoredRequest(messages, options, tools)
