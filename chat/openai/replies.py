"""Results as a chat completion or a text completion: whole, or as the chunks of a stream."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from beamchat.chat.openai.errors import ApiError, with_fields
from beamchat.chat.openai.logprobs import chat_logprobs, text_logprobs
from beamchat.chat.results import Answer, Progress, Result
from beamchat.models.tokenizer import Tokenizer

JsonObject = dict[str, Any]


@dataclass(kw_only=True)
class Reply:
    """A chat completion, for one or more prompts, each of which has a `place` among them."""

    id: str
    model: str
    n: int = 1  # the choices asked for each prompt
    created: int = field(default_factory=lambda: int(time.time()))

    _PREFIX, _WHOLE, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def whole(self, results: Sequence[Result]) -> JsonObject:
        choices = [
            self._choice(place, rank, self._whole(place, answer), result)
            for place, result in enumerate(results)
            for rank, answer in enumerate(result.answers)
        ]
        return self._object(self._WHOLE, choices) | _summary(results)

    def opening(self, place: int, rank: int = 0) -> JsonObject:
        """A choice's first chunk."""
        return self._chunk(place, rank, self._opening(place))

    def chunks(self, place: int, event: Progress | Result) -> Iterator[JsonObject]:
        """Only the best answer has text that settles, so the others come whole, at the end."""
        if isinstance(event, Progress):
            yield self._chunk(place, 0, self._piece(event.settled, event.reasoning))
            return
        for rank, answer in enumerate(event.answers):
            if rank:
                yield self.opening(place, rank)
                yield self._chunk(place, rank, self._piece(answer.text, answer.reasoning))
            for index, call in enumerate(answer.tool_calls or ()):  # whole, so never broken
                delta = {"tool_calls": [{"index": index, **call.to_dict()}]}
                yield self._chunk(place, rank, {"delta": delta})
            yield self._chunk(place, rank, self._piece("", None), event) | notices_of([event])

    def usage_chunk(self, results: Sequence[Result]) -> JsonObject:
        return self._object(self._CHUNK, []) | _summary(results)

    def failure(self, error: ApiError) -> JsonObject:
        """A stream's last event."""
        return error.body()

    def _chunk(
        self, place: int, rank: int, content: JsonObject, result: Result | None = None
    ) -> JsonObject:
        return self._object(self._CHUNK, [self._choice(place, rank, content, result)])

    def _choice(
        self, place: int, rank: int, content: JsonObject, result: Result | None
    ) -> JsonObject:
        return {
            "index": place * self.n + rank,
            **content,
            "logprobs": result and self._logprobs(place, result, result.answers[rank]),
            "finish_reason": result and result.answers[rank].finish_reason,
            **_vote(result, rank),
        }

    def _object(self, kind: str, choices: list[JsonObject]) -> JsonObject:
        return {
            "id": f"{self._PREFIX}-{self.id}",
            "object": kind,
            "created": self.created,
            "model": self.model,
            "choices": choices,
        }

    def _whole(self, place: int, answer: Answer) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": answer.text, "refusal": None}
        if answer.tool_calls:
            calls = [call.to_dict() for call in answer.tool_calls]
            message |= {"content": answer.text or None, "tool_calls": calls}
        return {"message": message | _reasoning(answer.reasoning)}

    def _opening(self, place: int) -> JsonObject:
        return {"delta": {"role": "assistant", "content": ""}}

    def _piece(self, text: str, reasoning: str | None) -> JsonObject:
        return {"delta": _reasoning(reasoning) | ({"content": text} if text else {})}

    def _logprobs(self, place: int, result: Result, answer: Answer) -> JsonObject | None:
        return None if answer.logprobs is None else chat_logprobs(answer.logprobs)


@dataclass(kw_only=True)
class TextReply(Reply):
    """A text completion, which differs only in what its choices hold."""

    tokenizer: Tokenizer
    echoes: Sequence[tuple[str, int]] = ()  # if asked for: each prompt's text and first id

    _PREFIX, _WHOLE, _CHUNK = "cmpl", "text_completion", "text_completion"

    def _whole(self, place: int, answer: Answer) -> JsonObject:
        return {"text": self._echo(place) + answer.text}

    def _opening(self, place: int) -> JsonObject:
        return {"text": self._echo(place)}

    def _piece(self, text: str, reasoning: str | None) -> JsonObject:
        return {"text": text}

    def _logprobs(self, place: int, result: Result, answer: Answer) -> JsonObject | None:
        if answer.logprobs is None and result.prompt_logprobs is None:
            return None
        first = [self.echoes[place][1]] if self.echoes else []
        tokens = [*(result.prompt_logprobs or ()), *(answer.logprobs or ())]
        return text_logprobs(self.tokenizer, self._echo(place) + answer.text, first, tokens)

    def _echo(self, place: int) -> str:
        return self.echoes[place][0] if self.echoes else ""


def chat_completion(id: str, model: str, result: Result) -> JsonObject:
    """For a batch, whose lines don't depend on what ran before them, and which has stderr."""
    completion = Reply(id=id, model=model).whole([result])
    del completion["usage"]["prompt_tokens_details"]
    completion.pop("notices", None)
    return completion


def notices_of(results: Sequence[Result]) -> JsonObject:
    notices = [*dict.fromkeys(with_fields(text) for result in results for text in result.notices)]
    return {"notices": notices} if notices else {}


def _reasoning(text: str | None) -> JsonObject:
    """OpenAI has no field for reasoning. This one is DeepSeek's, which other servers follow."""
    return {"reasoning_content": text} if text else {}


def _vote(result: Result | None, rank: int) -> JsonObject:
    if result is None or result.votes is None:
        return {}
    answer = result.answers[rank]
    return {"agreement": answer.agreement, "conclusion": answer.conclusion}


def _summary(results: Sequence[Result]) -> JsonObject:
    read = sum(result.usage.prompt_tokens for result in results)
    written = sum(len(answer.token_ids) for result in results for answer in result.answers)
    usage = {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": sum(r.usage.reused_tokens for r in results)},
    }
    return {"usage": usage} | notices_of(results)
