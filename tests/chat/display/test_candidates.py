from os import terminal_size

import pytest

from beamchat.chat.display.candidates import candidate_rows, tally
from beamchat.chat.results import CandidateView
from support.screen import Program, Screen


@pytest.mark.parametrize(
    ("votes", "line"),
    [
        (["100"] * 4 + ["96"], "4 of 5 agree; 1 says 96"),
        (["a", "a", "b", "b", None], "2 of 5 agree; 2 say b, 1 came to no conclusion"),
        (list("abcde"), "No two of 5 agree; 1 says a, 1 says b, 1 says c, 2 say something else"),
        (["a", "a", "\x1b[2J\nb"], "2 of 3 agree; 1 says \\x1b[2J↵b"),
    ],
)
def test_tally(votes, line):
    assert tally(votes) == line


def test_rows_fit_the_window_and_keep_what_is_being_written():
    candidates = [
        CandidateView("writing", "a long text " * 9 + "[b]\x1b[2J"),
        CandidateView("finished", "96"),
        CandidateView("failed", "Traceback\nAssertionError"),
    ]
    screen = Screen(30, 5)
    screen.feed("\r\n".join(candidate_rows(candidates, terminal_size((30, 2)))))
    first, second = screen.text.splitlines()
    assert first.startswith("1 writing  …") and first.endswith("[b]\\x1b[2J")
    assert second == "3 failed   AssertionError"


def test_a_terminal_shows_the_candidates_and_keeps_the_answer_and_the_tally(tiny_model):
    words = ["--vote", "--regex", "[a-c]{40}", "--check", "sleep 0.1; echo same", "--tries", 6]
    with Program("generate", "-m", tiny_model, *words, "hello") as program:
        assert program.exit_code() == 0
    assert "writing" in program.written
    answer, line = program.screen.text.splitlines()
    assert len(answer) == 40
    assert line in ("5 of 5 agree", "6 of 6 agree")
