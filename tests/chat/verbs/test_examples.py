import os
from pathlib import Path

import pytest

from beamchat.chat.engine.request import Request
from beamchat.chat.errors import BeamchatError
from beamchat.chat.options.declarations import ExampleOptions, SearchOptions
from beamchat.chat.verbs.examples import Examples, answered_examples

PAIRS = [("red apple pie", "1"), ("blue sky", "2"), ("red apple", "3"), ("red car", "4")]


def pairs(examples, **options):
    solved = answered_examples(ExampleOptions.of({"examples": examples, **options}), print)
    return [(each.text, each.answer) for each in solved]


def answers_shown(text, **options):
    chosen = ExampleOptions.of({"examples": PAIRS, **options})
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    examples = Examples(answered_examples(chosen, print), chosen, print)
    shown = examples.shown(Request(asked, SearchOptions()))
    assert [shown.prompt[0], shown.prompt[-1]] == asked
    assert shown.quotable == (text,)
    return [each["content"] for each in shown.prompt if each["role"] == "assistant"]


def test_a_small_file_is_shown_whole_and_else_the_nearest_come_last():
    assert answers_shown("anything") == ["1", "2", "3", "4"]
    assert answers_shown("a red apple", shots=2) == ["1", "3"]
    assert answers_shown("a red apple", shots=0) == []


def test_a_row_is_never_shown_itself():
    assert answers_shown(" Red  APPLE") == ["1", "2", "4"]
    assert answers_shown(" Red  APPLE", shots=2) == ["4", "1"]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffText;Label\r\nhi;x\r\n",
        "id,text,topic\n7,hi,x\n",
        ",text,topic,\n0,hi,x,\n",
        "text,topic,error\nhi,x,\n",
        "question,answer\nhi,x\n,\nunsolved,\n",
    ],
)
def test_files_as_people_save_them(content):
    Path("solved.csv").write_text(content)
    assert pairs("solved.csv") == [("hi", "x")]


def test_a_pipes_path():
    read, write = os.pipe()
    os.write(write, b"text,label\nhi,x\n")
    os.close(write)
    with os.fdopen(read):
        assert pairs(f"/dev/fd/{read}") == [("hi", "x")]


def test_rows_from_python():
    assert pairs(zip("ab", [0, 1], strict=True)) == [("a", "0"), ("b", "1")]
    assert pairs([{"prompt": "a", "reply": "b"}]) == [("a", "b")]
    assert pairs([("a", {"n": 1})]) == [("a", '{"n": 1}')]


def test_a_stray_surrogate_from_python_is_replaced():
    assert pairs([("a\udce9", "b\udce9")]) == [("a\ufffd", "b\ufffd")]


def test_a_row_in_another_encoding_is_not_offered_the_inputs_flag():
    Path("solved.csv").write_bytes("text,label\nПривет,x\n".encode("cp1251"))
    with pytest.raises(BeamchatError, match=r"line 2: .* Save the file as UTF-8"):
        pairs("solved.csv")


def test_a_files_notices_come_once_and_offer_none_of_the_inputs_flags(capsys):
    Path("solved.csv").write_bytes(b"Solved\n\ntext,label\ncaf\xe9,x\n")
    assert pairs("solved.csv") == [("café", "x")]
    assert capsys.readouterr().out.splitlines() == [
        "Reading solved.csv as Windows-1252. If it isn't, save it as UTF-8.",
        "solved.csv: The columns are named on line 3; the lines above it are skipped.",
    ]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ("gone.csv", "Can't read gone.csv"),
        ("-", "Give --examples a file"),
        ([], "There are none"),
        (["a"], "Each is a dict"),
        ([{"text": "a", 1: "b"}], "Each is a dict"),
        ([("a", "b"), {"text": ["c"], "label": "d"}], "line 2: The row's 'text' should be text"),
        ([("a", "")], "No row of examples has an answer"),
        ([{"text": "a", "b": 1, "c": 2}], "--answer-column"),
    ],
)
def test_bad_examples_are_refused(examples, message):
    with pytest.raises(BeamchatError, match=message):
        pairs(examples)
