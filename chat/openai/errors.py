"""Failures, with the API's status codes and in its shape."""

import re
from typing import Any

from beamchat.chat.errors import BeamchatError, ModelError, OutOfMemoryError
from beamchat.chat.openai.requests import field_for
from beamchat.chat.options.declarations import SEARCH_OPTIONS
from beamchat.chat.prompt.messages import PromptTooLong

_FIELDS = {option.flag: field_for(name) for name, option in SEARCH_OPTIONS.items()}
_FIELDS["--continue-answer"] = "continue_answer"
_FLAG = re.compile(r"(?<![\w-])(--[a-z-]*[a-z])(?: \(-\w\))?")


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


def with_fields(message: str) -> str:
    """A client has no flags, so it is told of its request's fields."""
    return _FLAG.sub(lambda m: f'"{_FIELDS[m[1]]}"' if m[1] in _FIELDS else m[0], message)


def refusal(error: BeamchatError) -> ApiError:
    """For what a request asked."""
    named = [_FIELDS[flag] for flag in _FLAG.findall(str(error)) if flag in _FIELDS]
    code = "context_length_exceeded" if isinstance(error, PromptTooLong) else None
    return ApiError(400, with_fields(str(error)), param=next(iter(named), None), code=code)


def failure(error: BeamchatError) -> ApiError:
    """For a request that was accepted, and so may not be to blame."""
    if isinstance(error, ModelError):
        return ApiError(503 if isinstance(error, OutOfMemoryError) else 500, str(error))
    return refusal(error)
