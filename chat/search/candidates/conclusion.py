"""What a candidate comes to: how the model is brought to state it, and when two are the same."""

import json
import math
import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal

from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer
from beamchat.chat.search.beams.loop import BeamSearch
from beamchat.chat.search.preface import Stepping
from beamchat.chat.search.protocol import Step, Task, TokenTable

# Read in the place of the answer's end token. Where there is a short answer, models give it and
# close the bold type. Where there is none, they hesitate, or begin a sentence.
CUE = "\n\nSo the short answer is **"
STATING = SearchOptions.of(
    {"preset": "exact", "beams": 1, "max_new_tokens": 16, "stop": ("**", "\n")}
)
_MAX_WORDS = 6
_LEAST_PROBABILITY = 0.05
_QUESTION_TOKENS = 200  # at the prompt's end, in which a question mark is looked for

_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
_WORD = re.compile(rf"{_NUMBER.pattern}|[^\W\d]+|[+#/]")
_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_SCALE = re.compile(r"hundred|thousand|\w+illion|[ap]m")


def is_stated(options: SearchOptions) -> bool:
    """Otherwise the conclusion is what the check printed, or the answer itself."""
    return options.vote and options.check is None and not (options.constrained or options.code)


def tokens_to_state(options: SearchOptions, tokenizer: TokenTable) -> int:
    """The room that a candidate needs beyond its answer."""
    if not is_stated(options):
        return 0
    return len(tokenizer.encode_fragment(CUE)) + STATING.max_new_tokens


def state(task: Task, row: int) -> Stepping[str | None]:
    """Have the model go on from the finished answer in `row`, to say what it comes to."""
    logits = (yield Step([row], [tuple(task.tokenizer.encode_fragment(CUE))]))[-1:]
    search = BeamSearch(Task(STATING, (), task.end_ids, task.tokenizer), None)
    while not (step := search.advance(logits)).done:
        logits = yield step
    asked = b"".join(task.tokenizer.token_bytes[t] for t in task.prompt_ids[-_QUESTION_TOKENS:])
    return if_short(search.answers()[0], asked.decode(errors="replace"))


def if_short(statement: Answer, asked: str) -> str | None:
    """The statement's text, if it is a conclusion to what was `asked`."""
    text = statement.text.strip().removesuffix(".")
    if text.casefold() in ("yes", "no") and "?" not in unicodedata.normalize("NFKC", asked):
        return None  # what models say of a poem
    is_short = statement.finish_reason == "stop" and len(text.split()) <= _MAX_WORDS
    return text if text and is_short and math.exp(statement.logprob) >= _LEAST_PROBABILITY else None


def key(conclusion: str, options: SearchOptions) -> Hashable:
    """Equal for two spellings of one conclusion."""
    if is_stated(options):
        return gist(conclusion)
    if options.json_schema is not None and options.check is None:
        return json.dumps(json.loads(conclusion, parse_float=_json_number), sort_keys=True)
    return conclusion


def gist(statement: str) -> Hashable:
    """Beside a number, small letters spell its unit, which doesn't count; a capital, a name."""
    words = _WORD.findall(unicodedata.normalize("NFKC", statement))
    if len(words) > 1 and words[0].casefold() in ("a", "an", "the"):
        del words[0]
    terms = list(map(_term, words))
    if any(isinstance(term, Decimal) for term in terms):
        pairs = zip(words, terms, strict=True)
        terms = [t for word, t in pairs if isinstance(t, Decimal) or not _is_unit(word)]
    return tuple(terms or [statement])


def _term(word: str) -> Decimal | str:
    if (folded := word.casefold()) in _COUNTING:
        return Decimal(_COUNTING.index(folded))
    return Decimal(word.replace(",", "")) if _NUMBER.fullmatch(word) else folded


def _is_unit(word: str) -> bool:
    return word.islower() and not _SCALE.fullmatch(word)


def _json_number(spelled: str) -> float:
    number = float(spelled)
    return int(number) if number.is_integer() else number
