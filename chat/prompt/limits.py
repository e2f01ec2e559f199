"""Quick refusals of a prompt that is too long, since tokenising all of it would take a while."""

from collections.abc import Callable, Iterable

from beamchat.chat.prompt.messages import PromptTooLong

MAX_PROMPT_BYTES = 16 << 20

_PIECE = 1 << 14  # characters
_AMPLE = 16  # characters for each token of the context: four times what prose needs


def require_short(texts: Iterable[str]) -> None:
    size = sum(len(text.encode(errors="surrogatepass")) for text in texts)
    if size > MAX_PROMPT_BYTES:
        raise PromptTooLong(
            f"The prompt has {size:,} bytes; the limit is {MAX_PROMPT_BYTES:,}. Shorten it."
        )


def require_room(
    texts: Iterable[str], encode: Callable[[str], list[int]], context: int | None
) -> None:
    """Refuse a text of which a first part alone fills the context twice over.

    A length in characters proves nothing, as tokenizers squeeze spaces and merge unknown letters.
    So a long text is counted in pieces. A cut alters only the tokens around it, which the margin
    covers many times.
    """
    texts = list(texts)
    if context is None or sum(map(len, texts)) <= _AMPLE * context + _PIECE:
        return
    tokens = 0
    for piece in (text[at : at + _PIECE] for text in texts for at in range(0, len(text), _PIECE)):
        tokens += max(len(encode(piece)) - 1, 0)  # less a dummy space
        if tokens > 2 * context:
            raise beyond_context(f"more than {2 * context:,} tokens", context)


def beyond_context(size: str, context: int) -> PromptTooLong:
    return PromptTooLong(
        f"The prompt has {size}, but the model's context holds {context:,}.\n"
        "Shorten the prompt or, for a checkpoint, let --kv-budget forget its middle."
    )
