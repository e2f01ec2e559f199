"""The lines of OpenAI's Batch API: chat requests in, chat completions out."""

import hashlib
from collections.abc import Mapping
from typing import Any

from beamchat.chat.batch.records import to_json
from beamchat.chat.errors import InputError, Notify
from beamchat.chat.openai.replies import chat_completion
from beamchat.chat.openai.requests import read_body
from beamchat.chat.results import Result

URL = "/v1/chat/completions"


def is_request(fields: Mapping[str, Any]) -> bool:
    return "custom_id" in fields and "body" in fields


def read_request(fields: Mapping[str, Any], notify: Notify) -> tuple[object, dict[str, Any]]:
    """A request's messages, not yet checked, and the search options that it asks for."""
    url = fields.get("url", URL)
    if not isinstance(url, str) or not url.endswith("/chat/completions"):
        raise InputError(f"Only {URL} is supported, not {url!r:.60}.")
    if not isinstance(fields["body"], dict) or "messages" not in fields["body"]:
        raise InputError('The "body" should be an object with "messages".')
    return read_body(fields["body"], notify)


def line_start(request: object, custom_id: str | None) -> dict[str, Any]:
    """The first fields of a request's output line. The id is its digest, which resuming checks."""
    digest = hashlib.sha256(to_json(request).encode(errors="replace")).hexdigest()[:32]
    return {"id": f"batch_req_{digest}", "custom_id": custom_id}


def success(line_id: str, model: str, result: Result) -> dict[str, Any]:
    digest = line_id.removeprefix("batch_req_")
    completion = chat_completion(digest, model, result)
    response = {"status_code": 200, "request_id": f"req_{digest}", "body": completion}
    return {"response": response, "error": None}


def failure(message: str) -> dict[str, Any]:
    return {"response": None, "error": {"code": "invalid_request", "message": message}}
