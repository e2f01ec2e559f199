"""Which answers /beams and /retry offer, given what the searches find."""

import pytest

from beamchat.chat.conversation.alternatives import Alternatives
from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import Answer


def answer(text, mean=-0.5, finish_reason="stop"):
    ids = list(text.encode())
    logprob = mean * len(ids)
    return Answer(text=text, token_ids=ids, logprob=logprob, score=-9, finish_reason=finish_reason)


FIRST = answer("The quick brown fox jumps over the lazy dog.")
NEAR = answer("The quick brown fox jumps over the lazy cat.", -0.51)
LESS_NEAR = answer("The quick brown fox jumps over the old hen.", -0.6)
JUGS = answer("Pack my box with five dozen liquor jugs.", -0.6)
ZEBRAS = answer("How vexingly daft zebras jump!", -0.7)
SPHINX = answer("Sphinx of black quartz, judge my vow.", -0.79)


class Searches:
    """Gives each search the next of its lists of answers, and nothing new after those."""

    def __init__(self, *found):
        self.found, self.asked = list(found), []

    def __call__(self, options, avoid):
        self.asked.append((options, set(avoid)))
        return self.found.pop(0) if self.found else [FIRST]


def after(first=FIRST, **options):
    return Alternatives(first.text, SearchOptions.of(options), [first])


def texts(listing):
    return [alternative.text for alternative in listing.alternatives]


@pytest.mark.parametrize(
    "unfit",
    [
        NEAR,
        answer("Pack my box with five dozen liquor mugs.", -0.65),  # like a better one
        answer("Sphinx of black quartz, judge my vow.", -0.81),
        answer("Sphinx of black quartz, judge my", finish_reason="length"),
        answer("on and on and " * 8, -0.1),
        answer(" ", -0.1),
    ],
)
def test_only_sound_answers_that_differ_are_listed(unfit):
    listing = after().list_differing(Searches([unfit, ZEBRAS, JUGS]))
    assert listing.alternatives == [
        (a.text, pytest.approx(mean)) for a, mean in [(FIRST, -0.5), (JUGS, -0.6), (ZEBRAS, -0.7)]
    ]
    assert not listing.close


def test_beside_an_answer_that_was_cut_off_others_may_be_but_come_last():
    first, cut = (answer(a.text, finish_reason="length") for a in (FIRST, JUGS))
    listing = after(first).list_differing(Searches([cut, ZEBRAS]))
    assert texts(listing) == [FIRST.text, ZEBRAS.text, JUGS.text]


def test_a_second_search_runs_only_if_the_first_finds_too_few_and_neither_runs_twice():
    enough, too_few = Searches([JUGS, ZEBRAS]), Searches([JUGS], [NEAR])
    for search in (enough, too_few):
        alternatives = after()
        assert alternatives.list_differing(search) == alternatives.list_differing(search)
    assert (len(enough.asked), len(too_few.asked)) == (1, 2)
    (short, avoided), (long, avoided_next) = too_few.asked
    assert (avoided, avoided_next) == ({FIRST.text}, {FIRST.text, JUGS.text})
    assert short.max_new_tokens < 2 * len(FIRST.token_ids) < long.max_new_tokens


def test_where_nothing_differs_the_closest_are_listed():
    listing = after().list_differing(Searches([NEAR], [NEAR], [FIRST, LESS_NEAR]))
    assert listing.close and texts(listing) == [FIRST.text, LESS_NEAR.text]


def test_one_of_the_closest_that_differs_counts_too():
    listing = after().list_differing(Searches([NEAR], [NEAR], [FIRST, NEAR, JUGS]))
    assert not listing.close and texts(listing) == [FIRST.text, JUGS.text]


def test_retry_differs_from_all_that_was_shown_and_then_as_much_as_it_can():
    search = Searches([JUGS, ZEBRAS, NEAR], [SPHINX, LESS_NEAR])
    alternatives = after()
    alternatives.list_differing(search)
    assert alternatives.next_unseen(search).text == SPHINX.text
    assert search.asked[-1][1] == {FIRST.text, JUGS.text, ZEBRAS.text}
    alternatives.choose(SPHINX.text)
    alternatives.choose(FIRST.text)
    for expected in (LESS_NEAR, NEAR):
        assert alternatives.next_unseen(search).text == expected.text
        alternatives.choose(expected.text)
    with pytest.raises(UsageError, match="no other answer"):
        alternatives.next_unseen(search)
    assert [options.beams for options, avoid in search.asked if not avoid] == [5, 10, 20, 40]


def test_the_first_retry_makes_do_with_the_quick_search_and_the_second_does_not():
    search, alternatives = Searches([NEAR], [NEAR], [answer(JUGS.text, -1.5)]), after()
    assert alternatives.next_unseen(search).text == NEAR.text and len(search.asked) == 1
    alternatives.choose(NEAR.text)
    assert alternatives.next_unseen(search).text == JUGS.text


def test_under_a_constraint_the_next_best_comes_next():
    search, alternatives = Searches([FIRST, NEAR, JUGS]), after(regex=".*")
    assert alternatives.next_unseen(search).text == NEAR.text
    assert texts(alternatives.list_differing(search)) == [FIRST.text, NEAR.text, JUGS.text]
    assert [options.groups for options, _ in search.asked] == [1]


def test_a_loaded_answer_has_no_score_and_the_best_found_sets_the_standard():
    alternatives = Alternatives(FIRST.text, SearchOptions.of({}))
    search = Searches([answer(JUGS.text, -2), answer(ZEBRAS.text, -2.2), answer(SPHINX.text, -2.4)])
    listing = alternatives.list_differing(search)
    assert texts(listing) == [FIRST.text, JUGS.text, ZEBRAS.text]
    assert listing.alternatives[0].score is None
