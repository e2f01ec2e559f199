"""Whether other candidates come to what the last answer does: a vote, held after the fact."""

from dataclasses import replace
from typing import NamedTuple

from beamchat.chat.conversation import differing
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer
from beamchat.chat.search.candidates.conclusion import CUE, STATING

_SPARE_TOKENS = 96  # a candidate may be much wordier than a short answer


class Substance(NamedTuple):
    conclusion: str  # the answer's own
    votes: list[str | None]
    dissent: list[Answer]  # the best for each other conclusion


def stating_request(asked: Request, answer: str) -> Request:
    """Has the model say what `answer` comes to, as it does for a candidate."""
    assert isinstance(asked.prompt, list)
    reply = {"role": "assistant", "content": answer + CUE}
    return Request([*asked.prompt, reply], STATING, continue_answer=True)


def poll_options(options: SearchOptions, beside: Answer | None) -> SearchOptions | None:
    """None where an answer is its own conclusion, or the user's command would have to run."""
    if options.check is not None or options.code or options.constrained:
        return None
    beams, room = differing.width(options), options.max_new_tokens
    if beside:
        room = min(room, max(2 * len(beside.token_ids) + _SPARE_TOKENS, options.min_new_tokens))
    voting = replace(options, vote=True, groups=1, top=1, tries=None, min_agreement=0.0)
    return replace(voting, beams=beams, top=beams, max_new_tokens=room)
