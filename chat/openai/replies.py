"""A result as a chat completion."""

import time
from typing import Any

from beamchat.chat.results import Result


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
