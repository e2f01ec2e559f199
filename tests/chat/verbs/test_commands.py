import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from beamchat.chat.errors import BeamchatError, UsageError
from beamchat.chat.verbs import embedder

LABEL = "label in.csv --label card_arrival --label Refunds"
ROWS = "text,topic\ncard arrival,Card Arrival\nrefunds,refunds\nmore refunds,card_arrival\n"
SOLVED = "text,label\nmy card,card_arrival\nmoney back,Refunds\n"


@pytest.fixture(autouse=True)
def files(word_embedder):
    Path("in.csv").write_text(ROWS)
    Path("solved.csv").write_text(SOLVED)


def table(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


def test_labels_come_back_as_they_were_spelled(run):
    run(f"{LABEL} -o out.csv")
    rows = table("out.csv")
    added = ["label", "probability", "runner_up", "runner_up_probability", "error"]
    assert list(rows[0]) == ["text", "topic", *added]
    assert [row["label"] for row in rows] == ["card_arrival", "Refunds", "Refunds"]
    for row in rows:
        total = float(row["probability"]) + float(row["runner_up_probability"])
        assert total == pytest.approx(1, abs=2e-4)


def test_doubtful_rows_are_left_to_a_person(run):
    Path("in.csv").write_text("text\nrefunds\nzebra\n")
    (sure, doubtful), said = run(f"{LABEL} --min-probability 0.9")
    assert (sure["label"], doubtful["label"]) == ("Refunds", None)
    assert "1 of 2" in said


def test_one_label_for_every_row_gets_a_warning(run):
    assert "Warning" not in run(LABEL)[1]
    Path("in.csv").write_text("text\n" + "refunds\n" * 20)
    assert "'Refunds' takes 20 of 20" in run(LABEL)[1]


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.xlsx"])
def test_the_report_covers_the_rows_of_earlier_runs(run, output):
    command = f"{LABEL} --gold topic --report report.json -o {output}"
    for limit, rows, accuracy in [(" --limit 2", 2, 1), ("", 3, 0.6667), ("", 3, 0.6667)]:
        Path("report.json").unlink(missing_ok=True)
        run(command + limit)
        report = json.loads(Path("report.json").read_text())
        assert (report["rows"], report["accuracy"]) == (rows, accuracy)
    assert report["confusions"] == [{"gold": "card_arrival", "given": "Refunds", "rows": 1}]


@pytest.mark.parametrize(
    "flags", ["", " --examples solved.csv" + "".join(f" --label other{n}" for n in range(15))]
)
def test_the_language_model_is_not_loaded_in_vain(run, engine, flags):
    rows, _ = run(LABEL + flags)
    assert [row["label"] for row in rows] == ["card_arrival", "Refunds", "Refunds"]
    assert engine.loads == 0


def test_the_report_may_go_down_a_pipe(run):
    read, write = os.pipe()
    run(f"{LABEL} --gold topic --report /dev/fd/{write}")
    os.close(write)
    with os.fdopen(read) as pipe:
        assert json.load(pipe)["rows"] == 3


@pytest.mark.parametrize(
    "command", [f"{LABEL} --gold true_a", "extract in.csv --field a --gold true_"]
)
def test_a_dry_run_loads_no_model_and_shows_no_gold(run, engine, command):
    Path("in.csv").write_text("text,true_a\nhello,SECRET\n")
    [row], _ = run(f"{command} --dry-run")
    assert "hello" in row["messages"][-1]["content"]
    assert "SECRET" not in str(row)
    assert engine.loads == 0


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("topic\nRefunds\n", "--gold topic", "--column"),
        (",topic\n0,Refunds\n", "--gold topic", "--column"),
        ('{"topic": "a"}\n{"topic": "a", "body": "b"}', "--gold topic --format jsonl", "--column"),
        ("body,topic\nhi,Refunds\n", "--gold topic", "--column"),
        (ROWS, "--gold TEXT", "shown the right answers"),
        (ROWS, "--gold topic --column text --column Topic", "shown the right answers"),
        (ROWS, "--gold topic --template {text}{topic}", "shown the right answers"),
        (ROWS, "--gold kind", "needs the column 'kind'"),
        (ROWS, "--report r.json", "needs --gold"),
        (ROWS, "--gold topic --report in.csv", "would replace"),
        (ROWS, "--gold topic -o o.xlsx --report o.xlsx.rows", "would replace"),
        (ROWS, "--gold topic -o o.parquet --report o.parquet.rows.resume", "would replace"),
        (ROWS, "--gold topic -o o.csv --report .o.csv.draft", "would replace"),
        (ROWS, "-o o.xlsx --examples o.xlsx.rows", "would replace"),
        (ROWS, "--gold topic --report .", "a file's path"),
        (ROWS, "--examples solved.csv -o solved.csv --overwrite", "would replace"),
        (ROWS, f"--labels-file {os.devnull}", "no labels"),
        (ROWS, "--label CARD_arrival", "told apart"),
        (ROWS, "--label caf\udce9", "UTF-8"),
        (ROWS, "--column text --column {b}", "a brace"),
        (ROWS, "--shots 2", "need --examples"),
    ],
)
def test_refused_before_the_model_loads(run, engine, content, flags, message):
    Path("in.csv").write_text(content)
    with pytest.raises(BeamchatError, match=message):
        run(f"{LABEL} {flags}")
    assert engine.loads == 0


BATCH, EXTRACT = "batch in.csv --prompt-column text", "extract in.csv --field a"


@pytest.mark.parametrize(
    ("first", "second", "flag"),
    [
        (LABEL, f"{LABEL} --label Other", "--label"),
        (LABEL, f"{LABEL} --min-probability 0.5", "--min-probability"),
        (LABEL, f"{LABEL} --column topic", "--column"),
        (f"{LABEL} --examples solved.csv", f"{LABEL} --examples solved.csv", "--examples"),
        (f"{BATCH} --examples solved.csv", f"{BATCH} --examples solved.csv", "--examples"),
        (f"{BATCH} --examples solved.csv", BATCH, "--examples"),
        (EXTRACT, f"{EXTRACT} --field b", "--field"),
        (BATCH, LABEL, "--label"),
        (LABEL, BATCH, "--label"),
        (LABEL, EXTRACT, "--field"),
    ],
)
def test_another_set_up_does_not_resume(run, engine, first, second, flag):
    engine.reply = lambda text: '{"a": null}'
    run(f"{first} -o out.jsonl --limit 1")
    before = Path("out.jsonl").read_bytes()
    Path("solved.csv").write_text(SOLVED.replace("money", "cash"))
    with pytest.raises(BeamchatError, match=f"was made with {flag}"):
        run(f"{second} -o out.jsonl")
    assert Path("out.jsonl").read_bytes() == before


def test_fields_become_columns_and_are_checked_as_their_type(run, engine):
    Path("in.csv").write_text("text,true_price,true_paid,true_code\n12.5,12.50,no,1.10\n")
    engine.reply = lambda text: '{"price": "12.5", "paid": false, "code": "1.1", "note": null}'
    types = {"price": "number", "paid": "boolean", "code": "string", "note": "string"}
    schema = json.dumps({"properties": {name: {"type": types[name]} for name in types}})
    run("extract in.csv -o out.csv --gold true_ --report r.json --json-schema", schema)
    assert [table("out.csv")[0][name] for name in types] == ["12.5", "false", "1.1", ""]
    assert json.loads(Path("r.json").read_text())["fields"] == {"price": 1, "paid": 1, "code": 0}


def test_a_corrected_output_serves_as_examples(run, monkeypatch):
    monkeypatch.setenv("BEAMCHAT_ANSWER_COLUMN", "meant_for_label")
    Path("done.csv").write_text("text,name,error\nI am Ann,Ann,\n")
    rows, _ = run("extract in.csv --examples done.csv --dry-run")
    assert json.loads(rows[0]["messages"][-2]["content"]) == {"name": "Ann"}


def test_examples_without_the_inputs_column_say_so(run):
    Path("solved.jsonl").write_text('{"text": "hi", "label": "Refunds"}\n')
    with pytest.raises(UsageError, match=r"solved\.jsonl: There is no column 'topic'"):
        run(f"{LABEL} --column topic --examples solved.jsonl")


def test_a_pipe_named_by_a_variable_is_read_once(run, monkeypatch):
    read, write = os.pipe()
    os.write(write, b'{"properties": {"colour": {}}}')
    os.close(write)
    monkeypatch.setenv("BEAMCHAT_JSON_SCHEMA", f"/dev/fd/{read}")
    with os.fdopen(read):
        assert "colour" in str(run("extract in.csv --dry-run")[0])


def test_a_missing_library_gets_a_one_line_fix(run, word_embedder, monkeypatch):
    monkeypatch.setattr(embedder, "load_encoder", word_embedder)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    embedder.load_encoder.cache_clear()
    with pytest.raises(UsageError, match=r'^.*pip install "beamchat\[embeddings\]"\.$'):
        run(f"{LABEL} -o out.csv")
    assert not Path("out.csv").exists()
    assert len(run(f"{BATCH} --examples solved.csv")[0]) == 3  # a small file needs no embedder


def test_a_plain_answer_imports_none_of_this(tiny_model):
    code = (
        "import sys, beamchat; beamchat.Chatbot.load(sys.argv[1]).generate('a', max_new_tokens=1);"
        "print([name for name in sys.modules if name.startswith(tuple(sys.argv[2:]))])"
    )
    unwanted = ["torch", "sentence_transformers", "beamchat.chat.verbs", "beamchat.chat.batch"]
    printed = subprocess.check_output([sys.executable, "-c", code, tiny_model, *unwanted])
    assert printed.strip() == b"[]"
