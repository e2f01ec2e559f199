import re

import pytest

from beamchat.chat.errors import ConstraintError
from support.toy import END, Noise, Table, ToyTokenizer, search

LETTERS = ToyTokenizer(["<marker>", *"abcdef .", "ab", " a"])


@pytest.mark.parametrize("beams", [1, 2, 5])
@pytest.mark.parametrize("phrases", [["fade"], ["abc", "bcd", "f f"], ["aaaa"], [" a"]])
def test_every_answer_contains_every_phrase(phrases, beams):
    for seed in range(4):
        options = {"beams": beams, "top": beams, "no_repeat_ngram": 2, "strip_space": seed == 0}
        for text in search(Noise(LETTERS, seed), require=phrases, **options).texts:
            assert all(phrase in text for phrase in phrases)


def test_a_phrase_goes_where_the_model_finds_it_likeliest():
    rare = {" red": 0.001, "red": 0.0001, " ": 0.0001}
    model = Table(
        {
            "": {"I": 0.9} | rare,
            "I": {" like": 0.9} | rare,
            "I| like": {" blue": 0.8, " tan": 0.1, " grey": 0.06, " red": 0.02},
            "*": {END: 0.9} | rare,
        }
    )
    assert search(model, beams=3).texts == ["I like blue"]
    assert search(model, beams=3, require="red").texts == ["I like red"]


def test_a_phrase_counts_however_it_was_tokenised():
    model = Table({"": {"xa": 0.9, "ab": 0.001, " ": 0.001}, "xa": {"by": 1.0}})
    assert search(model, require="ab").texts == ["xaby"]


def test_a_phrase_that_does_not_fit_is_an_error():
    with pytest.raises(ConstraintError, match="required phrase was complete within 3 tokens"):
        search(Noise(LETTERS), require="fedcfedc", max_new_tokens=3)


def test_a_stop_string_cannot_cut_a_phrase_off():
    for seed in range(10):
        for text in search(Noise(LETTERS, seed), require="cd", stop=["de", "."], top=3).texts:
            assert "cd" in text


def test_phrases_combine_with_a_regex():
    [text] = search(Noise(LETTERS), require="fed", regex=r"[a-f]{6}\.").texts
    assert re.fullmatch(r"[a-f]{6}\.", text) and "fed" in text
    with pytest.raises(ConstraintError):
        search(Noise(LETTERS), require="fed", regex="[ab]{2}")
