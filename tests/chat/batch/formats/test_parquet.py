"""Parquet's own types, from input to output."""

import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beamchat.chat.errors import InputError
from support.batches import Words, jsonl, parquet, prompts, read_rows

NEVER = datetime.datetime(9999, 12, 31)
NANOS = pa.timestamp("ns")
COLUMNS = {
    "prompt": pa.array(["a b", "c"], pa.large_string()),
    "nanos": pa.array([1000, 1], pa.timestamp("ns", "UTC")),
    "huge": pa.array([1, 2**64 - 1], pa.uint64()),
    "none": pa.array([None, None], pa.int32()),
    "price": pa.array([Decimal("1.5"), None], pa.decimal128(12, 4)),
    "small": pa.array([0.1, 2], pa.float32()),
    "kind": pa.array(["x", "y"]).dictionary_encode(),
    "times": pa.array([[1], []], pa.list_(NANOS)),
    "nested": pa.array([{"in": {"at": 1}}, None], pa.struct([("in", pa.struct([("at", NANOS)]))])),
    "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.duration("ns"))),
    "far": pa.array([2**30, 0], pa.date32()),
    "bytes": pa.array([b"\xff", b""]),
}


@pytest.mark.parametrize("verb", [None, Words()])
def test_an_output_has_the_inputs_schema_whatever_the_values(batch, verb):
    table = pa.table(COLUMNS)
    schema = table.schema.set(0, table.field(0).with_nullable(False))
    pq.write_table(table.cast(schema), "in.parquet", row_group_size=1)
    given = pq.read_table("in.parquet")
    for limit in (1, 2):
        assert batch("in.parquet", verb=verb, output="out.parquet", limit=limit) == 0
        written = pq.read_table("out.parquet")
        assert written.select(list(COLUMNS)).equals(given.slice(0, limit))
    assert written["first" if verb else "answer"][1].as_py() == "C"


def test_notes_on_the_file_are_kept_unless_they_would_hide_the_answers(batch):
    notes = {"source": "shop", "org.apache.spark.sql.parquet.row.metadata": "{}"}
    pq.write_table(pa.table({"prompt": ["a"]}, metadata=notes), "in.parquet")
    batch("in.parquet", output="out.parquet")
    assert pq.read_schema("out.parquet").metadata == {b"source": b"shop"}


def test_an_input_column_named_like_an_added_one_keeps_its_type(batch):
    Path("in.parquet").write_bytes(parquet({"prompt": ["a"], "score": pa.array([1], pa.int8())}))
    batch("in.parquet", output="out.parquet")
    assert pq.read_schema("out.parquet").field("input_score").type == pa.int8()


def test_sparks_times_reach_the_year_9999(batch):
    columns = {"prompt": [NEVER], "more": [[NEVER]]}
    content = parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    expected = ['9999-12-31T00:00:00 ["9999-12-31T00:00:00"]']
    assert prompts("a.parquet", content, template="{prompt} {more}") == expected
    Path("in.parquet").write_bytes(content)
    batch("in.parquet", output="out.parquet")
    written = pq.ParquetFile("out.parquet", coerce_int96_timestamp_unit="us")
    assert written.schema.column(0).physical_type == "INT96"
    assert written.read(list(columns)).to_pydict() == columns


def test_a_value_does_not_depend_on_its_neighbours():
    content = parquet({"prompt": pa.array([1, 10**9], NANOS)}, use_deprecated_int96_timestamps=True)
    precise, whole = prompts("a.parquet", content)
    assert (precise[-10:], whole) == (".000000001", "1970-01-01T00:00:01")


def test_a_float32_has_no_invented_digits():
    assert prompts("a.parquet", parquet({"prompt": COLUMNS["small"]})) == ["0.1", "2.0"]


def test_a_time_beyond_any_calendar_fails_its_row():
    content = parquet({"prompt": pa.array([2**62, 0], pa.timestamp("us"))})
    assert prompts("a.parquet", content) == [1, "1970-01-01T00:00:00"]


def test_messages_are_answered_as_in_jsonl():
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    chat += [{"role": "user", "content": "c", "name": "Jo"}]
    rows = [{"messages": chat, "system": "Be brief.", "beams": 2, "prompt": None}]
    [ours] = read_rows("a.parquet", parquet(pa.Table.from_pylist(rows)))
    [theirs] = read_rows("a.jsonl", jsonl(*rows))
    assert (ours.request, len(ours.request.prompt)) == (theirs.request, 4)


def test_a_prompt_beats_messages_unless_they_are_asked_for():
    content = parquet({"prompt": ["a"], "messages": [[{"role": "user", "content": "b"}]]})
    assert prompts("a.parquet", content) == ["a"]
    assert prompts("a.parquet", content, prompt_column="messages") == ["b"]


def test_a_page_that_fails_its_checksum_is_refused():
    plain = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    content = parquet({"prompt": ["pay 100"]}, **plain).replace(b"pay 100", b"pay 900")
    with pytest.raises(InputError, match="checksum"):
        read_rows("a.parquet", content)


def test_an_encrypted_file_is_refused_by_name():
    content = parquet({"prompt": ["a"]})
    footer = int.from_bytes(content[-8:-4], "little")
    signed = content[:-8] + bytes(28) + (footer + 28).to_bytes(4, "little") + b"PAR1"
    for encrypted in (b"PARE" + content[4:-4] + b"PARE", signed):
        with pytest.raises(InputError, match="is encrypted"):
            read_rows("a.parquet", encrypted)
