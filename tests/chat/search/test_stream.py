import pytest

from support.toy import END, Noise, Table, ToyTokenizer, script, search


def shown(run):
    """Everything that a screen could show."""
    return [text for p in run.progress for text in (p.settled, p.draft, *(b.text for b in p.beams))]


def test_a_change_of_lead_moves_the_draft_and_not_the_settled_text():
    model = Table(
        {
            "": {"so ": 1.0},
            "so ": {"a": 0.6, "b": 0.4},
            "so |a": {"x": 0.1},
            "so |b": {"y": 1.0},
        }
    )
    run = search(model)
    assert [(p.settled, p.draft) for p in run.progress] == [
        ("so ", ""),
        ("", "a"),
        ("", "by"),
        ("by", ""),
    ]


def test_an_answer_that_finished_early_can_still_win():
    model = Table({"": {"a": 1.0}, "a": {END: 0.4, "b": 0.6}, "a|b": {"c": 1.0}, "*": {END: 0.01}})
    run = search(model, length_penalty=0)
    assert run.pieces == ["a", "", "", ""]
    assert run.progress[2].draft == "bc"


def test_settled_text_trails_by_no_more_than_the_lag():
    run = search(Noise(ToyTokenizer("abcdef"), spread=0.3), max_lag=3, min_new_tokens=20)
    for step in range(20):
        assert len("".join(run.pieces[: step + 1])) >= step + 1 - 3


def test_the_start_of_a_stop_string_is_never_shown():
    run = search(script("one ST", "OP two"), stop="STOP", watch=True)
    [answer] = run.answers
    assert (answer.text, answer.finish_reason, len(answer.token_ids)) == ("one ", "stop", 2)
    assert not any("S" in text for text in shown(run))


@pytest.mark.parametrize("limit", [1, 20])
def test_held_text_is_released_when_no_stop_string_follows(limit):
    run = search(script("one ST", "AR S"), stop="STOP", max_new_tokens=limit)
    assert run.pieces == (["one ST"] if limit == 1 else ["one ", "STAR ", "S"])


def test_the_earliest_stop_string_cuts_the_text():
    assert search(script("xab", "cd"), stop=["c", "abcd"]).texts == ["x"]


def test_a_character_spelled_over_several_tokens_appears_whole():
    run = search(script("a", *(bytes([byte]) for byte in "😀".encode())), watch=True)
    assert run.pieces == ["a", "", "", "", "😀", ""]
    assert not any("\ufffd" in text for text in shown(run))


def test_a_character_cut_off_by_the_limit_is_replaced():
    assert search(script("a", b"\xf0", b"\x9f"), max_new_tokens=2).texts == ["a\ufffd"]


@pytest.mark.parametrize(
    ("pieces", "strip_space", "text"),
    [
        ([" hello", " world"], True, "hello world"),
        ([" hello", " world"], False, " hello world"),
        ([" ", "   ", " pass"], True, "    pass"),
        (["<marker>", " a"], True, "a"),
    ],
)
def test_only_the_dummy_space_is_dropped(pieces, strip_space, text):
    assert search(script(*pieces), strip_space=strip_space).texts == [text]


def test_watching_shows_every_candidate_best_first():
    model = Table({"": {"a": 0.5, END: 0.3, "b": 0.2}})
    views = search(model, watch=True).progress[0].beams
    assert [(view.text, view.finished) for view in views] == [
        ("a", False),
        ("", True),
        ("b", False),
    ]
    assert search(model).progress[0].beams == ()
