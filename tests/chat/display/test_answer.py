import io
import re
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.chat.display.answer import Interrupted, show_answer
from beamchat.chat.display.messages import printable, stats_line
from beamchat.chat.errors import ConstraintError, UsageError
from beamchat.chat.options.declarations import SearchOptions
from beamchat.chat.results import BeamView, Progress
from support.screen import Program, Terminal, events_of, on_terminal, result_of

COLOR = re.compile(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]")
CODE = 'So:\n```python\ndef f():\n    """Says\n    if so."""\n    return 1\n```\nreturn **now**'


def shown(text, columns=40, lines=10, **pace):
    with on_terminal(columns, lines) as terminal:
        show_answer(events_of(text, **pace))
    return terminal.screen


def squeezed(text):
    return re.sub(r"[ \n]", "", text)


@pytest.mark.parametrize(
    "text",
    [
        *("42.", "List<String>", "2*3*4", "__init__", "a[i]", "[/INST]", "<think>", "[bold]x[/]"),
        "Roses are red,\nviolets are blue.\n\n\n    Indented.",
        "# Title\n- **a** `b` *c*\n> d\n| e | f |\n|---|---|\n[g](https://h.example)",
        CODE,
        "```\nnever closed",
    ],
)
def test_every_character_and_line_break_is_visible(text):
    screen = shown(text)
    assert screen.text == text
    assert not screen.dimmed


def test_escapes_are_shown_and_not_acted_on():
    screen = shown("a\x1b[2J\x1b]0;title\x07\rb\x9b1m\u202e", columns=60)
    assert screen.text == r"a\x1b[2J\x1b]0;title\x07\rb\x9b1m\u202e"
    assert screen.title == ""


def test_the_draft_is_dimmed_from_the_first_step_and_can_change():
    def events():
        yield Progress("", "The capital\nof")
        assert (screen.text, screen.dimmed) == ("The capital\nof", "The capitalof")
        yield Progress("It ", "is")
        assert (screen.text, screen.dimmed) == ("It is", "is")
        yield result_of("It was")

    with on_terminal() as terminal:
        screen = terminal.screen
        show_answer(events())
    assert (screen.text, screen.dimmed) == ("It was", "")
    assert (screen.cursor.x, screen.cursor.y, screen.cursor.hidden) == (0, 1, False)


@pytest.mark.parametrize("settles", [True, False])
def test_a_long_answer_scrolls_with_each_line_once_and_the_newest_in_view(settles):
    lines = [f"{number}. line\n" for number in range(1, 101)]

    def events():
        for count, line in enumerate(lines, start=1):
            yield Progress(line, "") if settles else Progress("", "".join(lines[:count]))
            assert terminal.screen.window.endswith(line.strip())
        yield result_of("".join(lines))

    with on_terminal(lines=10) as terminal:
        show_answer(events())
    assert terminal.screen.text == "".join(lines).strip()


@pytest.mark.parametrize("lines", [2, 5])
def test_a_paragraph_taller_than_the_window_wraps_between_words(lines):
    words = [f"word{number}" for number in range(400)]
    assert shown(" ".join(words), columns=30, lines=lines, step=11).text.split() == words


def test_wide_characters_fill_rows_without_spilling():
    assert shown("日本語🙂" * 10, columns=11, lines=4).text.split("\n") == [
        ("日本語🙂" * 10)[start : start + 5] for start in range(0, 40, 5)
    ]


def test_rows_follow_the_window_as_it_is_resized():
    words = [f"w{number:03}" for number in range(120)]

    def events():
        for number, event in enumerate(events_of(" ".join(words), step=5)):
            if number == 60:
                terminal.resize(50, 6)
            yield event

    with on_terminal(20, 6) as terminal:
        show_answer(events())
    rows = terminal.screen.text.split("\n")
    assert " ".join(rows).split() == words
    assert (len(rows[0]), len(rows[-2])) == (19, 49)


def test_markdown_is_styled_and_code_is_highlighted():
    screen = shown(CODE)
    assert screen.where(lambda cell: cell.fg == "magenta") == "defreturn"
    assert screen.where(lambda cell: cell.fg == "green") == '"""Says    if so."""'
    assert screen.where(lambda cell: cell.bold) == "**now**"


def test_arithmetic_and_names_are_not_emphasis():
    assert not shown("2*3*4, 2**3**4, __init__, a * b * c").where(lambda c: c.bold or c.italics)


def test_a_long_line_of_code_is_left_for_the_terminal_to_wrap():
    with on_terminal(columns=20) as terminal:
        show_answer(events_of("```\n" + "a b " * 10 + "\n```"))
    assert "a b " * 10 in terminal.written


def test_no_color(monkeypatch):
    with on_terminal() as colored:
        show_answer(events_of(CODE))
    monkeypatch.setenv("NO_COLOR", "1")
    with on_terminal() as plain:
        show_answer(events_of(CODE))
    assert COLOR.search(colored.written)
    assert not COLOR.search(plain.written)
    assert plain.screen.text == CODE


def test_a_dumb_terminal_gets_text_alone(monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    with on_terminal() as terminal:
        show_answer(events_of("**a**\x1b[2J\nb"))
    assert terminal.written == "**a**\\x1b[2J\nb\n"


@pytest.mark.parametrize("unit", ["word ", "a line\n", "x"])
@pytest.mark.parametrize("opening", ["", "```python\n'''"])
def test_a_frame_does_not_grow_with_the_answer(opening, unit):
    frames = []

    def events():
        yield Progress(opening, "")
        for _ in range(300):
            before = len(terminal.written)
            yield Progress(unit * 10, unit)
            frames.append(len(terminal.written) - before)
        yield result_of(opening + unit * 3000)

    with on_terminal() as terminal:
        terminal.screen.feed = len  # only the output's length matters here
        show_answer(events())
    assert max(frames[200:]) <= max(frames[:100])


def test_steps_between_frames_are_not_drawn_but_their_text_is_kept(monkeypatch):
    monkeypatch.setattr("beamchat.chat.display.screen.FRAME_S", 3600)
    with on_terminal() as terminal:
        show_answer(events_of(CODE, step=1))
    assert terminal.written.count("\x1b[?2026h") == 3  # waiting, the first step, the end
    assert terminal.screen.text == CODE


PIECES = ["```", "```c", "~~~", "**", "`", "# ", "/*", "\n", "\n", " ", "\t", "\r", "\x1b[1m"]
TEXTS = st.lists(st.sampled_from([*PIECES, "word", "[/]", "é", "x" * 30]), max_size=30).map("".join)


@settings(max_examples=120)
@given(TEXTS, st.integers(2, 30), st.integers(2, 8), st.integers(2, 20), st.integers(0, 200))
def test_any_text_in_any_window_is_shown_whole_and_once(text, columns, lines, step, lag):
    streamed = shown(text, columns, lines, step=step, lag=lag)
    assert squeezed(streamed.text) == squeezed(printable(text).replace("\t", ""))
    assert streamed.text == shown(text, columns, lines, step=1000, lag=0).text


def test_ctrl_c_keeps_what_was_shown_and_cancels_the_search():
    cancelled = []

    def events():
        try:
            yield Progress("One ", "two")
            yield Progress("two ", "three")
        finally:
            cancelled.append(True)

    class Impatient(Terminal):
        def write(self, text):
            if "three" in text and "three" not in self.written:
                signal.raise_signal(signal.SIGINT)  # in the middle of a frame
            return super().write(text)

    search = events()
    with (
        Impatient(40, 10) as terminal,
        redirect_stdout(terminal),
        pytest.raises(Interrupted) as stop,
    ):
        show_answer(search)
    screen = terminal.screen
    assert stop.value.shown == screen.text == "One two three"
    assert cancelled and not screen.dimmed
    assert (screen.cursor.x, screen.cursor.y, screen.cursor.hidden) == (0, 1, False)


def test_being_terminated_leaves_the_cursor_and_echo_on():
    script = """if True:
        import signal
        from beamchat.chat.results import Progress
        from beamchat.chat.display.answer import show_answer
        def events():
            yield Progress("Hello\\n", "")
            signal.pause()
        show_answer(events())
    """
    with Program(command=[sys.executable, "-c", script]) as program:
        program.wait_for("Hello")
        assert program.screen.cursor.hidden and not program.child.getecho()
        program.child.kill(signal.SIGTERM)
        program.wait_until(lambda: not program.screen.cursor.hidden)
        program.exit_code()
        assert program.child.signalstatus == signal.SIGTERM and program.child.getecho()


def test_a_failed_search_leaves_no_draft():
    def events():
        yield Progress("", '{"half')
        raise ConstraintError("No answer.")

    with on_terminal() as terminal, pytest.raises(ConstraintError):
        show_answer(events())
    assert (terminal.screen.text, terminal.screen.cursor.hidden) == ("", False)


def test_a_pipe_gets_settled_text_as_it_settles_and_notices_go_to_stderr(capsys):
    def events():
        yield Progress("a\x1b\t", "draft")
        assert capsys.readouterr().out == "a\x1b\t"
        yield Progress("b\n", "")
        yield result_of("a\x1b\tb\n", "second", notices=["Mind \x1b this."])

    show_answer(events())
    assert capsys.readouterr() == ("b\n\nsecond\n", "Mind \\x1b this.\n")


def test_without_streaming_nothing_is_shown_until_the_end():
    def events():
        yield Progress("**a**", "b")
        assert not terminal.written
        yield result_of("**a** c")

    with on_terminal() as terminal:
        show_answer(events(), stream=False)
    assert (terminal.screen.text, terminal.screen.where(lambda c: c.bold)) == ("**a** c", "**a**")


def test_a_terminal_ranks_several_answers():
    with on_terminal(columns=50) as terminal:
        show_answer(iter([result_of("yes", "no", probabilities=[0.75, 0.25])]))
        show_answer(iter([Progress("a\n", "b"), result_of("a\nb", "a\nc")]), SearchOptions(top=2))
    assert terminal.screen.text.split("\n") == [
        "1. score -0.250, probability 75.0%  yes",
        "2. score -0.500, probability 25.0%  no",
        *("1. score -0.250", "a", "b", "", "2. score -0.500", "a", "c"),
    ]


def watched(look):
    beams = (BeamView("It is", -0.5, False), BeamView("It was", -1.0, True))
    yield Progress("It", " is", beams)
    assert look() == "It is\n\n -0.500   It ┬ is\n -1.000 ✓    ╰ was"
    yield result_of("It is.")


def test_watching_draws_the_beams_under_the_answer_and_then_wipes_them():
    with on_terminal() as terminal:
        show_answer(watched(lambda: terminal.screen.text), watch=True)
    assert terminal.screen.text == "It is."


def test_watching_with_a_pipe_draws_on_stderr():
    with (
        Terminal(40, 10) as terminal,
        redirect_stderr(terminal),
        redirect_stdout(io.StringIO()) as pipe,
    ):
        show_answer(watched(lambda: terminal.screen.text), watch=True)
    assert (pipe.getvalue(), terminal.screen.text) == ("It is.\n", "")


def test_watching_without_a_terminal_is_refused(capsys):
    with pytest.raises(UsageError, match="needs a terminal"):
        show_answer(events_of("a"), watch=True)


def test_the_stats_line():
    assert stats_line(result_of("a")) == (
        "reused 20 of 30 prompt tokens, 0.25 s; wrote 8 in 0.50 s, 16.0 tokens/s"
    )


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_has_a_progress_bar_that_leaves_no_trace(piped, stream):
    def events():
        for read, bar in ((100, " 25% ━━━···········"), (300, " 75% ━━━━━━━━━━····")):
            yield Progress("", "", prompt_read=read, prompt_tokens=400)
            assert terminal.screen.text == "Reading the prompt " + bar
        yield from events_of("Paris")

    pipe = io.StringIO()
    with on_terminal() as terminal, redirect_stdout(pipe if piped else terminal):
        show_answer(events(), stream=stream)
    assert (terminal.screen.text, pipe.getvalue()) == (("", "Paris\n") if piped else ("Paris", ""))
    assert not terminal.screen.cursor.hidden


@pytest.mark.parametrize("stream", [False, True])
def test_ctrl_c_takes_the_progress_bar_away(stream):
    def events():
        yield Progress("", "", prompt_read=100, prompt_tokens=400)
        raise KeyboardInterrupt

    with on_terminal() as terminal, pytest.raises(KeyboardInterrupt):
        show_answer(events(), stream=stream)
    assert (terminal.screen.text, terminal.screen.cursor.hidden) == ("", False)


def reasoned(*texts, look=lambda _: None):
    yield Progress("", "", reasoning="So **2**\nand", reasoning_draft=" three")
    look("So **2**\nand three")
    yield Progress("", "It", reasoning=" 2", reasoning_draft=".")
    look("So **2**\nand 2.\n\nIt")
    yield Progress("It ", "was", reasoning=".")
    look("So **2**\nand 2.\n\nIt was")
    yield result_of(*texts, reasoning="So **2**\nand 2.")


@pytest.mark.parametrize("how", [{}, {"stream": False}, {"options": SearchOptions(top=2)}])
def test_reasoning_is_dimmed_before_the_answer(how):
    def look(expected):
        assert terminal.screen.text == (expected if how.get("stream", True) else "")

    with on_terminal() as terminal:
        show_answer(reasoned("It is 4.", look=look), **how)
    assert terminal.screen.text == "So **2**\nand 2.\n\nIt is 4."
    assert terminal.screen.dimmed == "So **2**and 2."


def test_each_of_several_answers_has_its_reasoning():
    with on_terminal() as terminal:
        show_answer(reasoned("It is 4.", "It is four."), SearchOptions(top=2))
    assert terminal.screen.dimmed == "So **2**and 2." * 2


def test_a_pipe_gets_no_reasoning(capsys):
    show_answer(reasoned("It is 4."))
    assert capsys.readouterr() == ("It is 4.\n", "")


def test_ctrl_c_while_reasoning_keeps_no_answer():
    def events():
        yield Progress("", "", reasoning="Let me\x1b ", reasoning_draft="see")
        raise KeyboardInterrupt

    with on_terminal() as terminal, pytest.raises(Interrupted) as stop:
        show_answer(events())
    assert stop.value.shown == ""
    assert terminal.screen.text == terminal.screen.dimmed == r"Let me\x1b see"
