"""Failures, with the API's status codes and in its shape."""

import re
from collections.abc import Collection
from typing import Any

from beamchat.chat.errors import BeamchatError, ModelError, OutOfMemoryError
from beamchat.chat.openai.requests import field_for
from beamchat.chat.options.declarations import SEARCH_OPTIONS
from beamchat.chat.prompt.messages import PromptTooLong

_WANTED: dict[type, str] = {bool: "true or false", list: "a list", dict: "an object"}
_NAMES = {option.flag: name for name, option in SEARCH_OPTIONS.items()}
_NAMES["--continue-answer"] = "continue_answer"
# A quotation is the client's own text. One that was cut short has lost its closing mark.
_QUOTATION = r"""(?<!\w)(?P<mark>['"])(?:\\.|(?!(?P=mark)).){0,79}(?P=mark)?"""
_FLAG = r"(?<![\w-])(?P<flag>--[a-z-]*[a-z])(?: \(-\w\))?"
_QUOTATION_OR_FLAG = re.compile(f"{_QUOTATION}|{_FLAG}")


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


def bad_field(name: str, problem: str) -> ApiError:
    return ApiError(400, f'"{name}" {problem}.', param=name)


def take_field(body: dict[str, Any], name: str, default: bool | list[Any] | dict[str, Any]) -> Any:
    """Remove a field, which has the type of its default."""
    if not isinstance(value := body.pop(name, default), type(default)):
        raise bad_field(name, f"must be {_WANTED[type(default)]}")
    return value


def with_fields(message: str, given: Collection[str] = ()) -> str:
    """A client has no flags, so it is told of fields, spelled as those that it has `given`."""

    def reworded(found: re.Match[str]) -> str:
        if (field := _field(found, given)) is None:
            return found[0]
        return f'"{field}"' if found["flag"] in _NAMES else f'"{field}": false'

    return _QUOTATION_OR_FLAG.sub(reworded, message)


def refusal(error: BeamchatError, given: Collection[str] = ()) -> ApiError:
    """For what a request asked. A field that it has `given` is blamed before one that it hasn't."""
    named = filter(None, (_field(each, given) for each in _QUOTATION_OR_FLAG.finditer(str(error))))
    param = max(named, key=given.__contains__, default=None)
    code = "context_length_exceeded" if isinstance(error, PromptTooLong) else None
    return ApiError(400, with_fields(str(error), given), param=param, code=code)


def failure(error: BeamchatError) -> ApiError:
    """For a request that was accepted, and so may not be to blame."""
    if isinstance(error, ModelError):
        return ApiError(503 if isinstance(error, OutOfMemoryError) else 500, str(error))
    return refusal(error)


def _field(found: re.Match[str], given: Collection[str]) -> str | None:
    flag = found["flag"] or ""
    name = _NAMES.get(flag) or _NAMES.get(flag.replace("--no-", "--"))
    return name and field_for(name, given)
