"""The two faults in a regular expression that llguidance does not report."""

import re

from beamchat.chat.errors import UsageError

MAX_EXPANDED = 100_000  # characters; llguidance would write forced text out, however long

_ESCAPE = r"\\[pPxuU]\{[^}]*\}|\\."
_PART = re.compile(
    rf"{_ESCAPE}|\[(?:\\.|[^\]\\\[])*\]|\{{\s*(?P<count>\d{{1,18}})[\d,\s]*\}}|.", re.S
)


def check_pattern(pattern: str, flag: str) -> None:
    groups = [0]  # the size so far of each open group, with its counted repeats written out
    last = 0  # the size of what a repeat would apply to
    for part in _PART.finditer(pattern):
        if part[0] == "\\":
            raise UsageError(f"{flag} can't be used: a pattern ends with a lone backslash.")
        if part[0] == "(":
            groups.append(0)
        elif part["count"]:
            groups[-1] += last * (int(part["count"]) - 1)
            last *= int(part["count"])
        else:
            last = groups.pop() if part[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
        if groups[-1] > MAX_EXPANDED:
            raise UsageError(f"{flag} can't be used: it asks for over {MAX_EXPANDED:,} characters.")
