"""An output that a release began resumes, though a cell is now read otherwise."""

import csv
import datetime
import json
from pathlib import Path

import pyarrow as pa
import pytest

from beamchat.chat.errors import InputError
from support.batches import parquet, rewritten, saved, sheet_of, workbook


def with_merge(rows, cells):
    book = workbook(Data=rows)
    book.active.merge_cells(cells)
    return saved(book)


def with_number(stored):
    content = saved(workbook(Data=[["id", "prompt"], [987, "a"], [1, "b"]]))
    return rewritten(content, lambda name, xml: xml.replace(">987<", f">{stored}<"))


def with_column(values, **options):
    return parquet({"n": values, "prompt": ["a", "b"]}, store_schema=False, **options)


# Each input, and all but the last of its rows as the releases read them.
CASES = {
    "merged cell": (
        with_merge([["who", "prompt"], ["Jo", "a"], [None, "b"], [None, "c"]], "A2:A4"),
        [{"who": "Jo", "prompt": "a"}, {"who": None, "prompt": "b"}],
    ),
    "merged heading": (
        with_merge([["who"], [None, "prompt"], ["Jo", "a"], ["Al", "b"]], "A1:A2"),
        [{"column_1": "Jo", "prompt": "a"}],
    ),
    "digits": (with_number(1.1 * 3), [{"id": 3.3000000000000003, "prompt": "a"}]),
    "escape": (
        sheet_of('<row><c t="s"><v>0</v></c></row>' * 2, ["<t>a_x005F_x000D_b</t>"]),
        [{"prompt": "a\rb"}],
    ),
    "int96": (
        with_column([datetime.datetime(9999, 12, 31)] * 2, use_deprecated_int96_timestamps=True),
        [{"n": "1816-03-29 05:56:08.066277376", "prompt": "a"}],
    ),
    "beside nanoseconds": (
        with_column(pa.array([0, 1], pa.timestamp("ns"))),
        [{"n": "1970-01-01 00:00:00.000000000", "prompt": "a"}],
    ),
    "float32": (
        with_column(pa.array([0.1, 1], pa.float32())),
        [{"n": 0.10000000149011612, "prompt": "a"}],
    ),
    "quotation": (b'prompt\n"first\nsecond", Bob\nb\n', [{"prompt": '"first'}]),
}


def begin(batch, output, rows):
    """Leaves what a release would have: today's output, with these rows as its input."""
    batch("in", output=output, limit=len(rows))
    path = Path(output + ".rows" * output.endswith(".xlsx"))
    if output.endswith(".csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            written = list(csv.reader(file))
        starts = [list(rows[0]), *(list(row.values()) for row in rows)]
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            pairs = zip(starts, written, strict=True)
            csv.writer(file).writerows(start + cells[len(start) :] for start, cells in pairs)
    else:
        pairs = zip(map(json.loads, path.read_text().splitlines()), rows, strict=True)
        path.write_text("".join(json.dumps(e | {"input": row}) + "\n" for e, row in pairs))
    return path


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx"])
@pytest.mark.parametrize("case", CASES)
def test_it_carries_on(batch, engine, case, output):
    content, rows = CASES[case]
    Path("in").write_bytes(content)
    path = begin(batch, output, rows)
    begun = path.read_bytes()
    assert batch("in", output=output) == 0
    assert len(engine.requests) == len(rows) + 1
    assert path.read_bytes().startswith(begun)


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_such_a_cell_still_may_not_change(batch, output):
    content, rows = CASES["digits"]
    Path("in").write_bytes(content)
    begin(batch, output, rows)
    Path("in").write_bytes(with_number(1.1 * 6))
    with pytest.raises(InputError, match="other input"):
        batch("in", output=output)
