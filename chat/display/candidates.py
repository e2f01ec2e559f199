"""A vote or a check as the user sees it: each candidate while they run, and the tally after."""

from collections import Counter
from collections.abc import Sequence
from os import terminal_size

from beamchat.chat.display.messages import excerpt, one_line
from beamchat.chat.results import CandidateState, CandidateView

_STYLES: dict[CandidateState, str] = {
    "writing": "dim",
    "finished": "cyan",
    "cut off": "yellow",
    "passed": "green",
    "failed": "red",
}
_DISSENTERS = 3  # conclusions that a tally names, besides the commonest
_SHOWN = 30  # characters of each


def candidate_rows(candidates: Sequence[CandidateView], size: terminal_size) -> list[str]:
    """The latest that fit, but any that is still being written before those that are over."""
    from rich.text import Text  # a pipe is spared importing Rich

    from beamchat.chat.display.layout.paint import paint

    numbered = sorted(enumerate(candidates, 1), key=lambda pair: pair[1].state == "writing")
    rows = []
    for number, candidate in sorted(numbered[-size.lines :]):
        label = f"{number:>{len(str(len(candidates)))}} {candidate.state:<9}"
        room = max(size.columns - len(label), 2)
        # Text grows at its end, and a traceback ends with its cause.
        text = one_line(candidate.text.strip()[-room - 1 :])
        if candidate.state == "failed":
            text = text.rpartition("↵")[2]
        text = text if len(text) <= room else "…" + text[1 - room :]
        row = Text.assemble((label, _STYLES[candidate.state]), (text, "dim"))
        row.truncate(size.columns)
        rows.append(paint(row))
    return rows


def tally(votes: Sequence[str | None], *, naming: bool = False) -> str:
    """Such as "4 of 5 agree; 1 says 96". `naming` adds what the four agree on."""
    camps = Counter(vote for vote in votes if vote is not None).most_common()
    (leader, most), *others = camps
    if most == 1 < len(votes):
        head, others = f"No two of {len(votes)} agree", camps
    else:
        head = f"{most} of {len(votes)} {'candidates ' * naming}agree"
        head += f" on {excerpt(leader, _SHOWN)}" * naming
    parts = [f"{n} say{'s' * (n == 1)} {excerpt(said, _SHOWN)}" for said, n in others[:_DISSENTERS]]
    if rest := sum(n for _, n in others[_DISSENTERS:]):
        parts.append(f"{rest} say{'s' * (rest == 1)} something else")
    if silent := votes.count(None):
        parts.append(f"{silent} came to no conclusion")
    return "; ".join(filter(None, [head, ", ".join(parts)]))
