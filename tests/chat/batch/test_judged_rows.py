"""Votes and checks in a batch: their columns, what a row may set, and begun outputs."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from beamchat import InputError
from support import batches
from support.batches import jsonl, parse_jsonl, read_rows

FIXTURES = Path(__file__).parents[2] / "fixtures/batch"
LETTER = {"regex": "[a-c]", "beams": 4}


@pytest.fixture
def real(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(rows, output, **options):
        Path("in.jsonl").write_text(jsonl(*rows))
        return batches.run("in.jsonl", model=str(tiny_model), output=output, **LETTER | options)

    return run


def table(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_tables_have_the_columns_only_under_a_vote(real):
    import pyarrow.parquet

    rows = [{"prompt": "one"}, {"prompt": "two"}]
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        real(rows, name, vote=True)
    real(rows, "plain.csv")
    real([rows[0] | {"vote": True}], "own.csv")
    best = [line["answers"][0] for line in parse_jsonl(Path("out.jsonl").read_text())]
    for written in (table("out.csv"), pyarrow.parquet.read_table("out.parquet").to_pylist()):
        found = [(float(row["agreement"]), row["conclusion"]) for row in written]
        assert found == [(answer["agreement"], answer["text"]) for answer in best]
    assert "agreement" not in table("plain.csv")[0]
    assert table("own.csv")[0]["agreement"] == table("out.csv")[0]["agreement"]


def test_a_voted_table_resumes_from_any_byte(real):
    rows, options = [{"prompt": "one"}, {"prompt": "two"}], {"vote": True, "top": 2}
    real(rows, "out.csv", **options)
    whole = Path("out.csv").read_bytes()
    for end in range(whole.rindex(b"two"), len(whole)):
        Path("out.csv").write_bytes(whole[:end])
        real(rows, "out.csv", **options)
        assert Path("out.csv").read_bytes() == whole


def test_a_check_reads_its_row_and_a_row_with_no_pass_is_an_error(real):
    rows = [{"prompt": "one", "want": want} for want in "bcz"]
    check = 'grep -qF "\\"want\\": \\"$(cat)\\"" "$BEAMCHAT_ROW"'
    assert real(rows, "out.jsonl", check=check, temperature=5, tries=30) == 1
    lines = parse_jsonl(Path("out.jsonl").read_text())
    assert [line["answer"] for line in lines] == ["b", "c", None]
    assert "No candidate passed" in lines[2]["error"]


@pytest.mark.parametrize(
    "fields",
    [
        {"check": "touch x"},
        {"check_timeout": 1},
        {"code": "x = 1"},
        {"code": 1},
        {"vote": "yes"},
        {"tries": 3},
    ],
    ids=str,
)
def test_fields_that_only_share_a_name_with_an_option_stay_data(fields):
    plain, row = read_rows("in.jsonl", jsonl({"prompt": "a"}, {"prompt": "a", **fields}))
    assert row.request.options == plain.request.options


def test_a_stored_request_cannot_name_a_check():
    body, notices = {"messages": [{"role": "user", "content": "a"}], "check": "touch x"}, []
    [row] = read_rows("in.jsonl", jsonl({"custom_id": "1", "body": body}), notices=notices)
    assert row.request.options.check is None
    assert "only --check" in notices[0]


def test_a_check_never_comes_from_the_resume_file(real):
    rows = [{"prompt": "one"}, {"prompt": "two"}]
    real(rows, "out.jsonl", limit=1)
    manifest = json.loads(Path("out.jsonl.resume").read_text())
    manifest["options"]["check"] = "touch ran"
    Path("out.jsonl.resume").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="was made with --check"):
        real(rows, "out.jsonl")
    assert not Path("ran").exists()


def test_a_batch_begun_before_them_keeps_its_search_its_prompt_and_its_fields(batch, engine):
    shutil.copytree(FIXTURES / "v1", ".", dirs_exist_ok=True)
    batch("in.jsonl", output="out.jsonl", beams=2)
    assert {(r.options.guard, r.options.show_schema) for r in engine.requests} == {(False, False)}
    first, *_, last = (x for x in parse_jsonl(Path("out.jsonl").read_text()) if x.get("answers"))
    assert last["answers"][0].keys() == first["answers"][0].keys()
