"""The real `beamchat chat`, through a pseudo-terminal."""

import re
import shutil
import signal

import pytest

from beamchat.chat.conversation.record import Conversation, Turn
from beamchat.chat.conversation.store import SavedFile, session_names
from beamchat.chat.display.messages import printable
from support.screen import BEAMCHAT, Program

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"
WORDS = "([a-z]{3} ){2}[a-z]{3}"
ENDLESS = ["/unset regex", "/set max_new_tokens 1800", "/set min_new_tokens 1800", "/set beams 32"]


@pytest.fixture
def start(tiny_model):
    def start(*arguments, model=tiny_model, **terminal):
        return Program(
            "chat", "-m", model, "--regex", WORDS, "--session", "work", *arguments, **terminal
        )

    return start


def turns():
    return SavedFile("work").load().turns


def squeezed(text):
    return re.sub(r"\s", "", text)


def test_beams_shows_whole_answers_and_close_marks_the_differences(start):
    with start("--max-new-tokens", "16", "--min-new-tokens", "16") as chat:
        chat.wait_for_prompt()
        chat.enter("/unset regex")
        chat.enter("hello")
        first = turns()[0].answer
        assert len(re.findall(r"^\d\. -\d\.\d{3} a token", chat.enter("/beams"), re.MULTILINE)) > 2
        assert not chat.screen.where(lambda cell: cell.fg == "brown")
        chat.enter("/retry")
        assert turns()[0].answer != first
        assert re.search(r"^5 +-\d\.\d{3}", chat.enter("/beams close"), re.MULTILINE)
        assert chat.screen.where(lambda cell: cell.fg == "brown")


def test_a_chat_from_hello_to_goodbye(start):
    with start() as chat:
        chat.wait_for_prompt()
        assert chat.enter("hello") == f">>> hello\n{turns()[0].answer}"

        rows = re.findall(r"^(\d) +-\d\.\d{3}  (.*)$", chat.enter("/beams"), re.MULTILINE)
        assert len(rows) > 2 and rows[0] == ("1", turns()[0].answer)
        assert chat.screen.where(lambda cell: cell.fg == "brown")
        assert chat.enter("/pick 2") == f">>> /pick 2\n{rows[1][1]}"
        assert turns()[0].answer == rows[1][1]

        chat.enter("\x1b[200~pasted\r/exit\x1b[201~")
        chat.enter('"""\rone\r\r  two\r"""')
        chat.enter("日本\x1b\r語")
        chat.enter(UP + "!")
        messages = ["hello", "pasted\n/exit", "one\n\n  two", "日本\n語", "日本\n語!"]
        assert [turn.message for turn in turns()] == messages

        chat.type("/un")
        chat.wait_for("Take back the last message")
        assert "Took back: 日本↵語!" in chat.enter("\t")

        chat.enter("/watch")
        assert chat.enter("again") == f">>> again\n{turns()[-1].answer}"
        assert "┬" in chat.written

        chat.type("half a thought" + CTRL_C + CTRL_C)
        chat.wait_for("Use Ctrl-D")
        chat.wait_for_prompt()
        chat.type(CTRL_D)
        assert chat.exit_code() == 0
        assert not chat.screen.cursor.hidden and chat.child.getecho()
    assert len(turns()) == 5


@pytest.mark.parametrize(("columns", "lines"), [(20, 24), (80, 4)])
def test_a_small_window_with_ctrl_c_and_then_kill_9(start, columns, lines):
    with start(columns=columns, lines=lines) as chat:
        chat.wait_for_prompt()
        assert "/beams" in chat.enter("/help")
        chat.enter(r"/set regex ([a-z]{3} ){40}\n([a-z]{3}\n){30}end")
        shown = chat.enter("hello")
        assert shown.split() == [">>>", "hello", *turns()[0].answer.split()]

        def begin_an_endless_answer(message):
            chat.type(message + "\r")
            before = len(chat.screen.scrollback)
            chat.wait_until(lambda: len(chat.screen.scrollback) > before + lines)

        for line in ENDLESS:
            chat.enter(line)
        begin_an_endless_answer("more")
        chat.type(CTRL_C)
        chat.wait_for("Stopped.")
        chat.wait_for_prompt(after=chat.written.rfind("Stopped."))
        kept = chat.screen.text.split(">>> more\n")[1].split("\nStopped.")[0]
        letters = re.compile(r"\\x..|\\r|\\u....|[^a-z]")
        assert letters.sub("", squeezed(kept)) == letters.sub(
            "", squeezed(printable(turns()[1].answer))
        )
        assert not chat.screen.cursor.hidden

        finished = turns()
        begin_an_endless_answer("lost")
        chat.child.kill(signal.SIGKILL)
        chat.exit_code()
    assert turns() == finished and len(finished) == 2


def with_slow_loading(then):
    """`beamchat`, with a model that loads only once a file is there."""
    script = f"""if True:
        import pathlib, time
        from beamchat.chat.engine import loading
        def load_engine(options, notify):
            notify("A word from the loader.")
            while not pathlib.Path({str(then)!r}).exists():
                time.sleep(0.01)
        loading.load_engine = load_engine
        {BEAMCHAT[-1]}
    """
    return [*BEAMCHAT[:-1], script]


def test_the_prompt_works_while_the_model_loads(start, tmp_path):
    SavedFile("work").save(Conversation(turns=(Turn("earlier", "An answer."),)))
    with start(command=with_slow_loading(tmp_path / "go")) as chat:
        chat.wait_for_prompt()
        assert ">>> earlier\nAn answer." in chat.screen.text
        assert "beams = 3" in chat.enter("/set beams 3")
        chat.type("hello\r")
        chat.wait_for("Loading the model")
        chat.type(CTRL_C)
        chat.wait_for_prompt(after=len(chat.written))
        chat.type(UP * 3)
        chat.wait_until(lambda: chat.screen.text.endswith(">>> earlier"))
        (tmp_path / "go").touch()
        chat.wait_until(lambda: chat.screen.text.endswith("\nA word from the loader.\n>>> earlier"))
    assert len(turns()) == 1


def test_leaving_does_not_wait_for_the_model(start, tmp_path):
    with start(command=with_slow_loading(tmp_path / "never")) as chat:
        chat.wait_for_prompt()
        chat.type(CTRL_D)
        assert chat.exit_code() == 0
    assert not session_names()


def test_a_model_that_fails_to_load_ends_the_chat_with_the_reason(start, tiny_model, tmp_path):
    broken = shutil.copytree(tiny_model, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut off")
    with start(model=broken, columns=300) as chat:
        assert chat.exit_code() == 1
    assert "model.safetensors" in chat.screen.text and "Traceback" not in chat.screen.text


def test_a_dumb_terminal_gets_no_escape_codes(start):
    with start(TERM="dumb") as chat:
        chat.wait_for(">>>")
        chat.type('"""one\rtwo"""\r/exit\r')
        assert chat.exit_code() == 0
    assert turns()[0].message == "one\ntwo"
    assert turns()[0].answer in chat.written and "\x1b" not in chat.written
    assert 'put them between """' in chat.written.split(">>>")[0]


def test_leaving_with_unsaved_turns_takes_a_second_ctrl_d(start, home):
    (home / "conversations").write_text("in the way")
    with start(TERM="dumb") as chat:
        chat.type("hello\r" + CTRL_D)
        chat.wait_for("not saved")
        (home / "conversations").unlink()
        chat.type(CTRL_D)
        assert chat.exit_code() == 0
    assert turns()[0].message == "hello"
