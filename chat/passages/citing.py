"""Which passages and sentences an answer came from, as the words that they share tell."""

import dataclasses

from beamchat.chat.passages.split import passages_of, sentences_of
from beamchat.chat.passages.terms import words
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.results import Source

MOST_SOURCES = 3
MOST_SENTENCES = 2
STEM = 5  # letters, which tell a word well enough whatever its ending
ECHO_COST = 2.0  # in log-probability
LEAST_SHARE = 0.7  # of what the best passage has of the answer


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What the model was shown for a question."""

    question: str
    files: tuple[Attachment, ...] = ()  # whole
    passages: tuple[Attachment, ...] = ()  # that a search found, best first

    def echo_cost(self, quote: str) -> float:
        """A small model is apt to quote the question's own words back. But they can be the answer,
        as to "A or B?", so they cost and are not banned."""
        told = _stems(quote)
        return ECHO_COST * (_share(told, self.question) if told else 1.0)

    def sources(self, answer: str) -> list[Source]:
        if not answer.strip():
            return []
        asked = _stems(self.question)
        pieces = [piece for file in self.files for piece in passages_of(file)]
        pieces.sort(key=lambda piece: -len(asked & _stems(piece.text)))
        pieces = [*self.passages, *pieces]
        told = _stems(answer) - asked or _stems(answer)  # what the answer adds to the question
        shares = [1.0 if answer in each.text else _share(told, each.text) for each in pieces]
        least = max(max(shares, default=0) * LEAST_SHARE, 1 / 4)
        # Among those that have all of the answer, or else much of it, the order stands.
        found = [each for each, share in zip(pieces, shares, strict=True) if share >= least]
        found.sort(key=lambda each: answer not in each.text)
        return [
            Source(file=each.name, page=each.page, line=each.line, text=each.text)
            for each in found[:MOST_SOURCES] or self.passages[:1]
        ]


def support(source: Source, answer: str) -> list[Source]:
    """The sentences of a source that have most of the answer, in their order."""
    sentences, told = sentences_of(source.text), _stems(answer)
    shares = [(answer in each[0]) + _share(told, each[0]) for each in sentences]
    chosen: list[int] = []
    for place in sorted(range(len(sentences)), key=lambda place: -shares[place])[:MOST_SENTENCES]:
        if not chosen or len(told & _stems(sentences[place][0])) > 1:
            chosen.append(place)
            told -= _stems(sentences[place][0])
    return [
        dataclasses.replace(
            source,
            text=(found := sentences[place])[0],
            line=source.line and source.line + source.text.count("\n", 0, found.start()),
        )
        for place in sorted(chosen)
    ]


def _stems(text: str) -> set[str]:
    return {word if word.isdigit() else word[:STEM] for word in words(text)}


def _share(stems: set[str], text: str) -> float:
    return len(stems & _stems(text)) / max(len(stems), 1)
