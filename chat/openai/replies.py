"""A result as a chat completion."""

import time
from typing import Any

from beamchat.chat.results import Answer, Result


def chat_completion(id: str, model: str, result: Result) -> dict[str, Any]:
    written = sum(len(answer.token_ids) for answer in result.answers)
    return {
        "id": f"chatcmpl-{id}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [
            {
                "index": index,
                "message": _message(answer),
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


def _message(answer: Answer) -> dict[str, Any]:
    """OpenAI has no field for reasoning. This one is DeepSeek's, which other servers follow."""
    message = {"role": "assistant", "content": answer.text, "refusal": None}
    return message | {"reasoning_content": answer.reasoning} if answer.reasoning else message
