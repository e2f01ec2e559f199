"""How a row and its outcome are written, as JSONL or CSV, and recognised again when resuming.

An entry is a row's `start`, which depends on the input alone, and then its `end`.
"""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from beamchat.chat.batch.records import as_text, fold, to_json
from beamchat.chat.batch.row import Row
from beamchat.chat.errors import BeamchatError
from beamchat.chat.openai.replies import chat_completion
from beamchat.chat.results import Result
from beamchat.chat.textfiles import UNDECODED

Outcome = Result | BeamchatError

ANSWER_COLUMNS = ("answer", "score", "finish_reason", "error")

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"\s*[+-][0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?%?\s*")


def describe_failure(row: Row, error: BeamchatError) -> str:
    return f"line {row.record.line}: {error}"


def encode(text: str) -> bytes:
    return UNDECODED.sub("\ufffd", text).encode()


class JsonLines:
    header = b""

    def start(self, row: Row) -> bytes:
        return encode(to_json(self._identity(row)).removesuffix("}") + ", ")

    def end(self, row: Row, outcome: Outcome, model: str) -> bytes:
        return encode(to_json(self._outcome(row, outcome, model)).removeprefix("{") + "\n")

    def entries(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        return (line for line in lines if line.endswith(b"\n"))

    def failed(self, entry: bytes) -> bool:
        return json.loads(entry).get("error") is not None

    def _identity(self, row: Row) -> dict[str, Any]:
        given = row.record.excerpt if row.record.problem else row.record.fields
        if not row.openai:
            return {"id": row.id, "input": given}
        # That API's lines leave the request out, so the id is its digest, which resuming checks.
        digest = hashlib.sha256(to_json(given).encode(errors="replace")).hexdigest()[:32]
        custom_id = row.id if "custom_id" in row.record.fields else None
        return {"id": f"batch_req_{digest}", "custom_id": custom_id}

    def _outcome(self, row: Row, outcome: Outcome, model: str) -> dict[str, Any]:
        if isinstance(outcome, BeamchatError):
            error = describe_failure(row, outcome)
            if row.openai:
                return {"response": None, "error": {"code": "invalid_request", "message": error}}
            return {"answer": None, "answers": [], "usage": None, "error": error}
        if row.openai:
            digest = self._identity(row)["id"].removeprefix("batch_req_")
            body = chat_completion(digest, model, outcome)
            response = {"status_code": 200, "request_id": f"req_{digest}", "body": body}
            return {"response": response, "error": None}
        return {
            "answer": outcome.answers[0].text,
            "answers": [answer.to_dict() for answer in outcome.answers],
            # Without reused_tokens, which depends on what ran before the row.
            "usage": {n: getattr(outcome.usage, n) for n in ("prompt_tokens", "completion_tokens")},
            "error": None,
        }


class Csv:
    """As Excel wants it: a byte order mark, CRLF, and no cell that it would run as a formula."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        taken = {fold(name) for name in (*columns, *ANSWER_COLUMNS)}
        names = []
        for name in columns:
            if fold(name) in map(fold, ANSWER_COLUMNS):
                while fold(name) in taken:
                    name = f"input_{name}"
            names.append(name)
        self.header = encode("\ufeff") + _cells([*names, *ANSWER_COLUMNS])

    def start(self, row: Row) -> bytes:
        values = [as_text(row.record.fields.get(name)) for name in self._columns]
        return _cells([*values, ""]).removesuffix(b"\r\n") if values else b""

    def end(self, row: Row, outcome: Outcome, model: str) -> bytes:
        if isinstance(outcome, BeamchatError):
            excerpt = f" It reads: {row.record.excerpt}" if row.record.excerpt else ""
            return _cells(["", "", "", describe_failure(row, outcome) + excerpt])
        best = outcome.answers[0]
        return _cells([best.text, f"{best.score:.4f}", best.finish_reason, ""])

    def entries(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        entry, quotes = bytearray(), 0
        for line in lines:
            entry += line
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):
                yield bytes(entry)
                entry.clear()

    def failed(self, entry: bytes) -> bool:
        return not entry.endswith(b",\r\n")  # the last cell is the error


OutputFormat = JsonLines | Csv


def _cells(values: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(
        "'" + value if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
        for value in values
    )
    return encode(line.getvalue())
