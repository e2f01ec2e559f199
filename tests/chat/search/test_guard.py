import pytest

from beamchat.chat.options.declarations import SearchOptions
from support import toy

# Less likely to begin with, and certain from then on.
CANNED = toy.Speaker({"Hi there": 0.3, "Ho there": 0.25, "I am sorry, but": 0.45})
END = toy.END


def test_beams_do_not_open_with_filler_that_greedy_avoids():
    assert toy.search(CANNED, guard=False).texts == ["I am sorry, but"]
    assert toy.search(CANNED, guard=True).texts == toy.search(CANNED, beams=1).texts == ["Hi there"]


def test_after_the_opening_beams_still_beat_greedy():
    model = toy.Speaker({"Well, ax": 0.2, "Well, ay": 0.2, "Well, az": 0.2, "Well, bb": 0.4})
    assert toy.search(model, guard=True).texts == ["Well, bb"] != toy.search(model, beams=1).texts


@pytest.mark.parametrize(("first", "answer"), [(0.04, "1. Red and blue"), (0.06, "Hm")])
def test_an_unlikely_short_answer_does_not_end_the_search(first, answer):
    table = {"": {"Hm": first, "1.": 0.001}}
    pieces = ["1.", *" Red and blue"]
    table |= {"|".join(pieces[:i]): {pieces[i]: 1.0} for i in range(1, len(pieces))}
    assert toy.search(toy.Table(table), guard=False).texts == ["Hm"]
    assert toy.search(toy.Table(table), guard=True).texts == [answer]


@pytest.mark.parametrize("options", [{"top": 2}, {"groups": 3}, {"regex": ".*"}], ids=str)
def test_other_searches_open_freely(options):
    assert toy.search(CANNED, guard=True, **options).texts[0] == "I am sorry, but"


@pytest.mark.parametrize("named", [{"preset": "exact"}, {"preset": "classic"}, {"max_lag": 32}])
def test_pinned_settings_have_no_guard(named):
    assert SearchOptions.of({}).guard and not SearchOptions.of(named).guard


def number(table, regex=r"\d+", **options):
    return toy.search(toy.Table(table), **{"regex": regex, "guard": True, **options}).texts[0]


ON_AND_ON = {"4": 0.999, END: 0.0001}
WANTS_A_WORD = {"": {"6": 0.9}, "6": {" apples": 0.98, "4": 0.01, END: 0.001}, "*": ON_AND_ON}


@pytest.mark.parametrize("beams", [1, 3])
def test_a_number_ends_where_the_model_would_leave_it(beams):
    assert number(WANTS_A_WORD, beams=beams, guard=False) == "6" + "4" * 19
    assert number(WANTS_A_WORD, beams=beams) == "6"


def test_a_number_that_the_model_never_leaves_loses_to_a_finished_one():
    zeros = {"": {"7": 1.0}, "7": {"0": 0.3, END: 0.7}, "*": {"0": 1.0}}
    assert number(zeros, guard=False, patience=20, max_new_tokens=9) == "7" + "0" * 8
    assert number(zeros, patience=20, max_new_tokens=9) == "7"


@pytest.mark.parametrize(
    ("short", "long"), [("4417.00", "4417.00000"), ("1234567890", "1234567890" + "1" * 6)]
)
def test_predictable_digits_do_not_win(short, long):
    model = toy.Speaker({short: 0.55, long: 0.45})
    for guard, answer in [(False, long), (True, short)]:
        assert toy.search(model, regex=r"[\d.]+", guard=guard, patience=20).texts == [answer]


def test_a_number_goes_on_where_it_must_or_after_a_comma_or_as_in_the_prompt():
    def parted_by(mark):
        return {"": {"1": 1.0}, "1": {mark: 0.98, "2": 0.01, END: 0.001}, "1|2": {END: 1.0}}

    assert number(WANTS_A_WORD, r"\d{3}") == "644"
    assert number(parted_by(",")) == "12"
    assert number(parted_by("-")) == "1"
    prompt = toy.Table(parted_by("-")).tokenizer.ids("1", "-", "2")
    assert number(parted_by("-"), prompt=prompt) == "12"
