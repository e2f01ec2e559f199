"""The chat with piped input, in this process."""

import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat import Chatbot
from beamchat.chat.conversation import store
from beamchat.chat.conversation.store import SavedFile, session_names
from beamchat.chat.errors import InputError, ModelError, UsageError
from beamchat.chat.options.declarations import SEARCH_OPTIONS, ModelOptions
from beamchat.chat.repl.loop import run_chat
from beamchat.chat.repl.settings import ChatSettings
from beamchat.chat.repl.slash import COMMANDS, completions


def saved(name=None):
    return SavedFile(name or session_names()[0]).load()


def said(name=None):
    return [turn.message for turn in saved(name).turns]


def test_each_line_is_a_turn_and_stdout_is_the_answers_alone(chat, tiny_model):
    search = {"max_new_tokens": 5}
    out, err = chat("hello", "", "world\r", system="the fox", search=search)
    messages = saved().messages()
    assert [message["content"] for message in (messages[0], *messages[1::2])] == [
        "the fox",
        "hello",
        "world",
    ]
    bot = Chatbot.load(str(tiny_model))
    answers = [bot.generate(messages[:end], **search).answers[0].text for end in (2, 4)]
    assert (out, err) == ("".join(answer + "\n" for answer in answers), "")


def test_beams_pick_and_retry(chat):
    first, *listed, picked, retried = chat("hello", "/beams", "/pick 2", "/retry").out.splitlines()
    ranks, scores, texts = zip(*(row.split("\t") for row in listed), strict=True)
    assert ranks == ("1", "2", "3") and float(scores[1]) >= float(scores[2])
    assert (first, picked) == texts[:2]
    assert retried not in texts
    assert saved().turns[0].answer == retried


def test_beams_differ_unless_the_close_ones_are_asked_for(chat):
    def openings(command):
        search = {"max_new_tokens": 16, "min_new_tokens": 16, "guard": False}
        out = chat("hello", command, search=search).out
        return [text[:8] for text in re.findall(r"^\d\t-\d\.\d{3}\t(.*)", out, re.MULTILINE)]

    differing, close = openings("/beams"), openings("/beams Close")
    assert differing[0] == close[0] and len(close) == 5
    assert len(set(differing)) > len(set(close))


def test_undo_and_clear(chat):
    chat("one", "two", "/undo", "/system the fox", "/clear", "three", session="work")
    [fresh] = set(session_names()) - {"work"}
    assert (said("work"), said(fresh), saved(fresh).system) == (["one"], ["three"], "the fox")


def test_save_load_and_continue(chat):
    chat("one", "/save a b", "two", "/clear", "three", "/save c", "/load a b", "four")
    os.utime(store.path_of("c"), (1e9, 1e9))
    assert re.search(r"a b .* 4  one\nc .* 1  three", chat("five", "/load", continue_=True).err)
    assert said("a b") == ["one", "two", "four", "five"]


def test_no_save_writes_only_when_asked(chat, home):
    chat("one", no_save=True)
    assert not store.folder().exists()
    chat("one", "/save kept", "two", no_save=True)
    assert said("kept") == ["one"]


def test_a_saved_system_prompt_is_kept_until_it_is_taken_away(chat):
    chat("one", system="first", session="work")
    err = chat("/system", "/unset system", system="second", session="work").err
    assert "keeps its own system prompt" in err and "\nfirst\n" in err
    assert saved("work").system is None


def test_set_unset_and_show(chat):
    lines = ["/set max-new-tokens 9", "/set stop a b", '/set stop "\\n"', "/set penalize_prompt"]
    err = chat("/unset regex", *lines, "/unset beams", "/show").err
    assert re.search(
        r'search beams = 5, max_new_tokens = 9, penalize_prompt = on, stop = \["a b", "\\n"\]$',
        " ".join(err.split()),
    )


def test_stats(chat):
    err = chat("one", "/stats", "two", "/stats on", "three").err
    first, third = re.findall(r"reused (\d+) of \d+ prompt tokens", err)
    assert int(first) == 0 < int(third)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("/baems", "Did you mean /beams?"),
        ("/set baems 3", "Did you mean 'beams'?"),
        ("/set beams many", "a whole number"),
        ("/set top 9", "needs at least as many"),
        ("/set model 135m", "Use /model NAME"),
        ("/set threads 1", "Restart with --threads"),
        ("/set logprobs 1", "Use /why"),
        ("/retry", "no answer yet"),
        ("/beams far", "/beams close"),
        ("/pick", "/pick N"),
        ("/pick ²", "number of an answer"),
        ("/clear the table", "takes nothing"),
        ("/load nothing", "no conversation 'nothing'"),
        ("/save ../up", "can't name"),
        ("/watch", "needs a terminal"),
        ("/stats maybe", "on or off"),
    ],
)
def test_a_mistake_is_explained_and_the_chat_goes_on(chat, line, complaint):
    out, err = chat(line, "hello", "/bye", "never read", code=1)
    assert complaint in err and err.count("\n") == 1
    assert re.fullmatch(r"[a-z]{3}\n", out)


VALUES = st.sampled_from(
    ["on", "off", "0", "-1", "1e999", '"', '""""""', "[1]", "[]", '"\\ud800"', "~x"]
)
ARGUMENTS = st.lists(
    st.sampled_from([*SEARCH_OPTIONS, "system"])
    | VALUES
    | st.text(st.characters(codec="utf-8", exclude_characters="\0\n/"), max_size=5),
    max_size=2,
)
WITHOUT_THE_MODEL = st.sampled_from([*sorted(COMMANDS.keys() - {"show", "model"}), *["set"] * 10])
LINES = st.builds(lambda name, words: " ".join([f"/{name}", *words]), WITHOUT_THE_MODEL, ARGUMENTS)
SETS = st.builds("/set {} {}".format, st.sampled_from(list(SEARCH_OPTIONS)), VALUES)


@settings(max_examples=150)
@given(lines=st.lists(LINES | SETS, max_size=5))
def test_no_command_crashes_or_prints_a_control_character(chat, lines):
    out, err = chat(*lines, code=None, no_save=True)
    assert not out and not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", err)


def test_a_failed_save_is_reported_and_the_chat_goes_on(chat, home):
    store.folder().write_text("in the way")
    out, err = chat("one", "two", code=1)
    assert (out.count("\n"), err.count("Can't save the conversation")) == (2, 2)


def test_what_cannot_be_honoured_is_refused_at_the_start(chat):
    store.folder().mkdir()
    store.path_of("hurt").write_text("{")
    with pytest.raises(InputError, match="left as it is"):
        chat("one", session="hurt")
    with pytest.raises(ModelError, match="no model 'nothing'"):
        chat(model="nothing")
    with pytest.raises(UsageError, match="needs a terminal"):
        chat(watch=True)
    with pytest.raises(UsageError, match="can't be combined"):
        chat(session="a", continue_=True)


def test_closed_stdin_is_refused(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(UsageError, match="closed"):
        run_chat(ModelOptions(), {}, ChatSettings())


def test_missing_weights_are_dealt_with_before_the_first_line(chat, tiny_model, tmp_path):
    bare = shutil.copytree(tiny_model, tmp_path / "bare", ignore=lambda *_: ["model.safetensors"])
    with pytest.raises(ModelError, match="no weights"):
        chat("/exit", model=bare)


def test_completions():
    SavedFile("work").save(SavedFile("work").load(missing_ok=True))
    offered = {
        line: list(completions(None, line)[1])
        for line in ("/re", "/set max_n", "/set preset d", "/load ", "hi /re")
    }
    assert list(offered.values()) == [["/retry"], ["max_new_tokens"], ["diverse"], ["work"], []]


def test_help_and_the_manual_list_every_command(chat):
    listed = chat("/help").err
    manual = (Path(__file__).parents[3] / "docs" / "chat.md").read_text()
    assert all(f"/{name} " in listed and f"`/{name}" in manual for name in COMMANDS)


def test_a_choice_is_added_to_those_from_a_file(chat):
    _, err = chat("/set choice Maybe", search={"choices_file": ("Yes", "No")})
    assert 'choice = ["Yes", "No", "Maybe"]' in err


@pytest.mark.parametrize(
    ("sent", "encoding"),
    [("utf-16", None), ("utf-16-be", None), ("utf-8-sig", None), ("cp1251", "cp1251")],
)
def test_piped_lines_in_any_encoding(chat, sent, encoding):
    _, err = chat("Say hello\r", "Привет, мир", "three", sent=sent, encoding=encoding)
    assert (said(), err) == (["Say hello", "Привет, мир", "three"], "")


def test_a_guessed_encoding_gets_one_notice(chat):
    _, err = chat("Привет", "мир", sent="cp1251")
    assert err.count("\n") == 1 and "Windows-1252" in err and "--encoding" in err


def test_think_is_on_off_or_left_to_the_model(chat):
    err = chat("/set think off", "/set think", "/unset think").err
    assert err.splitlines() == ["think = off", "think = on", "think = auto"]


def test_a_backslash_in_a_stop_text_gets_the_spelling_that_works(chat):
    err = chat(r"/set stop \n", search={}).err
    [advice] = re.findall(r"use (/set .*)\.$", err)
    assert chat(r"/set stop \n", advice, search={}).err == err + 'stop = ["\\n"]\n'


@pytest.fixture
def full_disk(monkeypatch):
    """Call it with the number of saves that are to fail."""
    failures, replacing = [], store.replacing

    def failing(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return replacing(*arguments, **keywords)

    monkeypatch.setattr(store, "replacing", failing)
    return lambda times: failures.extend([OSError(28, "No space left on device")] * times)


@pytest.mark.parametrize("dropping", ["/clear", "/load other"])
def test_unsaved_turns_are_dropped_only_when_asked_twice(chat, full_disk, dropping):
    chat("other", session="other")
    full_disk(3)  # after the turn, before the command and after it
    assert "not saved" in chat("one", dropping, "two", session="kept", code=1).err
    assert said("kept") == ["one", "two"]
    full_disk(4)
    chat("one", dropping, dropping, "two", session="dropped", code=1)
    assert "dropped" not in session_names()


@pytest.mark.parametrize("dropping", ["/clear", "/exit"])
def test_a_failed_save_is_tried_again_before_anything_is_dropped(chat, full_disk, dropping):
    full_disk(1)
    assert "not saved" not in chat("one", dropping, session="work", code=1).err
    assert said("work") == ["one"]


def test_the_end_of_piped_input_says_what_is_not_saved(chat, full_disk):
    full_disk(2)
    assert chat("one", code=1).err.endswith("are not saved.\n")


def test_why_leads_with_the_vote_and_retry_gives_another_conclusion(chat):
    lines = ["/set vote", "/set tries 9", "/set temperature 3", "hello", "/why", "/retry"]
    out, err = chat(*lines, "/unset vote", "/set tries", search={"regex": "[ab]"})
    first, *_, retried = out.splitlines()
    assert re.search(rf"\d of \d candidates agree on {first}; \d says? {retried}\.", err)
    assert "tries = off" in err


def test_a_check_is_set_in_the_chat_and_is_not_saved_with_it(chat):
    search = {"regex": "[abc]", "temperature": 5}
    out, _ = chat("/set check read x; [ $x = c ]", "/set tries 30", "hello", search=search)
    assert out == "c\n"
    assert b"read x" not in saved().to_json()
    _, err = chat("/set check false", "hello", search=search, code=1)
    assert "No candidate passed" in err
