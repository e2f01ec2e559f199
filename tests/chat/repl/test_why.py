import math

import pytest

from beamchat.chat.conversation.certainty import Word, words_of
from beamchat.chat.repl.why import plain_text, shaded_rows
from beamchat.chat.results import Token
from support.screen import Screen

WORDS = [
    Word(" It", 0.9, ()),
    Word(" is", 0.4, ((" was", 0.5), ("", 0.001))),
    Word(" [b]\x1b", 0.05, (("\n", 0.7),)),
    Word(".", 0.6, ()),
]


def token(piece, probability=0.5, top=()):
    spelled = piece.encode() if isinstance(piece, str) else piece
    return Token(hash(piece), "", spelled, math.log(probability), top)


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        (["It", "'s", " Par", "is", ",", "\n", "no"], ["It's", " Paris", ",", "\nno"]),
        ([b"\xe6\x97", b"\xa5", "本", "語だ"], ["日", "本", "語だ"]),
        (["f", "()", " ", " x", "\n"], ["f", "()", "  x", "\n"]),
    ],
)
def test_tokens_join_into_words(pieces, words):
    assert [word.text for word in words_of(list(map(token, pieces)))] == words


def test_a_words_rivals_branch_at_its_weakest_token():
    ending = token("is", 0.2, (token("ma", 0.6), token("is", 0.2), token(b"\xe6", 0.1)))
    [word] = words_of([token(" Par", 0.5), ending])
    assert word == Word(" Paris", pytest.approx(0.1), ((" Parma", pytest.approx(0.3)),))


def test_a_pipe_gets_probabilities_as_text():
    assert plain_text(WORDS).split("\n") == [
        "It is[40%] [b]\x1b[5%].",
        '"is"\t40%\tor "was" 50%, (the end) <1%',
        '"[b]\\x1b"\t5%\tor "↵" 70%',
    ]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_the_shades_differ_with_colour_and_without(monkeypatch, no_color):
    monkeypatch.setenv("NO_COLOR", no_color)
    screen = Screen(40, 5)
    screen.feed(shaded_rows(WORDS, 40)[0])
    assert screen.text == "It is[1] [b]\\x1b[2]."
    assert screen.where(lambda cell: cell.italics) == "is"
    assert screen.where(lambda cell: cell.underscore and cell.bold) == "[b]\\x1b"
    assert bool(screen.where(lambda cell: cell.fg != "default")) != bool(no_color)
