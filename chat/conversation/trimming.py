"""Decides how many of the oldest turns leave the model's view when the context fills."""

import bisect
from collections.abc import Callable

from beamchat.chat.options.declarations import SearchOptions

ANSWER_SHARE = 1 / 4  # of the context, at most, is kept free for the answer
# Dropping a turn shifts all that follows, which must then be read again. Going well below the
# limit makes that rare, and the turns in between reuse their prefix.
TRIMMED_SHARE = 1 / 2


def turns_to_skip(
    prompt_tokens: Callable[[int], float],
    skipped: int,
    turns: int,
    context: int,
    options: SearchOptions,
) -> int:
    """How many of `turns` to leave out: `skipped`, as before, for as long as the prompt fits.

    `prompt_tokens(n)` is the length of the prompt without its first `n` turns.
    """
    needed = max(options.min_new_tokens, 1)
    limit = context - max(min(options.max_new_tokens, int(context * ANSWER_SHARE)), needed)
    # A saved conversation may be far longer than any context, so measure it from its end.
    recent = 64
    while turns - recent > skipped and prompt_tokens(turns - recent) <= limit:
        recent *= 2
    first = max(turns - recent, skipped)
    if first == skipped and prompt_tokens(skipped) <= limit:
        return skipped
    fixed = prompt_tokens(turns)  # the system prompt and the new message
    if fixed + needed > context:
        return skipped  # nothing would help: the engine refuses it, and no turn is lost to it
    target = fixed + (limit - fixed) * TRIMMED_SHARE
    return bisect.bisect_left(range(turns), True, first, key=lambda n: prompt_tokens(n) <= target)
