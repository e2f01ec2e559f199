from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.conversation.trimming import turns_to_skip
from beamchat.chat.options.declarations import SearchOptions


def skipped(turns, fixed, before=0, **search):
    options = SearchOptions.of({"max_new_tokens": 100} | search)
    return turns_to_skip(lambda skip: fixed + sum(turns[skip:]), before, len(turns), 1000, options)


@given(st.lists(st.integers(1, 400), max_size=12), st.integers(1, 900), st.integers(0, 12))
def test_the_prompt_leaves_room_for_an_answer_and_only_a_full_context_drops_turns(
    turns, fixed, before
):
    before = min(before, len(turns))
    after = skipped(turns, fixed, before)
    assert fixed + sum(turns[after:]) <= 900
    assert (after == before) == (fixed + sum(turns[before:]) <= 900)


def test_turns_leave_several_at_a_time():
    views = [0]
    for count in range(200):
        views.append(skipped([50] * count, 60, views[-1]))
    assert len(set(views)) <= 200 // 8


def test_a_huge_answer_limit_does_not_empty_the_view():
    assert skipped([100] * 7, 50, max_new_tokens=5000) == 0


def test_a_minimum_length_gets_its_room():
    assert skipped([100] * 7, 50, max_new_tokens=900, min_new_tokens=900) == 7


def test_a_message_that_cannot_fit_costs_no_turn():
    assert skipped([100] * 3, 1000) == 0
    assert skipped([100] * 3, 999) == 3


@given(st.integers(0, 3000), st.integers(1, 20))
def test_a_long_history_is_measured_from_its_end(turns, length):
    measured = []

    def prompt_tokens(skip):
        measured.append(turns - skip)
        return 100 + (turns - skip) * length

    kept = turns - turns_to_skip(prompt_tokens, 0, turns, 1000, SearchOptions(max_new_tokens=100))
    assert kept == (turns if turns * length <= 800 else 400 // length)
    assert max(measured) <= max(64, 1600 // length)
