"""Excel, Parquet and gzip, as their own libraries write and read them."""

import csv
import datetime
import gzip
import os
import sys
import threading
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from beamchat.chat.errors import BeamchatError, InputError, UsageError
from support.batches import (
    jsonl,
    parquet,
    parse_jsonl,
    prompts,
    read_rows,
    rewritten,
    saved,
    workbook,
)

DAY, MOMENT = datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1, 9, 30)
TABLE = [["id", "day", "at", "price", "prompt"], ["007", DAY, MOMENT, 1, "a"]]
TABLE += [["010", DAY, MOMENT, 2.5, "é"]]


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def content_of(name):
    if name.endswith(".xlsx"):
        return saved(workbook(Data=TABLE))
    if name.endswith(".parquet"):
        return parquet({name: values for name, *values in zip(*TABLE, strict=True)})
    return gzip.compress("id,prompt\n007,a\n010,é\n".encode(), mtime=0)


def rows_of(name):
    if name.endswith(".xlsx"):
        header, *rows = openpyxl.load_workbook(name).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    if name.endswith(".parquet"):
        return pyarrow.parquet.read_table(name).to_pylist()
    if name.endswith(".jsonl"):
        return [row["input"] | row for row in parse_jsonl(Path(name).read_text("utf-8"))]
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(name, key="answer"):
    return [row[key] for row in rows_of(name)]


@pytest.fixture(params=["out.xlsx", "out.parquet"])
def export(request, batch):
    Path("in.txt").write_text("a\nb\nc\n")
    return request.param


@pytest.mark.parametrize("source", ["in.xlsx", "in.parquet"])
@pytest.mark.parametrize(
    ("output", "day", "at", "price"),
    [
        ("out.xlsx", datetime.datetime(2024, 2, 1), MOMENT, 2.5),  # as openpyxl gives any date
        ("out.parquet", DAY, MOMENT, 2.5),
        ("out.csv", "2024-02-01", "2024-02-01T09:30:00", "2.5"),
        ("out.jsonl", "2024-02-01", "2024-02-01T09:30:00", 2.5),
    ],
)
def test_ids_dates_and_numbers_survive(batch, source, output, day, at, price):
    Path(source).write_bytes(content_of(source))
    assert batch(source, output=output, limit=1) == batch(source, output=output) == 0
    assert column(output, "id") == ["007", "010"]
    last = rows_of(output)[-1]
    assert (last["day"], last["at"], last["price"], last["answer"]) == (day, at, price, "É")


def test_text_stays_text(batch, export):
    Path("in.csv").write_text("id,day,prompt\n007,01/02/2024,a\n")
    batch("in.csv", output=export)
    assert (column(export, "id"), column(export, "day")) == (["007"], ["01/02/2024"])


def test_no_cell_becomes_a_formula_and_any_text_reads_back(batch):
    texts = ["=1+1", "#N/A", "@SUM(A1)", "-2+3", "a\x1b\r\nb", "_x0041_", "_x000D_"]
    Path("in.jsonl").write_text(jsonl(*({"prompt": t, "=n": 10**17 + 1} for t in texts)))
    batch("in.jsonl", output="out.xlsx", top=2)
    cells = [cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert column("out.xlsx", "answer_2")[0] == "=1+1!"
    assert column("out.xlsx", "=n")[0] == "100000000000000001"
    assert prompts("out.xlsx", Path("out.xlsx").read_bytes()) == texts


def test_what_parquet_has_no_type_for_is_written_as_text(batch):
    first = {"prompt": "a", "mixed": 1, "nested": [{}], "tags": ["x"]}
    Path("in.jsonl").write_text(jsonl(first, {"prompt": "b", "mixed": "x"}) + "{broken\n")
    assert batch("in.jsonl", output="out.parquet") == 1
    rows = rows_of("out.parquet")
    assert (rows[0]["mixed"], rows[0]["nested"], rows[0]["tags"]) == ("1", "[{}]", ["x"])
    assert "It reads: {broken" in rows[2]["error"]


def test_a_number_is_read_as_excel_shows_it():
    book = workbook(Data=[["id", "n", "prompt"], [7, 12345, "a"]])
    book.active["A2"].number_format = "000"
    content = rewritten(saved(book), lambda name, xml: xml.replace(">12345<", ">12345.0<"))
    [row] = read_rows("a.xlsx", content)
    assert (row.id, repr(row.record.fields["n"])) == ("007", "12345")


def test_parquet_may_hold_text_as_bytes_and_times_in_nanoseconds():
    times = pyarrow.array([1], pyarrow.timestamp("ns"))
    [row] = read_rows("a.parquet", parquet({"prompt": ["é".encode()], "at": times}))
    assert row.request.prompt[0]["content"] == "é"
    assert str(row.record.fields["at"]) == "1970-01-01 00:00:00.000000001"


def test_titles_empty_rows_and_other_sheets():
    first = [["Tickets of May"], [], [None, "id", "Prompt"], [None, 1, "a"], [], [None, 2, "b"]]
    content = saved(workbook(May=first, June=[["prompt"], ["c"]]))
    assert prompts("a.xlsx", content, notices=(notices := [])) == ["a", "b"]
    assert "For 'June', give --sheet" in notices[0]
    assert prompts("a.xlsx", content, sheet="june") == ["c"]
    assert prompts("a.xlsx", content, sheet="June", header_line=0) == ["prompt", "c"]
    with pytest.raises(UsageError, match="no sheet 'July', but 'May', 'June'"):
        prompts("a.xlsx", content, sheet="July")
    with pytest.raises(UsageError, match="--sheet does not apply"):
        prompts("a.csv", "prompt\na\n", sheet="May")
    with pytest.raises(UsageError, match="--delimiter does not apply"):
        prompts("a.xlsx", content, delimiter=";")


@pytest.mark.parametrize(
    ("name", "kind"), [("in.xlsx", "Excel"), ("in.parquet", "Parquet"), ("in.csv.gz", "gzip")]
)
def test_a_damaged_file_is_refused_before_the_model_loads(batch, engine, name, kind):
    whole = content_of(name)
    for content in (
        whole[:12],
        whole[: len(whole) // 2],
        whole[:-3],
        whole[:12].ljust(len(whole), b"\0"),
    ):
        Path(name).write_bytes(content)
        with pytest.raises(InputError, match=kind):
            batch(name, output="out.jsonl")
    assert not engine.loaded


@pytest.mark.parametrize("name", ["in.xlsx", "in.parquet", "in.csv.gz"])
def test_any_format_may_be_piped_in(batch, monkeypatch, capsys, name):
    reading, writing = os.pipe()
    content = content_of(name)  # more than a pipe holds on Windows
    threading.Thread(target=lambda: (os.write(writing, content), os.close(writing))).start()
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert batch("-") == 0
    rows = parse_jsonl(capsys.readouterr().out)
    assert [(row["id"], row["answer"]) for row in rows] == [("007", "A"), ("010", "É")]


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_a_stopped_run_resumes(batch, engine, export, stop):
    def interrupt(request):
        if len(engine.requests) == 2 and len(engine.loaded) == 1:
            raise stop

    engine.before_answer = interrupt
    with pytest.raises(stop):
        batch("in.txt", output=export)
    if stop is KeyboardInterrupt:
        assert column(export) == ["A", "B"]
    else:  # as after a kill: no output yet, and a torn row in the journal
        assert not Path(export).exists()
        with Path(f"{export}.rows").open("a") as journal:
            journal.write('{"id": "3", "inp')
    assert batch("in.txt", output=export) == 0
    assert column(export) == ["A", "B", "C"]
    assert len(engine.requests) == 3


def test_errors_are_retried(batch, export):
    Path("in.txt").write_text("a\ntoo long\nc\n")
    assert batch("in.txt", output=export) == 1
    assert column(export, "error") == [None, "line 2: The prompt is too long.", None]
    Path("in.txt").write_text("a\nb\nc\n")
    assert batch("in.txt", output=export, retry_errors=True) == 0
    assert column(export, "prompt") + column(export) == list("abcABC")


@pytest.mark.parametrize("during_the_run", [False, True])
def test_an_edited_workbook_is_never_overwritten(batch, engine, during_the_run):
    def edit(request=None):
        book = openpyxl.load_workbook("out.xlsx")
        book.active["B2"] = "mine"
        book.save("out.xlsx")

    Path("in.txt").write_text("a\nb\n")
    batch("in.txt", output="out.xlsx", limit=1)
    if during_the_run:
        engine.before_answer = edit
    else:
        edit()
    for _ in range(2):
        with pytest.raises(BeamchatError, match=r"[Mm]ove it away"):
            batch("in.txt", output="out.xlsx")
    assert column("out.xlsx") == ["mine"]
    Path("out.xlsx").rename("mine.xlsx")
    engine.before_answer = lambda request: None
    assert batch("in.txt", output="out.xlsx") == 0
    assert (column("out.xlsx"), len(engine.requests)) == (["A", "B"], 2)


def test_an_output_whose_journal_is_gone_is_kept(batch, export):
    batch("in.txt", output=export)
    Path(f"{export}.rows").unlink()
    Path("in.txt").write_text("z\n")
    with pytest.raises(InputError, match="--overwrite"):
        batch("in.txt", output=export)
    assert column(export) == ["A", "B", "C"]
    batch("in.txt", output=export, overwrite=True)
    assert column(export) == ["Z"]


def test_answers_are_not_put_beside_rows_that_changed_during_the_run(batch, engine, export):
    engine.before_answer = lambda request: Path("in.txt").write_text("c\nb\na\n")
    with pytest.raises(InputError, match="changed during the run"):
        batch("in.txt", output=export)
    assert not Path(export).exists()


def test_a_value_too_long_for_a_cell_is_refused_before_the_model_loads(batch, engine):
    Path("in.jsonl").write_text(jsonl({"prompt": "a", "page": "x" * 40_000}))
    with pytest.raises(InputError, match="32,767"):
        batch("in.jsonl", output="out.xlsx")
    assert not engine.loaded
