from functools import partial
from xml.etree import ElementTree

from benchmarks.contestants import CONTESTANTS
from benchmarks.record import Record
from benchmarks.speed import chart, report
from benchmarks.speed.__main__ import visit
from benchmarks.speed.cells import Cell


def record_of(path, steps):
    record = Record(path)
    for who, step_ms in steps.items():
        row = {"step_ms": step_ms, "prefill_s": 1.0, "peak_mb": 1.0, "version": "1"}
        name = Cell(CONTESTANTS[who], "135m", 5, 64).name
        record.measure(name, lambda row=row: row if row["step_ms"] else {"skipped": "too slow"})
    return record


def test_a_rerun_measures_only_what_is_missing_unless_told_otherwise(tmp_path):
    path = tmp_path / "rows.json"
    Record(path).measure("good", lambda: {"value": 1})
    Record(path).measure("bad", lambda: {"failed": "no such peer"})
    assert Record(path).measure("good", lambda: {"value": 2})["value"] == 1
    assert Record(path).measure("bad", lambda: {"value": 3})["value"] == 3
    assert Record(path, again=True).measure("good", lambda: {"value": 4})["value"] == 4


def test_ratios_are_against_the_best_measured_peer_of_the_same_precision(tmp_path):
    steps = {
        "beamchat": 10.0,
        "ctranslate2-fp32": 50.0,
        "openvino-fp16": 40.0,
        "openvino-int8": 20.0,
        "transformers-fp32": None,
    }
    record = record_of(tmp_path / "rows.json", steps)
    ratios = {
        ratio.wording.split(": ")[-1]: ratio.above.value / ratio.below.value
        for ratio in report.ratios(record, "135m")
        if ratio.above and ratio.below
    }
    assert ratios == {"fastest 16- or 32-bit beam search ÷ ours": 4, "CTranslate2 fp32 ÷ ours": 5}
    assert "| 135m | transformers-fp32 | skipped |" in "\n".join(report.sections(record))


def test_bars_are_in_proportion(tmp_path):
    record = record_of(tmp_path / "rows.json", {"openvino-fp16": 40.0, "beamchat": 10.0})
    _, ours, theirs = ElementTree.fromstring(chart.draw(record)).findall("{*}rect")
    assert (ours.get("fill"), theirs.get("fill")) == (chart.OURS, chart.THEIRS)
    assert int(theirs.get("width")) == 4 * int(ours.get("width"))


def test_later_rounds_keep_each_best_time_and_are_not_run_twice(tmp_path):
    record, cell = Record(tmp_path / "rows.json"), Cell(CONTESTANTS["beamchat"], "135m", 5, 64)
    for round_, step_ms, prefill_s in [
        (1, 10.0, 3.0),
        (2, 12.0, 2.0),
        (1, 1.0, 1.0),
        (2, 1.0, 1.0),
    ]:
        visit(cell, round_, record, partial(dict, step_ms=step_ms, prefill_s=prefill_s))
    visit(cell, 3, record, partial(dict, failed="out of memory"))
    row = record.figures(cell.name)
    assert (row["step_ms"], row["prefill_s"], row["rounds"]) == (10, 2, 2)
