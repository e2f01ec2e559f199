import re
from os import terminal_size

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from beamchat.chat.display.layout.page import text_rows
from beamchat.chat.display.ranking import compared_rows
from beamchat.chat.display.tree import draw_tree
from beamchat.chat.results import BeamView
from support.screen import Screen


def unstyled(rows):
    return [re.sub(r"\x1b\[[\d;]*m", "", row) for row in rows]


def beams(*texts):
    return [BeamView(text, -rank, False) for rank, text in enumerate(texts, start=1)]


def tree(*texts, settled=0, columns=60, lines=10):
    return unstyled(draw_tree(beams(*texts), settled, terminal_size((columns, lines))))


@given(
    st.text(st.characters(exclude_categories=["C", "Zl", "Zp"], exclude_characters="`~")),
    st.integers(2, 20),
)
def test_the_rows_of_a_line_join_to_it(line, columns):
    rows = unstyled(text_rows(line, terminal_size((columns, 5))))
    assert "".join(rows) == line
    assert all(sum(map(cell_len, row)) <= columns for row in rows)


@given(st.text(st.characters(), max_size=200), st.sampled_from(["", "```python\n", "```html\n"]))
def test_no_control_character_reaches_the_terminal(text, opening):
    rows = unstyled(text_rows(opening + text, terminal_size((1000, 5))))
    assert not re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "".join(rows))


def test_the_tree_forks_between_words_and_groups_kin():
    assert tree("It is Paris", "It has one", "It is Parma", "It is", "It isn't\nso") == [
        " -1.000   It ┬ is ┬ Paris",
        " -3.000      │    ├ Parma",
        " -4.000      │    ╰ ",
        " -2.000      ├ has one",
        " -5.000      ╰ isn't↵so",
    ]


def test_the_tree_leaves_out_settled_text_and_the_worst_beams():
    settled = "long ago " * 50
    rows = tree(settled + "a", settled + "b", settled + "c", settled=len(settled), lines=2)
    assert rows == [" -1.000   …go long ago ┬ a", " -2.000                ╰ b"]


def test_long_branches_are_shortened_but_keep_their_newest_words():
    rows = tree("a " + "b " * 40 + "one", "a " + "c " * 40 + "two", columns=40)
    assert [row[-3:] for row in rows] == ["one", "two"]


@given(
    st.lists(st.text("ab 日\n\x1b\u2003", max_size=30), min_size=1, max_size=8), st.integers(1, 60)
)
def test_any_beams_get_a_row_each_that_fits(texts, columns):
    rows = tree(*texts, columns=columns)
    assert len(rows) == len(texts)
    assert all(cell_len(row) <= columns and not {"\n", "\x1b"} & set(row) for row in rows)


def compared(*answers, width=60):
    screen = Screen(width, 30)
    screen.feed("\r\n".join(compared_rows(answers, width)))
    return screen.text.split("\n"), screen.where(lambda cell: cell.fg == "brown").split()


def test_runners_up_have_their_differences_highlighted():
    rows, marked = compared(
        ("It is in Paris.", None), ("It is near Paris.", -0.5), ("It is in\nRome.", -1)
    )
    assert rows == [
        "1          It is in Paris.",
        "",
        "2  -0.500  It is near Paris.",
        "",
        "3  -1.000  It is in",
        "           Rome.",
    ]
    assert "".join(marked) == "nearRome"


def test_a_long_shared_stretch_is_shortened():
    shared = " ".join(f"w{number}" for number in range(100))
    rows, marked = compared((shared + " one", -1), (shared + " two", -2), width=200)
    assert re.fullmatch(r"2  -2.000  w0 .* \[…\] .* w99 two", rows[1])
    assert "w50" not in rows[1]
    assert marked == ["one", "two"]


def test_shared_code_is_shortened_by_whole_lines():
    lines = [f"x{number} = f(a, b)" for number in range(20)]
    rows, _ = compared(("\n".join([*lines, "one"]), -1), ("\n".join([*lines, "two"]), -2), width=30)
    assert rows[1:5] == [lines[0], "[…]", lines[-1], "one"]


def test_a_narrow_window_has_scores_on_their_own_rows():
    assert compared(("a b", -1), ("a c", -2), width=20)[0] == [
        "1  -1.000",
        "a b",
        "2  -2.000",
        "a c",
    ]
