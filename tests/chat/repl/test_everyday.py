"""/file, /detach, /edit, /model, /copy and /why: piped, and then in a pseudo-terminal."""

import base64
import math
import re
import shutil
from pathlib import Path

import pytest

from beamchat import Chatbot
from beamchat.chat.conversation.record import Conversation, Turn
from beamchat.chat.conversation.store import SavedFile
from beamchat.chat.prompt.attachments import Attachment
from support.checkpoints import save_tiny_chat_model
from support.screen import Program

NOTES = Attachment("my notes.txt", "the quick brown fox " * 30 + "end")
CODE = "1. List:\n   ```sh\n   ls\n   ```\n\n  ````py\n  if a:\n      ```\n  ````\n```\ncut\x1b"


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(NOTES.name).write_text(NOTES.text)


@pytest.fixture(scope="module")
def cramped_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cramped")
    return save_tiny_chat_model(folder, max_position_embeddings=256, num_hidden_layers=1)


def saved():
    return SavedFile("work").load()


def asked():
    return [(turn.message, *turn.files) for turn in saved().turns]


def test_a_file_is_read_once_and_outlives_its_original(chat):
    err = chat("/file my notes.txt", "one", "two", session="work", stats=True).err
    [(_, first), (reused, _)] = re.findall(r"reused (\d+) of (\d+)", err)
    assert int(reused) >= int(first) > 120
    assert "has my notes.txt already" in chat("/file my notes.txt", session="work").err
    Path(NOTES.name).unlink()
    out, err = chat("/file", "three", session="work", search={"quote": True, "max_new_tokens": 9})
    assert "is in view" in err and out.strip() in NOTES.text
    assert asked() == [("one", NOTES), ("two",), ("three",)]


def test_a_file_follows_its_message_through_edit_and_undo_until_it_is_detached(chat):
    chat("one", "/edit two", "/undo", "three", "four", session="work", file=[Path(NOTES.name)])
    assert asked() == [("three", NOTES), ("four",)]
    assert "only my notes.txt" in chat("/detach other", "/detach", session="work", code=1).err
    assert asked() == [("three",), ("four",)]


@pytest.mark.parametrize(("line", "left"), [("/detach", "old"), ("/detach a", "new")])
def test_detach_takes_one_of_two_files_with_one_name(chat, line, left):
    for text in ("old", "new"):
        Path("a").write_text(text)
        chat("/file a", "one", session="work")
    chat(line, session="work")
    assert saved().files == (Attachment("a", left),)


def test_a_pattern_passes_over_empty_files(chat):
    Path("empty.txt").write_text(" \n")
    assert "empty.txt is empty" in chat("/file *.txt", "one", session="work").err
    assert asked() == [("one", NOTES)]


def test_a_waiting_file_outlasts_clear_and_load_and_is_not_sent_twice(chat):
    chat("/file my notes.txt", "/clear", "/save work", "one")
    chat("/file my notes.txt", "/load work", "two")
    assert asked() == [("one", NOTES), ("two",)]


def test_a_file_stays_in_view_when_its_turn_leaves(chat, cramped_model):
    Path("a").write_text("1" * 60)
    lines = ["/file a", *["2" * 30] * 6, "/set quote", "/set max_new_tokens 70", "three"]
    out, err = chat(*lines, model=cramped_model, stats=True)
    assert "It sees every file." in err and out.endswith("1" * 60 + "\n")
    assert min(map(int, re.findall(r"of (\d+) prompt", err))) > 90


def test_a_question_with_no_answer_in_the_file_leaves_the_next_one_alone(chat):
    search = {"quote": True, "max_new_tokens": 9, "min_quote_probability": 0.5}
    out, err = chat("/file my notes.txt", "one", "two", search=search, session="work")
    assert out == "\n\n" and asked() == [("one", NOTES), ("two",)]
    alone = chat("/file my notes.txt", "two", search=search).err.splitlines()[-1]
    assert "may have no answer" in alone and err.splitlines()[-1] == alone


def test_files_are_taken_all_or_none(chat, cramped_model):
    Path("long").write_text("1" * 300)
    Path("short").write_text("1")
    lines = ["/set passages off", "/file short long", "/file short none", "one"]
    err = chat(*lines, model=cramped_model, session="work", code=1).err
    assert "tokens too long" in err and "no file none" in err
    assert asked() == [("one",)]


def test_edit_answers_as_if_the_first_message_had_not_been_sent(chat):
    out, _ = chat("one", "two", "/edit", "three", "/edit", "/show", "four", session="work")
    assert asked() == [("one",), ("three",), ("four",)]
    assert out.split()[2:] == chat("one", "three", "four").out.split()[1:]


def test_a_failed_edit_keeps_the_turn(chat):
    chat("one", "/edit " + "1" * 5000, session="work", code=1)
    assert asked() == [("one",)]


def test_another_model_carries_on_and_a_broken_one_changes_nothing(chat, tiny_model, cramped_model):
    broken = shutil.copytree(tiny_model, Path("broken"))
    (broken / "model.safetensors").write_bytes(b"cut off")
    lines = ["/model broken", "/model none", "one", f"/model {cramped_model}", "two"]
    err = chat(*lines, session="work", search={"max_new_tokens": 5}, code=1).err
    assert err.count("still answers") == 2 and saved().model == str(cramped_model)
    for turn, end, model in zip(saved().turns, (1, 3), (tiny_model, cramped_model), strict=True):
        expected = Chatbot.load(model).generate(saved().messages()[:end], max_new_tokens=5)
        assert turn.answer == expected.text


@pytest.mark.parametrize(
    ("line", "copied"),
    [
        ("/copy", CODE.replace("\x1b", "\\x1b")),
        ("/copy code", "ls"),
        ("/copy code 2", "if a:\n    ```"),
        ("/copy code 3", "cut\\x1b"),
    ],
)
def test_copy(chat, clipboard, line, copied):
    SavedFile("work").save(Conversation(turns=(Turn("one", CODE),)))
    out, err = chat(line, session="work")
    assert (out, clipboard.read_text()) == ("", copied) and err.startswith("Copied")


def test_copy_says_when_it_did_not(chat, clipboard):
    clipboard.with_name("xclip").unlink()
    err = chat("one", "/copy code", "/copy", code=1).err
    assert "has no code block" in err and "Nothing was copied" in err


def test_why_gives_the_probability_that_the_search_saw(chat, tiny_model):
    search = {"choice": ["fox"]}
    [answer] = Chatbot.load(tiny_model).generate("one", logprobs=1, **search).answers
    out = chat("one", "/why", search=search).out.splitlines()
    assert math.exp(sum(token.logprob for token in answer.logprobs[:-1])) < 0.005
    assert out[:2] == ["fox", "fox[<1%]"] and out[2].startswith('"fox"\t<1%\tor ')


def test_a_separator_ends_each_answer(chat):
    out, _ = chat("one", "/edit two", search={"choice": ["a\nb"]}, separator="\0")
    assert out == "a\nb\0a\nb\0"


def test_in_a_terminal(tiny_model, cramped_model, clipboard):
    clipboard.with_name("xclip").unlink()
    words = ["chat", "-m", tiny_model, "--regex", "[a-z]{3} [a-z]{3}", "--session", "work"]
    with Program(*words) as chat:
        chat.wait_for_prompt()
        chat.type("/file my")
        chat.wait_for("my notes.txt")
        assert "goes with your next message" in chat.enter("\t")
        chat.enter('"""/one\rtwo"""')

        for keys in ("\x03", "\x1b[D" * 3 + "!\r"):  # Ctrl-C, and then a change
            chat.type("/edit\r")
            chat.wait_until(
                lambda: chat.screen.text.endswith('replaces: /one↵two\n\n>>> """/one\n... two"""')
            )
            chat.type(keys)
            chat.wait_for_prompt(after=len(chat.written))
        assert asked() == [("/one\ntwo!", NOTES)]

        first, second = saved().turns[0].answer.split()
        assert f"{first}[1] {second}[2]\n" in chat.enter("/why")
        assert first in chat.screen.where(lambda cell: cell.fg == "red")

        assert "OSC 52" in chat.enter("/copy")
        sent = re.search("\x1b]52;c;(.*?)\a", chat.written)[1]
        assert base64.b64decode(sent).decode() == f"{first} {second}"

        assert "no longer sees my notes.txt" in chat.enter("/detach")
        assert "still answers" in chat.enter("/model none")
        chat.enter(f"/model {cramped_model}")
        chat.enter("three")
    assert (asked(), saved().model) == ([("/one\ntwo!",), ("three",)], str(cramped_model))
