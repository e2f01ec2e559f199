"""Regular expressions and JSON schemas, matched by llguidance."""

import functools
import json
import re
import threading
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper, regex_to_lark

from beamchat.chat.errors import ConstraintError, OutOfMemoryError, UsageError
from beamchat.chat.search.constraints.base import Constraint
from beamchat.chat.search.constraints.patterns import check_pattern
from beamchat.chat.search.constraints.spelling import Spelling
from beamchat.chat.search.scores import Mask
from beamchat.models.threads import in_thread

# Two characters that Unicode promises never to assign. Each has a token past the model's own.
SLOT = "\U0010fffe"  # in a grammar, stands for text that something else will match
DECOY = "\U0010ffff"  # in no grammar: what accepts it accepts any text

# One line, spaced as in json.dumps. With no choice of layout, keys and punctuation are forced,
# and a model can't lose itself in whitespace.
_JSON_LAYOUT = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_LIMITS = LLParserLimits(verbose_errors=False)
_STACK_BYTES = 250 << 20  # for the longest schema that we take; Windows gives no more
_SIZING_STACKS = threading.Lock()
_T = TypeVar("_T")


class Grammar(Constraint):
    def __init__(self, matcher: LLMatcher, size: int) -> None:
        self._matcher = matcher
        self._size = size  # of the model's vocabulary; SLOT's token and DECOY's come next
        self.complete = matcher.is_accepting()

    def allowed(self) -> Mask:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check_limits(self._matcher)
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def after(self, token: int) -> "Grammar | None":
        if not self.accepts(token):
            return None
        matcher = self._matcher.deep_copy()
        consumed = matcher.consume_token(token)
        self._check_limits(matcher)
        return Grammar(matcher, self._size) if consumed else None

    def forced(self) -> tuple[int, ...]:
        return tuple(takewhile(lambda token: token < self._size, self._matcher.compute_ff_tokens()))

    def forced_bytes(self) -> bytes:
        return self._matcher.compute_ff_bytes()

    def after_slot(self) -> "Grammar | None":
        """The place after SLOT, if the grammar asks for it here by name."""
        slot, decoy = self._size, self._size + 1
        return None if self.accepts(decoy) else self.after(slot)

    def accepts(self, token: int) -> bool:
        return self._matcher.validate_tokens([token]) == 1

    @staticmethod
    def _check_limits(matcher: LLMatcher) -> None:
        if matcher.is_error() and re.search("too (many|complex)|fuel", matcher.get_error(), re.I):
            _compile.cache_clear()  # copies share their lexer, which may now be full for good
            reason = _reason(matcher.get_error())
            raise ConstraintError(f"The constraint is too complex to follow ({reason}).")


def regex_grammar(spelling: Spelling, regex: str, space: str) -> Grammar:
    check_pattern(regex, "--regex")
    return _grammar(spelling, f"/{regex_to_lark(regex, use_ascii='d')}/", space, "--regex")


def json_grammar(spelling: Spelling, schema: Mapping[str, Any], space: str) -> Grammar:
    return _grammar(spelling, _json_rule(schema), space, "--json-schema")


def json_problem(schema: Mapping[str, Any]) -> str:
    """Why llguidance can't compile this schema, if it can't."""
    return _problem(f"start: {_json_rule(schema)}")


def _json_rule(schema: Mapping[str, Any]) -> str:
    return f"%json {json.dumps({**schema, 'x-guidance': _JSON_LAYOUT})}"


@functools.lru_cache(maxsize=64)
def _problem(lark: str) -> str:
    error = _on_deep_stack(
        LLMatcher.validate_grammar, LLMatcher.grammar_from_lark(lark), limits=_LIMITS
    )
    return error and _reason(error)


def _grammar(spelling: Spelling, rule: str, space: str, flag: str) -> Grammar:
    lark = f"start: {json.dumps(space) if space else ''} answer\nanswer: {rule}"
    # Two threads can't use one matcher at once. Copies are small, and share the compiled lexer.
    return Grammar(_compile(spelling, lark, flag).deep_copy(), len(spelling.token_bytes))


@functools.lru_cache(maxsize=64)
def _compile(spelling: Spelling, lark: str, flag: str) -> LLMatcher:
    grammar = LLMatcher.grammar_from_lark(lark)
    matcher = _on_deep_stack(LLMatcher, _tokenizer(spelling), grammar, log_level=0, limits=_LIMITS)
    # A warning means that llguidance would enforce less than was asked.
    if problem := matcher.get_error() or "; ".join(matcher.get_grammar_warnings()):
        raise UsageError(f"{flag} can't be used: {_reason(problem)}.")
    return matcher


def _on_deep_stack(function: Callable[..., _T], *arguments: Any, **keywords: Any) -> _T:
    """llguidance recurses along references, and a thousand of them overflow a usual stack."""
    with _SIZING_STACKS:
        usual = threading.stack_size(_STACK_BYTES)
        try:  # no daemon: one that came back from Rust while Python exits would crash it
            outcome = in_thread(functools.partial(function, *arguments, **keywords), daemon=False)
        except RuntimeError as error:  # no room for the stack
            raise OutOfMemoryError("main") from error
        finally:
            threading.stack_size(usual)
    return outcome.result()


def _reason(error: str) -> str:
    """The gist of an llguidance error, which also quotes the grammar that it was given."""
    found = re.search(r"^error: (.*)", error, re.M) or re.match(r"(?:at \S+: )?(.*)", error)
    return (found[1] if found else error)[:200].rstrip(".")


@functools.lru_cache(maxsize=2)
def _tokenizer(spelling: Spelling) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Tokens(spelling)))


class _Tokens:
    """The model's tokens as llguidance takes them, followed by SLOT, DECOY and an end token."""

    bos_token_id = None

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        tokens = [*spelling.token_bytes, SLOT.encode(), DECOY.encode(), b""]
        # 0xFF, which is never in UTF-8, is how llguidance marks a special token.
        self.special_token_ids = [i for i, text in enumerate(tokens) if text[:1] in (b"", b"\xff")]
        for token in self.special_token_ids:
            tokens[token] = b"<[%d]>" % token
        self.tokens = tokens
        self.eos_token_id = len(tokens) - 1

    def __call__(self, text: bytes) -> list[int]:
        before, slot, after = text.decode().partition(SLOT)
        tokens = self._spelling.encode_what_it_can(before)
        return [*tokens, len(self._spelling.token_bytes), *self(after.encode())] if slot else tokens
