"""A small file can't take the machine."""

import gzip
from pathlib import Path

import pyarrow as pa
import pytest

from beamchat.chat.batch.records import MAX_ROW_CHARS
from beamchat.chat.errors import InputError
from support.batches import parquet, read_rows, rewritten, sheet_of

TEXT = "x" * 100_000
SHARED = '<c t="s"><v>0</v></c>'
REPEATED = pa.DictionaryArray.from_arrays([0] * 100, [TEXT])
PLAIN = {"compression": "zstd", "store_schema": False, "write_statistics": False}
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
LISTED = {"prompt": ["a"], "texts": pa.ListArray.from_arrays([0, 100], REPEATED)}
PACKED = {
    "gzip": lambda: gzip.compress(b"a\n" * 10**6),
    "sheet": lambda: sheet_of(" " * 3 * 10**6),
    "stored texts": lambda: sheet_of("", [f"<t>{TEXT}</t>"] * 30),
    "a text that cells share": lambda: sheet_of(f"<row>{SHARED}</row>" * 30, [f"<t>{TEXT}</t>"]),
    "one page": lambda: parquet({"prompt": [TEXT * 20]}, **PLAIN),
    "a dictionary": lambda: parquet({"prompt": REPEATED}, **PLAIN),
    "a typed dictionary": lambda: parquet({"prompt": REPEATED}, compression="zstd"),
    "shared beginnings": lambda: parquet({"prompt": [TEXT] * 100}, **PLAIN, **DELTA),
    "a list": lambda: parquet(LISTED, **PLAIN),
    "nulls": lambda: parquet({"prompt": ["a"], "n": [[None] * 10**6]}, **PLAIN),
    "Parquet in gzip": lambda: gzip.compress(parquet({"prompt": REPEATED}, compression="none")),
}


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr("beamchat.chat.batch.read.packed.ANY_FILE_BYTES", 10**6)


@pytest.mark.parametrize("kind", PACKED)
def test_what_unpacks_too_far_is_refused_by_its_size(batch, engine, small_limit, kind):
    Path("in").write_bytes(PACKED[kind]())
    with pytest.raises(InputError, match=r"unpacks to \d+ MB or more. Its limit is \d MB"):
        batch("in")
    assert not engine.loaded


def test_a_large_gzip_file_is_measured_as_it_is_read(batch, monkeypatch):
    monkeypatch.setattr("beamchat.chat.batch.read.packed.ANY_FILE_BYTES", 1000)
    Path("in").write_bytes(gzip.compress(f"{TEXT}\n".encode() * 100))
    assert batch("in", limit=1) == 0
    with pytest.raises(InputError, match="Unpack it first"):
        batch("in")


def test_the_first_rows_of_parquet_need_none_of_the_rest(batch, small_limit):
    Path("in").write_bytes(PACKED["a dictionary"]())
    assert batch("in", limit=1) == 0


@pytest.mark.parametrize(
    ("rows", "size", "cause"),
    [
        ('<row r="2000000000"><c><v>1</v></c></row>', 0, "row 2,000,000,000 lies outside"),
        ('<row><c r="A1048577"><v>1</v></c></row>', 0, "A1048577 lies outside"),
        ('<row><c r="XFE2"><v>1</v></c></row>', 0, "XFE2 lies outside"),
        (f"<row>{SHARED}</row>", MAX_ROW_CHARS + 1, "a cell is longer than 4,000,000"),
        (f"<row>{SHARED * 2}</row>", MAX_ROW_CHARS // 2 + 1, "row 2 is longer than 4,000,000"),
        ("<a>" * 30_000, 0, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_no_sheet_can_hold_is_refused(rows, size, cause):
    with pytest.raises(InputError, match=cause):
        read_rows("a.xlsx", sheet_of(rows, [f"<t>{'x' * size}</t>"]))


def test_xml_may_not_define_entities():
    doctype = '<!DOCTYPE sst [<!ENTITY a "aaaa">]><sst>'
    content = rewritten(sheet_of(""), lambda name, xml: xml.replace("<sst>", doctype))
    with pytest.raises(InputError, match="DOCTYPE"):
        read_rows("a.xlsx", content)
