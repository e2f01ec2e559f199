"""The lines of OpenAI's Batch API: chat requests in, chat completions out."""

import hashlib
import time
from collections.abc import Mapping
from typing import Any

from beamchat.chat.batch.records import to_json
from beamchat.chat.batch.source import Notify
from beamchat.chat.errors import InputError
from beamchat.chat.options import SEARCH_OPTIONS
from beamchat.chat.results import Result

URL = "/v1/chat/completions"

# Where two name one option, the later wins. stop, temperature and seed have our names already.
_RENAMED = {"n": "top", "max_tokens": "max_new_tokens", "max_completion_tokens": "max_new_tokens"}
# With these values, a field asks for nothing that we don't do.
_NEUTRAL = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False}


def is_request(fields: Mapping[str, Any]) -> bool:
    return "custom_id" in fields and "body" in fields


def read_request(fields: Mapping[str, Any], notify: Notify) -> tuple[object, dict[str, Any]]:
    """A request's messages, not yet checked, and the search options that it asks for."""
    url = fields.get("url", URL)
    if not isinstance(url, str) or not url.endswith("/chat/completions"):
        raise InputError(f"Only {URL} is supported, not {url!r:.60}.")
    if not isinstance(fields["body"], dict) or "messages" not in fields["body"]:
        raise InputError('The "body" should be an object with "messages".')
    body = {name: value for name, value in fields["body"].items() if value is not None}
    messages = body.pop("messages", None)
    options = _constraint(body.pop("response_format", {"type": "text"}))
    options |= {ours: body.pop(theirs) for theirs, ours in _RENAMED.items() if theirs in body}
    for name, value in body.items():
        if name in SEARCH_OPTIONS:
            options[name] = value
        elif name == "model":
            notify('The requests\' "model" is ignored: --model answers them all.')
        elif value != _NEUTRAL.get(name):
            notify(f'The requests\' "{name:.40}" is not supported, and is ignored.')
    return messages, options


def _constraint(response_format: object) -> dict[str, Any]:
    match response_format:
        case {"type": "text"}:
            return {}
        case {"type": "json_object"}:
            return {"json_schema": {"type": "object"}}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return {"json_schema": schema}
    raise InputError(
        'The "response_format" should have the type text, json_object, or json_schema with its '
        "schema under json_schema.schema."
    )


def line_start(request: object, custom_id: str | None) -> dict[str, Any]:
    """The first fields of a request's output line. The id is its digest, which resuming checks."""
    digest = hashlib.sha256(to_json(request).encode(errors="replace")).hexdigest()[:32]
    return {"id": f"batch_req_{digest}", "custom_id": custom_id}


def success(line_id: str, model: str, result: Result) -> dict[str, Any]:
    digest = line_id.removeprefix("batch_req_")
    written = sum(len(answer.token_ids) for answer in result.answers)
    completion = {
        "id": f"chatcmpl-{digest}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [
            {
                "index": index,
                "message": {"role": "assistant", "content": answer.text, "refusal": None},
                "logprobs": None,
                "finish_reason": answer.finish_reason,
            }
            for index, answer in enumerate(result.answers)
        ],
        "usage": {
            "prompt_tokens": result.usage.prompt_tokens,
            "completion_tokens": written,
            "total_tokens": result.usage.prompt_tokens + written,
        },
    }
    response = {"status_code": 200, "request_id": f"req_{digest}", "body": completion}
    return {"response": response, "error": None}


def failure(message: str) -> dict[str, Any]:
    return {"response": None, "error": {"code": "invalid_request", "message": message}}
