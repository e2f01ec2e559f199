import csv
import os
import sys
import tracemalloc
from pathlib import Path

import pytest

from beamchat.chat.errors import InputError, UsageError
from support.batches import jsonl, parse_jsonl, run

DATA = Path(__file__).parents[3] / "data"


def read_csv(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of this process's stdin."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w", buffering=1) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield pipe


def test_bad_rows_get_error_rows_and_the_rest_go_on(batch, capsys):
    Path("in.jsonl").write_text('{"prompt": "a", "n": 1.10}\n\n{oops\n"too long"\n"b"\n')
    assert batch("in.jsonl") == 1
    out, err = capsys.readouterr()
    rows = parse_jsonl(out)
    assert [list(row) for row in rows] == [
        ["id", "input", "answer", "answers", "usage", "error"]
    ] * 4
    assert [(row["id"], row["answer"]) for row in rows] == [
        ("1", "A"),
        ("2", None),
        ("3", None),
        ("4", "B"),
    ]
    assert rows[1]["input"] == "{oops"
    assert rows[1]["error"].startswith("line 3: Not valid JSON")
    assert rows[2]["error"] == "line 4: The prompt is too long."
    assert '"n": 1.10' in out
    assert "4 rows, 2 failed" in err


def test_csv_keeps_fields_and_runs_no_formula(batch):
    Path("in.csv").write_text(
        'id;prompt;answer\n007;=1+1;-5\n@x;"é\n""b""";+cmd\n3;x;y;z\n', "utf-8"
    )
    assert batch("in.csv", output="out.csv") == 1
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    *good, bad = read_csv("out.csv")
    assert good == [
        ["id", "prompt", "input_answer", "answer", "score", "finish_reason", "error"],
        ["007", "'=1+1", "-5", "'=1+1", "-0.5000", "stop", ""],
        ["'@x", 'é\n"b"', "'+cmd", 'É\n"B"', "-0.5000", "stop", ""],
    ]
    assert len(bad) == 7
    assert bad[-1].startswith("line 5: ")
    assert bad[-1].endswith("3;x;y;z")


def test_csv_has_every_field_of_piped_json(batch, pipe):
    pipe.write(jsonl({"prompt": "a"}, {"prompt": "b", "tags": ["x"]}))
    pipe.close()
    assert batch("-", output="out.csv") == 0
    assert [row[:3] for row in read_csv("out.csv")] == [
        ["prompt", "tags", "answer"],
        ["a", "", "A"],
        ["b", '["x"]', "B"],
    ]


def test_a_pipe_is_answered_before_it_ends(batch, engine, pipe, capsys):
    def write_more(request):
        if not pipe.closed:
            pipe.write("second\n")
            pipe.close()

    pipe.write("first\n")
    if os.name == "posix":  # reading too far fails the test, not hangs it
        os.set_blocking(sys.stdin.fileno(), False)
    engine.before_answer = write_more
    assert batch("-", batch_size=1) == 0
    assert [row["answer"] for row in parse_jsonl(capsys.readouterr().out)] == ["FIRST", "SECOND"]


def test_terminal_escapes_in_rows_stay_escaped(batch, capsys):
    Path("in.txt").write_text("a\x1b[2J\x9b2J\u2028b\n", "utf-8")
    batch("in.txt")
    out = capsys.readouterr().out
    assert out.removesuffix("\n").isprintable()
    assert parse_jsonl(out)[0]["input"] == {"prompt": "a\x1b[2J\x9b2J\u2028b"}


def test_a_dry_run_needs_no_model_and_writes_no_file(batch, capsys):
    Path("in.csv").write_text("id,text\n007,a\n8,\n")
    options = {"template": "Say {text}", "system": "S", "model": "absent", "output": "out.csv"}
    assert batch("in.csv", dry_run=True, **options) == 1
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": "Say a"}]
    assert parse_jsonl(capsys.readouterr().out) == [
        {"id": "007", "messages": messages},
        {"id": "8", "messages": None, "error": "line 3: The row's 'text' is empty."},
    ]
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("name", "options", "rows"),
    [
        ("messages.csv", {"prompt_column": "text"}, 12),
        ("prompts.txt", {}, 4),
        ("prompts.jsonl", {}, 4),
        ("openai_batch.jsonl", {}, 3),
    ],
)
def test_the_samples_run(batch, capsys, name, options, rows):
    assert batch(DATA / name, **options) == 0
    assert len(parse_jsonl(capsys.readouterr().out)) == rows


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to, None])
def test_the_input_is_never_the_output(batch, link):
    Path("in.csv").write_text("prompt\na\n")
    if link:
        link(Path("out.csv"), "in.csv")
    with pytest.raises(UsageError, match="input file itself"):
        batch("in.csv", output="out.csv" if link else "in.csv", overwrite=True)
    assert Path("in.csv").read_text() == "prompt\na\n"


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("absent.txt", "out.csv", "No such file"),
        ("echo", "out.csv", "directory" if os.name == "posix" else "denied"),
        ("in.txt", "out.xls", "should end in"),
        ("in.txt", "absent/out.csv", "no folder"),
        ("cut.json", "out.csv", "cut off"),
    ],
)
def test_mistakes_are_refused_before_the_model_loads(batch, engine, source, output, cause):
    Path("in.txt").write_text("a\n")
    Path("cut.json").write_text('["a", "b"')
    with pytest.raises((InputError, UsageError), match=cause):
        batch(source, output=output)
    assert not engine.loaded
    assert not Path(output).exists()


@pytest.mark.parametrize("filler", ['{"prompt": "%s"}\n', '{"prompt": "", "x": "%s"}\n'])
def test_memory_is_flat_in_good_and_bad_rows_and_on_resuming(batch, engine, filler):
    def peak(rows):
        Path("in.jsonl").write_text('"a"\n' + (filler % ("x" * 4000)) * rows + '"b"\n')
        tracemalloc.start()
        batch("in.jsonl", output="out.jsonl", overwrite=True)
        batch("in.jsonl", output="out.jsonl")
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        written = parse_jsonl(Path("out.jsonl").read_text())
        assert [row["id"] for row in written] == [str(n + 1) for n in range(rows + 2)]
        assert written[-1]["answer"] == "B"
        return size

    engine.before_answer = lambda request: engine.requests.clear()
    few = peak(300)
    assert peak(800) - few < 400_000  # the extra rows hold 2 MB


def test_a_bad_regex_is_wrong_usage_as_a_flag_and_an_error_row_in_a_row(tiny_model, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text(jsonl("a", "b"))
    with pytest.raises(UsageError, match="regex"):
        run(source, model=tiny_model, output=output, regex="(")
    assert not output.exists()
    source.write_text(jsonl("", "b"))  # a bad first row does not hide it
    with pytest.raises(UsageError, match="regex"):
        run(source, model=tiny_model, regex="(")
    source.write_text(jsonl({"prompt": "a", "regex": "("}, {"prompt": "b", "regex": "yes"}))
    assert run(source, model=tiny_model, output=output) == 1
    assert [row["answer"] for row in parse_jsonl(output.read_text())] == [None, "yes"]


@pytest.mark.parametrize("place", [0, 1])
def test_a_row_that_outgrows_the_kv_budget_fails_alone(tiny_model, tmp_path, place):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    options = {"kv_budget": 120, "beams": 1, "max_new_tokens": 2}
    rows = ["a", "b"]
    rows.insert(place, {"prompt": "a", "system": "fox " * 200})
    source.write_text(jsonl(*rows))
    assert run(source, model=tiny_model, output=output, **options) == 1
    errors = [row["error"] for row in parse_jsonl(output.read_text())]
    assert "--kv-budget of at least" in errors.pop(place)
    assert errors == [None, None]
