"""From a question to the passages that may answer it: found by their words, then reranked."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import NamedTuple

import regex

from beamchat.chat.errors import BeamchatError, Notify
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.passages.encoders import ONE_AT_A_TIME, has_library, load_encoder
from beamchat.chat.passages.index import Hit, Index
from beamchat.chat.passages.terms import PRONOUNS, code_names, defined_names, is_unspaced, words
from beamchat.models.tokenizer.tokenizer import well_formed

RERANKED = 8  # each takes about as long as 30 tokens of a prompt
MOST_SHOWN = 3
MARGIN = 2.0  # in the reranker's logits: a passage further behind the best only distracts
# The reranker doubts a manual's terse prose even where it has every word of the question.
WORDS_WEIGHT, USUAL_SHARE = 8.0, 0.7
MAX_WORDS = 48  # of a question
MAX_QUESTION_CHARS = 600
TOPIC_WORDS = 12
# The defaults of --min-relevance. Many pairs of letters span two words, and so are in no passage.
RERANKED_RELEVANCE, WORDS_RELEVANCE, PAIRS_RELEVANCE = 0.3, 0.5, 0.35

_NOT_LATIN = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
_GOES_ON = re.compile(r"(?i)\W*(and|also|but|so|what about|how about)\b|.*[它他她这那]")
_CODE_FILE = re.compile(r"\.(pyi?|[jt]sx?|[ch](pp)?|cc|cs|java|kt|go|rs|rb|php|swift|sh|sql|lua)\Z")
_NAME = re.compile(r"(?<=[^.?!]\s)[A-Z]\w")

Scorer = Callable[[str, Sequence[Hit]], list[float]]  # logits


class Ranked(NamedTuple):
    hits: list[Hit]  # best first; none if the files don't seem to say
    relevance: float  # of the best
    least: float


class Ranker:
    def __init__(self, options: PassageOptions, notify: Notify) -> None:
        """The usual reranker is done without if it can't be had. One that was named must load."""
        self.options, self._scorer = options, None
        self._count = options.passages if isinstance(options.passages, int) else MOST_SHOWN
        self._is_usual = options.reranker == PassageOptions.reranker
        if options.reranker == "off" or (self._is_usual and not has_library()):
            return
        try:
            self._scorer = reranker(options.reranker)
        except BeamchatError as error:
            if not self._is_usual:
                raise
            notify(f"{error}\nPassages are found by their words alone.")

    def ranked(self, index: Index, question: str, earlier: Sequence[str]) -> Ranked:
        """`earlier` has the chat's questions and answers in turn."""
        question = well_formed(question)[-MAX_QUESTION_CHARS:]
        topic = _topic(question, earlier)
        found = self._ranked(index, " ".join([question, *topic]))
        own = words(question)
        if topic and own and found.hits and not index.coverage(own, found.hits[:1])[0]:
            # The topic has led to the right file, but not to what is now asked of it.
            hits = dict.fromkeys([*index.best(own, 1, found.hits[0].path), *found.hits])
            return found._replace(hits=[*hits][: self._count])
        return found

    def _ranked(self, index: Index, question: str) -> Ranked:
        asked, count, names = self.options.passages, self._count, code_names(question)
        phrases = [*names, *words(question)][:MAX_WORDS]
        hits = index.best(phrases, max(RERANKED, 2 * count))
        shares = index.coverage(phrases, hits)
        if self._scorer and hits and (not self._is_usual or _is_english_prose(question, hits)):
            pairs = zip(self._scorer(question, hits), shares, strict=True)
            logits = [logit + WORDS_WEIGHT * (share - USUAL_SHARE) for logit, share in pairs]
            scored = sorted(zip(logits, hits, strict=True), key=lambda pair: -pair[0])
            hits = [h for logit, h in scored if asked != "auto" or logit >= max(logits) - MARGIN]
            relevance, least = _sigmoid(max(logits)), RERANKED_RELEVANCE
        else:
            relevance = max(shares[:count], default=0.0)
            least = PAIRS_RELEVANCE if is_unspaced(question) else WORDS_RELEVANCE
        if any(name in defined_names(hit.text) for name in names for hit in hits[:count]):
            relevance = 1.0
        least = least if self.options.min_relevance is None else self.options.min_relevance
        return Ranked(hits[:count] if relevance >= least else [], relevance, least)


def reranker(name: str) -> Scorer:
    model = load_encoder("reranker", name)

    def scores(question: str, hits: Sequence[Hit]) -> list[float]:
        pairs = [(question, f"{_title(hit.path)}: {hit.text}") for hit in hits]
        with ONE_AT_A_TIME:  # one by one, since padding would only add work
            logits = model.predict(
                pairs, batch_size=1, activation_fn=lambda x: x, show_progress_bar=False
            )
        return [float(each) for each in logits.reshape(len(hits), -1)[:, -1]]

    return scores


def _is_english_prose(question: str, hits: Sequence[Hit]) -> bool:
    """The usual reranker knows nothing else."""
    is_foreign = len(_NOT_LATIN.findall(question)) > len(question) / 4
    in_code = sum(bool(_CODE_FILE.search(hit.path)) for hit in hits)
    return not is_foreign and in_code <= len(hits) / 2


def _topic(question: str, earlier: Sequence[str]) -> list[str]:
    """What a follow-up is about: words of the turns back to the last that stood alone."""
    found: list[str] = []
    asked = question
    for before, answer in reversed(list(zip(earlier[::2], earlier[1::2], strict=False))):
        if not _follows_up(asked):
            break
        answered = words(well_formed(answer[:MAX_QUESTION_CHARS]))
        asked = well_formed(before)[-MAX_QUESTION_CHARS:]
        # A short answer is a name, which "he" may mean. A long one would drown the question.
        found = [*words(asked), *(answered if len(answered) < TOPIC_WORDS / 2 else ()), *found]
    own = words(question)
    return [word for word in dict.fromkeys(found) if word not in own][:TOPIC_WORDS]


def _follows_up(question: str) -> bool:
    said = re.findall(r"\w+", question.lower())
    if _GOES_ON.match(question) or not words(question):
        return True
    # In a long question, or one with a name, a pronoun has something nearer to stand for.
    stands_alone = len(words(question)) > 4 or _NAME.search(question) or code_names(question)
    return not stands_alone and not PRONOUNS.isdisjoint(said)


def _title(path: str) -> str:
    return well_formed(PurePath(path).stem).replace("_", " ")


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
