import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.batch.records import to_json
from beamchat.chat.errors import InputError
from support.batches import jsonl, prompts, read_rows

texts = st.text(st.sampled_from(list('a ,:"\\\n[]{}é😀\u2028\x85')), max_size=8)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
objects = st.lists(st.fixed_dictionaries({"prompt": texts, "x": values}), min_size=1, max_size=4)
WRITERS = [
    lambda rows: jsonl(*rows),
    json.dumps,
    lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
    lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),  # as jq prints
]


@given(objects, st.sampled_from(WRITERS), st.sampled_from(["a.json", "a.jsonl", "piped"]))
def test_rows_come_back_however_they_are_laid_out(rows, write, name):
    read = [row.record.fields for row in read_rows(name, write(rows))]
    assert read == rows
    assert [json.loads(line) for line in "\n".join(map(to_json, read)).splitlines()] == rows


@given(objects, st.integers(1, 9))
def test_a_list_on_one_line_may_be_cut_into_pieces_anywhere(rows, size):
    with mock.patch("beamchat.chat.batch.read.source.PIECE_CHARS", size):
        assert [row.record.fields for row in read_rows("a.json", json.dumps(rows))] == rows


@given(objects, st.data())
def test_a_list_that_is_cut_off_is_refused(rows, data):
    whole = json.dumps(rows, indent=1)
    with pytest.raises(InputError, match="cut off"):
        read_rows("a.json", whole[: data.draw(st.integers(1, len(whole) - 1))])


@pytest.mark.parametrize(
    "bad",
    [
        '{"prompt": oops}',
        '{"prompt": "a", "prompt": "b"}',
        '{"prompt": "\\ud800"}',
        '{"prompt": ["a"]}',
        '{"prompt": NaN}',
        '{"prompt": "a", "n": ' + "9" * 5000 + "}",
        '{"prompt": "a", "x": ' + "[" * 200 + "]" * 200 + "}",
        "[" * 5000 + "]" * 5000,
        "[1]",
        "7",
    ],
    ids=lambda bad: bad[:30],
)
def test_a_bad_row_spoils_no_other(bad):
    good = '{"prompt": "a"}'
    assert prompts("a.jsonl", f"{bad}\n{good}\n\n{bad}\n{good}") == [1, "a", 4, "a"]
    assert prompts("a.json", f"[{bad},\n{good},\n\n{bad},\n{good},]") == [1, "a", 4, "a"]


def test_a_line_cut_short_spoils_no_other():
    assert prompts("a.jsonl", '{"prompt": "a",\n{"prompt": "b\n{"prompt": "c"}') == [1, 2, "c"]


def test_text_after_the_list_is_refused():
    with pytest.raises(InputError, match=r"Line 2 .*astray"):
        read_rows("a.json", '["a"]\n{"prompt": "b"}')


def test_numbers_keep_their_spelling_and_stay_strict_json():
    (row,) = read_rows("a.jsonl", '{"prompt": "a", "x": [1.10, 1e400, 12345678901234567890, NaN]}')
    assert to_json(row.record.fields["x"]) == "[1.10, 1e400, 12345678901234567890, null]"
