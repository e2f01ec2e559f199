"""Regular expressions: what llguidance misses or can't follow, and matching within a time limit."""

import functools
import re

import regex

from beamchat.chat.errors import ConstraintError, UsageError

MAX_EXPANDED = 100_000  # characters; llguidance would write forced text out, however long
MATCH_SECONDS = 1.0
PARTIAL_MATCH_SECONDS = 0.02

HALF_WRITTEN = "\udc00"  # ends a text whose last character lacks some bytes. It is in no UTF-8.
# Each kind of character that takes several bytes in JSON, as far as ASCII can tell them apart.
_OF_EACH_KIND = '"\\\b\f\n\r\t\x01é€٣\xa0'

_ESCAPE = r"\\[pPxuU]\{[^}]*\}|\\."
_PART = re.compile(
    rf"{_ESCAPE}|\[(?:\\.|[^\]\\\[])*\]|\{{\s*(?P<count>\d{{1,18}})[\d,\s]*\}}|.", re.S
)
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")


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


def without_assertions(pattern: str) -> str:
    """A pattern with no look-around or backreference that matches whatever this one does."""
    kept, depth = [], 0  # of groups within a look-around
    for part in _PART.finditer(pattern):
        if depth or pattern.startswith(_LOOK_AROUND, part.start()):
            depth += (part[0] == "(") - (part[0] == ")")
        elif re.fullmatch(r"\\[1-9]", part[0]):
            kept.append("(?s:.*)")
        elif part[0] not in (r"\b", r"\B"):
            kept.append(part[0])
    return "".join(kept)


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    check_pattern(pattern, "--json-schema")
    # JavaScript and Rust write a code point as \u{1F600}.
    spelled = re.sub(
        r"\\[ux]\{(\w{1,6})\}|\\.", lambda m: rf"\U{m[1]:0>8}" if m[1] else m[0], pattern
    )
    try:
        return regex.compile(spelled)
    except (regex.error, RecursionError) as error:
        problem = f"the pattern {pattern!r:.80} is not valid ({error})"
        raise UsageError(f"--json-schema can't be used: {problem}.") from None


def matches(pattern: str, text: str) -> bool:
    try:
        return bool(compile_pattern(pattern).search(text, timeout=MATCH_SECONDS))
    except TimeoutError:
        raise ConstraintError(
            f"The schema's pattern {pattern!r:.80} takes too long to match. Simplify its repeats."
        ) from None


def may_match(pattern: str, begun: str) -> bool:
    """Whether a text that begins so could match. When in doubt, it could."""
    if begun.endswith(HALF_WRITTEN):
        if not pattern.isascii() or re.search(r"\\[pPuUx]", pattern):
            return True
        earlier = re.findall(r"[^ -~]", begun[:-1]) if re.search(r"\\\d", pattern) else []
        return any(may_match(pattern, begun[:-1] + last) for last in {*_OF_EACH_KIND, *earlier})
    try:
        found = _for_beginnings(pattern).search(begun, partial=True, timeout=PARTIAL_MATCH_SECONDS)
    except TimeoutError:
        return True
    return bool(found)


@functools.lru_cache(maxsize=256)
def _for_beginnings(pattern: str) -> regex.Pattern[str]:
    """A partial match takes the text's end for the string's, and so (?!ab$) would rule out abc."""
    sees_the_end = re.search(r"\\[bBzZ]|\$.", pattern)
    return compile_pattern(without_assertions(pattern) if sees_the_end else pattern)
