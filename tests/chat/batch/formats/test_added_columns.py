"""The columns of runners-up and of other verbs, and resuming an output that has them."""

import csv
import functools
import shutil
from pathlib import Path

import openpyxl
import pytest

from beamchat.chat.errors import InputError
from support.batches import Words, jsonl, parse_jsonl

FIXTURES = Path(__file__).parents[3] / "fixtures/batch"
LAYOUTS = {
    "runners-up": {"output": "out.csv", "top": 2},
    "verb-csv": {"output": "out.csv", "verb": Words()},
    "verb-jsonl": {"output": "out.jsonl", "verb": Words(key="fields")},
}


@pytest.fixture(params=LAYOUTS)
def layout(request, batch, monkeypatch):
    """A run on in.jsonl, and the file that it writes."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    options = LAYOUTS[request.param]
    return functools.partial(batch, "in.jsonl", **options), Path(options["output"])


def table(name="out.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_runners_up_get_columns(batch):
    Path("in.csv").write_text("prompt,answer_2\n=a,x\n")
    batch("in.csv", output="out.csv", top=3)
    header, row = table()
    assert header[:2] == ["prompt", "input_answer_2"]
    assert header[5:] == ["error", "answer_2", "score_2", "answer_3", "score_3"]
    assert row[2:] == ["'=A", "-0.5000", "stop", "", "'=A!", "-0.5000", "'=A!!", "-0.5000"]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "b", "top": 2},
        {"custom_id": "r", "body": {"messages": [{"role": "user", "content": "b"}], "n": 2}},
    ],
)
def test_a_row_may_ask_for_runners_up(batch, row):
    Path("in.jsonl").write_text(jsonl({"prompt": "a"}, row))
    batch("in.jsonl", output="out.csv")
    assert [cells[-2] for cells in table()] == ["answer_2", "", "B!"]


def test_an_output_keeps_the_columns_that_it_began_with(batch, capsys):
    rows = [{"prompt": "a", "top": 2}, {"prompt": "b", "top": 3}]
    for count in (1, 2):
        Path("in.jsonl").write_text(jsonl(*rows[:count]))
        batch("in.jsonl", output="out.csv")
    assert [cells[-2] for cells in table()] == ["answer_2", "A!", "B!"]
    assert "without a column answer_3" in capsys.readouterr().err


def test_a_cut_at_any_byte_is_mended(layout):
    run, output = layout
    Path("in.jsonl").write_text(jsonl("a", "", 'é "x", 1.5\r\nb'))
    assert run() == 1
    whole = output.read_bytes()
    for size in range(whole.index(b"\n") - 2, len(whole)):
        output.write_bytes(whole[:size])
        assert run() == 1
        assert output.read_bytes() == whole, size


def test_an_edit_is_kept_though_the_last_line_end_is_gone(layout, engine):
    run, output = layout
    Path("in.jsonl").write_text(jsonl("x", "y"))
    run(limit=1)
    output.write_bytes(output.read_bytes().replace(b"X", b"mine").rstrip())
    assert run() == 0
    assert b"mine" in output.read_bytes() and len(engine.requests) == 2


@pytest.mark.parametrize("line_end", [b"\r\n", b"\n"])
@pytest.mark.parametrize("last", ["z", "z,z"])
def test_a_stray_quote_is_not_taken_for_a_torn_row(layout, line_end, last):
    run, output = layout
    Path("in.jsonl").write_text(jsonl("w", "x", "y", last))
    run()
    spoilt = output.read_bytes().replace(b"X", b'"X', 1).replace(b"\r\n", line_end)
    output.write_bytes(spoilt)
    with pytest.raises(InputError, match="not a valid row"):
        run()
    assert output.read_bytes() == spoilt


def test_errors_are_retried_in_place(layout, engine):
    run, output = layout
    Path("in.jsonl").write_text(jsonl("a", "b c", "d"))
    run()
    whole = output.read_bytes()
    engine.fault = lambda request: request.prompt[0]["content"] == "b c" and InputError("Bad.")
    assert run(overwrite=True) == 1
    engine.fault, engine.requests = lambda request: None, []
    assert run(retry_errors=True) == 0
    assert (output.read_bytes(), len(engine.requests)) == (whole, 1)


@pytest.mark.parametrize("output", [None, "out.csv", "out.jsonl", "out.parquet"])
def test_a_verb_reviews_the_rows_of_earlier_runs_too(batch, output):
    Path("in.csv").write_text("prompt,gold\n=a b,1\ntoo long,2\nc,3\n")
    batch("in.csv", verb=Words(gold="gold"), output=output, limit=1)
    batch("in.csv", verb=(verb := Words(gold="gold")), output=output)
    assert verb.reviewed == [("1", "=A"), ("2", None), ("3", "C")]


def test_a_verbs_values_stand_beside_the_id_or_under_its_key(batch, capsys):
    Path("in.txt").write_text("a\n")
    batch("in.txt", verb=Words())
    batch("in.txt", verb=Words(key="fields"))
    row, values = {"id": "1", "input": {"prompt": "a"}, "error": None}, {"first": "A", "rest": None}
    assert parse_jsonl(capsys.readouterr().out) == [row | values, row | {"fields": values}]


def test_version_2_is_resumed_by_its_own_verb_alone(batch, engine):
    """The fixture has two rows, of which one failed, and a torn third."""
    shutil.copytree(FIXTURES / "v2", ".", dirs_exist_ok=True)
    for other in (None, Words(version=2)):
        with pytest.raises(InputError, match="made with --words 1"):
            batch("in.csv", verb=other, output="out.csv")
    assert batch("in.csv", verb=Words(), output="out.csv") == 1
    assert len(engine.requests) == 1
    assert [cells[2:4] for cells in table()[1:]] == [["CAFÉ", "NOIR"], ["", ""], ["LAST", "ROW"]]


def test_a_stored_journal_is_resumed(batch, engine):
    """It has the same rows, and beside it is the workbook that was written of the first two."""
    shutil.copytree(FIXTURES / "v2", ".", dirs_exist_ok=True)
    assert batch("in.csv", output="out.xlsx", top=2) == 1
    assert len(engine.requests) == 1
    rows = list(openpyxl.load_workbook("out.xlsx").active.values)[1:]
    assert [(row[0], row[6]) for row in rows] == [
        ("007", "CAFÉ NOIR!"),
        ("008", None),
        ("009", "LAST ROW!"),
    ]
