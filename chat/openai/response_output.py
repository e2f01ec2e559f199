"""A result in the Responses API's shape: whole, or as the events of a stream."""

import itertools
import time
from collections.abc import Iterator, Sequence

from beamchat.chat.openai.errors import ApiError
from beamchat.chat.openai.logprobs import chat_logprobs
from beamchat.chat.openai.replies import JsonObject, notices_of
from beamchat.chat.results import Answer, Progress, Result
from beamchat.models.tokenizer import Tokenizer

# What a response repeats of its request, with the API's defaults.
_REPEATED: JsonObject = {
    **dict.fromkeys(("instructions", "max_output_tokens", "reasoning", "temperature", "top_p")),
    **{"tools": [], "tool_choice": "auto", "parallel_tool_calls": True},
    **{"text": {"format": {"type": "text"}}, "metadata": {}},
}


class ResponseReply:
    """Has the methods of a `Reply`. Its output is any reasoning, the text, and then any calls."""

    def __init__(self, id: str, model: str, request: JsonObject, tokenizer: Tokenizer) -> None:
        self._id, self._tokenizer = id, tokenizer
        self._head = {
            "id": f"resp_{id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "store": False,
            "error": None,
            **{name: request.get(name, default) for name, default in _REPEATED.items()},
        }
        self._numbers = itertools.count()
        self._streamed: dict[str, str] = {}  # each item's text so far, by its type

    def whole(self, results: Sequence[Result]) -> JsonObject:
        [result] = results
        answer, read = result.answers[0], result.usage.prompt_tokens
        written, reasoned = len(answer.token_ids), self._tokenizer.encode(answer.reasoning or "")
        cached = {"cached_tokens": result.usage.reused_tokens, "cache_write_tokens": 0}
        usage = {
            "input_tokens": read,
            "input_tokens_details": cached,
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": min(len(reasoned), written)},
            "total_tokens": read + written,
        }
        return self._response(_status(answer), self._output(answer), usage) | notices_of(results)

    def opening(self, place: int) -> JsonObject:
        return self._event("response.created", response=self._response("in_progress", [], None))

    def chunks(self, place: int, event: Progress | Result) -> Iterator[JsonObject]:
        if isinstance(event, Progress):
            for kind, piece in (("reasoning", event.reasoning), ("message", event.settled)):
                yield from self._piece(kind, piece) if piece else ()
            return
        for index, item in enumerate(self._output(event.answers[0])):
            if index >= len(self._streamed):
                yield from self._added(index, item)
                if item["type"] == "function_call":
                    yield self._about(index, item, "delta", item["arguments"])
            if index >= len(self._streamed) - 1:
                yield from self._done(index, item)

    def usage_chunk(self, results: Sequence[Result]) -> JsonObject:
        response = self.whole(results)
        return self._event(f"response.{response['status']}", response=response)

    def failure(self, error: ApiError) -> JsonObject:
        """Clients look for it in both shapes."""
        return {**error.body()["error"], **self._event("error", **error.body())}

    def _response(
        self, status: str, output: list[JsonObject], usage: JsonObject | None
    ) -> JsonObject:
        why = {"reason": "max_output_tokens"} if status == "incomplete" else None
        state = {"status": status, "incomplete_details": why, "output": output, "usage": usage}
        return self._head | state

    def _output(self, answer: Answer) -> list[JsonObject]:
        items = [self._item("reasoning", answer.reasoning)] if answer.reasoning else []
        if answer.text or not answer.tool_calls:
            items.append(self._item("message", answer.text) | {"status": _status(answer)})
            items[-1]["content"][0]["logprobs"] = chat_logprobs(answer.logprobs or ())["content"]
        for number, call in enumerate(answer.tool_calls or ()):
            ids = {"id": f"fc_{self._id}_{number}", "call_id": call.id}
            items.append(
                {"type": "function_call", **ids, **vars(call.function), "status": "completed"}
            )
        return items

    def _item(self, kind: str, text: str) -> JsonObject:
        if kind == "reasoning":
            part: JsonObject = {"type": "reasoning_text", "text": text}
            own: JsonObject = {"id": f"rs_{self._id}", "summary": []}
        else:
            part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
            own = {"id": f"msg_{self._id}", "role": "assistant"}
        return {"type": kind, **own, "content": [part], "status": "completed"}

    def _piece(self, kind: str, piece: str) -> Iterator[JsonObject]:
        item = self._item(kind, "")
        if kind not in self._streamed:
            for earlier in self._streamed.items():
                yield from self._done(0, self._item(*earlier))
            yield from self._added(len(self._streamed), item)
        self._streamed[kind] = self._streamed.get(kind, "") + piece
        yield self._about(len(self._streamed) - 1, item, "delta", piece)

    def _added(self, index: int, item: JsonObject) -> Iterator[JsonObject]:
        empty: JsonObject = {"content": []} if "content" in item else {"arguments": ""}
        begun = item | empty | {"status": "in_progress"}
        yield self._event("response.output_item.added", output_index=index, item=begun)
        for part in item.get("content", ()):
            yield self._event("response.content_part.added", **_place(index, item), part=part)

    def _done(self, index: int, item: JsonObject) -> Iterator[JsonObject]:
        if item["type"] == "function_call":
            yield self._about(index, item, "done", item["arguments"]) | {"name": item["name"]}
        for part in item.get("content", ()):
            yield self._about(index, item, "done", part["text"])
            yield self._event("response.content_part.done", **_place(index, item), part=part)
        yield self._event("response.output_item.done", output_index=index, item=item)

    def _about(self, index: int, item: JsonObject, stage: str, text: str) -> JsonObject:
        """The event for a piece of an item's text or arguments, or for all of them."""
        [part] = item.get("content") or [{"type": "function_call_arguments"}]
        field = "delta" if stage == "delta" else "text" if "text" in part else "arguments"
        fields = {field: text} | ({"logprobs": part["logprobs"]} if "logprobs" in part else {})
        return self._event(f"response.{part['type']}.{stage}", **_place(index, item), **fields)

    def _event(self, kind: str, **fields: object) -> JsonObject:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}


def _status(answer: Answer) -> str:
    return "incomplete" if answer.finish_reason == "length" else "completed"


def _place(index: int, item: JsonObject) -> JsonObject:
    part = {"content_index": 0} if "content" in item else {}
    return {"item_id": item["id"], "output_index": index, **part}
