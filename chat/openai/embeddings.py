"""A request for embeddings, and its reply."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

from beamchat.chat.openai.errors import bad_field
from beamchat.chat.openai.replies import JsonObject
from beamchat.models.logits import Floats

MAX_INPUTS = 2048  # as OpenAI has it

_FIELDS = ("input", "model", "encoding_format", "dimensions", "user")


class EmbeddingRequest(NamedTuple):
    texts: list[str]
    as_base64: bool
    dimensions: object

    def entries(self, vectors: Floats, start: int) -> list[JsonObject]:
        """For the texts from `start` on."""
        if self.dimensions not in (None, width := vectors.shape[1]):
            raise bad_field("dimensions", f"can only be {width}, the model's own")
        return [
            {"object": "embedding", "index": index, "embedding": self._encoded(vector)}
            for index, vector in enumerate(vectors, start)
        ]

    def _encoded(self, vector: Floats) -> object:
        if self.as_base64:
            return base64.b64encode(vector.astype("<f4").tobytes()).decode()
        return vector.tolist()


def read_embedding_request(body: Mapping[str, Any]) -> EmbeddingRequest:
    for name in body.keys() - _FIELDS:
        raise bad_field(name[:60], "is not supported")
    texts: list[Any] = given if isinstance(given := body.get("input"), list) else [given]
    if not 1 <= len(texts) <= MAX_INPUTS:
        raise bad_field("input", f"must have from 1 to {MAX_INPUTS:,} texts")
    if not all(isinstance(text, str) for text in texts):
        raise bad_field(
            "input",
            "must be text, or a list of texts. Token ids would be another model's: in LangChain, "
            "set check_embedding_ctx_length=False",
        )
    if (form := body.get("encoding_format", "float")) not in ("float", "base64"):
        raise bad_field("encoding_format", 'must be "float" or "base64"')
    return EmbeddingRequest(texts, form == "base64", body.get("dimensions"))


def embedding_list(
    model: str, entries: list[JsonObject], tokens: int, notices: list[str]
) -> JsonObject:
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    reply = {"object": "list", "data": entries, "model": model, "usage": usage}
    return reply | ({"notices": notices} if notices else {})
