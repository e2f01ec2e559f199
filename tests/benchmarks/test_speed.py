import json
import sys
from argparse import Namespace
from dataclasses import replace

import pytest

from benchmarks.record import Failure, Record
from benchmarks.runners import timing
from benchmarks.speed import gpu, llama_cpp, report
from benchmarks.speed.__main__ import visit
from benchmarks.speed.cells import ANY_ISA, Cell, headline
from benchmarks.speed.contestants import Timer
from benchmarks.workspace import Workspace

OURS = Cell("avx2", "360m", "beamchat", "Q4_K_M", 64, 5)
LLAMA = replace(OURS, who="llama.cpp", beams=1)
OPENVINO = replace(OURS, isa=ANY_ISA, who="openvino", weights="int4")


def record_of(path, times):
    record = Record(path)
    for cell, ms in times.items():
        record.store(cell.name, {"ms": ms, "version": "1"} if ms else {"failed": "no such peer"})
    return record


def fail(*_):
    raise Failure("Traceback\nout of memory")


def test_a_rerun_measures_only_what_is_missing_unless_told_otherwise(tmp_path):
    path = tmp_path / "rows.json"
    Record(path).measure("good", lambda: {"value": 1})
    assert Record(path).measure("bad", fail) == {}
    assert Record(path).rows["bad"]["failed"] == "out of memory"
    assert Record(path).measure("good", lambda: {"value": 2})["value"] == 1
    assert Record(path).measure("bad", lambda: {"value": 3})["value"] == 3
    assert Record(path, again=True).measure("good", lambda: {"value": 4})["value"] == 4


def test_ratios_are_against_the_best_peer_on_the_same_file_and_instruction_set(tmp_path):
    times = {
        OURS: 10.0,
        replace(OURS, beams=16): 25.0,
        LLAMA: 12.0,
        replace(LLAMA, who="llama.cpp-flash"): 11.0,
        replace(LLAMA, weights="Q4_0"): 1.0,
        replace(LLAMA, isa="avx512"): 1.0,
        OPENVINO: 40.0,
        replace(OPENVINO, who="onnxruntime"): None,
    }
    sections = report.sections(record_of(tmp_path / "rows.json", times))
    (ratios,) = (section for section in sections if section.startswith("## Ratios"))
    assert ratios.splitlines()[:7] == [
        "## Ratios: AVX2 alone",
        "",
        "|  | Prompt tokens | 360m Q4_K_M |",
        "|---|---|---|",
        "| llama.cpp's greedy step ÷ our 5 beams | 64 | 1.10 |",
        "| fastest 4-bit beam search ÷ ours, 5 beams | 64 | 4.00\\* |",
        "| our 16 beams ÷ our 5 | 64 | 2.50 |",
    ]


def test_a_ratio_to_llama_cpp_is_the_median_of_the_turns_against_its_faster_setting():
    times = [([9, 6], 1), ([9, 20], 2), ([30, 8], 4)]
    turns = [
        {"llama.cpp": {"greedy answer": theirs}, "beamchat": {"--vote answer": ours}}
        for theirs, ours in times
    ]
    [[_, *figures]] = llama_cpp.ratio_lines("answers", turns)
    assert figures == ["8.00", "2.00", "**6.00** (2.00–10.00)"]


def test_later_rounds_keep_each_best_time_and_are_not_run_twice(tmp_path):
    record, cells = Record(tmp_path / "rows.json"), [OURS, replace(OURS, beams=None)]
    for round_, times in [(1, [10, 3]), (2, [12, 2]), (1, [1, 1]), (2, [1, 1])]:
        visit(cells, round_, record, lambda _, times=times: [{"ms": ms} for ms in times])
    visit(cells, 3, record, fail)
    rows = [record.figures(cell.name) for cell in cells]
    assert [(row["ms"], row["rounds"]) for row in rows] == [(10, 2), (2, 2)]


def test_one_process_times_all_our_cells_of_a_file(tmp_path):
    processes = []

    def time(cells):
        processes.append(cells)
        return [{"ms": 1.0}] * len(cells)

    visit(headline("avx2", "1.7b"), 1, Record(tmp_path / "rows.json"), time)
    ours = [{cell.weights for cell in cells} for cells in processes if cells[0].who == "beamchat"]
    assert ours == [{"Q4_K_M"}, {"Q4_0"}, {"F16"}]


def test_the_prefill_is_of_the_run_that_could_reuse_nothing(monkeypatch):
    class Reusing:
        version, runs = "1", iter([(8.0, 0.5), (0.1, 0.7), (0.1, 0.4), (0.1, 0.9)])

        def time(self, ids, beams, steps):
            return next(self.runs)

    monkeypatch.setattr(timing, "warmed_up", Reusing)
    cells = [(64, 1), (64, None), (64, 5)]
    assert timing.time_cells({}, cells, steps=4, repeats=2)["ms"] == [400, 8000, 700]


@pytest.mark.parametrize(("beams", "expected"), [(1, [1.5, 2]), (None, [6, 8])])
def test_llama_benchs_output_is_read_as_a_step_or_as_a_whole_prompt(tmp_path, beams, expected):
    work, cells = Workspace(tmp_path), [replace(LLAMA, weights=w, beams=beams) for w in "AB"]
    samples = [("A", [1e3]), ("A", [7e6, 6e6]), ("B", [1e3]), ("B", [8e6])]  # warm-ups come first
    tests = [{"model_filename": str(work.gguf("360m", w)), "samples_ns": ns} for w, ns in samples]
    tool = work.llama_tool("bench")
    tool.parent.mkdir(parents=True)
    tool.write_text(f"#!{sys.executable}\nprint({chr(10).join(map(json.dumps, tests))!r})")
    tool.chmod(0o755)
    (work.llama_cpp("source") / "release" / "vendor").mkdir(parents=True)
    assert [row["ms"] for row in Timer(work, threads=1, steps=4, repeats=2)(cells)] == expected


def test_on_a_gpu_contestants_take_turns_on_new_prompts_after_an_untimed_one(monkeypatch):
    turns = []

    class Counting:
        def __init__(self, library):
            self.version = library

        def time(self, ids, beams, steps):
            turns.append((self.version, tuple(ids)))
            return 1, len(turns)

    monkeypatch.setattr(gpu, "warmed_up", Counting)
    runs = gpu.time_runs({who: {"library": who} for who in "ab"}, [8], [5], steps=4, repeats=2)
    names, prompts = zip(*turns, strict=True)
    assert "".join(names) == "ababab"
    assert prompts[::2] == prompts[1::2] and len(set(prompts)) == 3
    assert [runs["ms"][who]["8 beams=5"] for who in "ab"] == [[3000, 5000], [4000, 6000]]


def test_a_gpu_ratio_is_the_median_of_the_turns_against_the_faster_peer(tmp_path):
    times = {
        "beamchat": ([1, 1, 1], [1, 2, 4]),
        "transformers": ([2, 2, 2], [50, 50, 50]),
        "transformers-static": ([3, 3, 3], [6, 20, 12]),
    }
    runs = {who: {"64 prefill": ms[0], "64 beams=5": ms[1]} for who, ms in times.items()}
    record = Record(tmp_path / "rows.json")
    record.store("360m device=cuda weights=own", {"ms": runs})
    flags = Namespace(models=["360m"], prompts=[64], beams=[5], device="cuda", random_weights=False)
    _, ratios = gpu.sections(record, flags)
    assert ratios.endswith("| 360m | 64 | 2.00 (2.00–2.00) | 6.00 (3.00–10.00) |")
