import codecs
import random

import pytest

from beamchat.chat.batch.records import MAX_ROW_CHARS
from beamchat.chat.errors import InputError, UsageError
from support.batches import prompts, read_rows

TEXTS = ["Où est la gare ?", "It’s £5 – or €6", "plain"]
FILES = {
    "a.txt": "".join(f"{text}\n" for text in TEXTS),
    "a.csv": "prompt,n\n" + "".join(f"{text},1\n" for text in TEXTS),
    "a.jsonl": "".join(f'{{"prompt": "{text}"}}\n' for text in TEXTS),
    "a.json": "[\n" + ",\n".join(f'{{"prompt": "{text}"}}' for text in TEXTS) + "\n]",
}
ENCODINGS = {
    "utf-8": b"",
    "utf-8-sig": b"",
    "utf-16": b"",
    "utf-16-le": b"",
    "utf-16-be": b"",
    "UTF-16-BE": codecs.BOM_UTF16_BE,
    "utf-32": b"",
    "cp1252": b"",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings_and_line_ends_read_alike_with_or_without_a_name(name, encoding):
    for line_end in ("\n", "\r\n", "\r"):
        content = ENCODINGS[encoding] + FILES[name].replace("\n", line_end).encode(encoding)
        assert prompts(name, content) == prompts("piped", content) == TEXTS


def test_a_guess_at_windows_1252_is_announced_even_far_down_the_file():
    notices = []
    content = b"plain\n" * 3000 + "café\n".encode("cp1252")
    assert prompts("a.txt", content, notices=notices)[-1] == "café"
    assert "--encoding" in notices[0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Где мой заказ?", "cp1251"), ("注文はどこですか", "shift_jis"), ("我的订单在哪里", "gbk")],
)
def test_other_legacy_encodings_need_their_flag(text, encoding):
    (row,) = read_rows("a.txt", text.encode(encoding))
    assert "--encoding" in str(row.request)
    assert prompts("a.txt", text.encode(encoding), encoding=encoding) == [text]


def test_a_damaged_byte_spoils_only_its_row():
    assert prompts("a.txt", "é\n".encode() + "é".encode() + b"\xff\nb") == ["é", 2, "b"]
    assert prompts("a.txt", "a\nb".encode("utf-16") + b"x") == ["a", 2]


def test_joined_files_may_have_a_mark_at_each_seam():
    assert prompts("a.jsonl", '{"prompt": "a"}\n'.encode("utf-8-sig") * 2) == ["a", "a"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x14\x00", "Excel"),
        (b"\xd0\xcf\x11\xe0", "old format"),
        (bytes(random.Random(0).choices([0, 1, 65], k=999)), "doesn't look like text"),
        (b"", "no rows"),
        (b" \n\n", "no rows"),
        (b"```csv\nprompt\na\n```\n", "fence"),
    ],
)
def test_what_is_no_file_of_rows_is_refused_by_name(content, cause):
    with pytest.raises(InputError, match=cause):
        read_rows("a.csv", content)


@pytest.mark.parametrize(
    ("name", "layout"),
    [("a.txt", "a\n%s\nb"), ("a.csv", "prompt\na\n%s\nb"), ("a.json", '["a",\n"%s",\n"b"]')],
)
def test_an_endless_row_is_an_error_row(name, layout):
    first, endless, last = read_rows(name, layout % ("x" * (MAX_ROW_CHARS + 100_000)))
    assert "longer than" in str(endless.request)
    assert (first.record.fields, last.record.fields) == ({"prompt": "a"}, {"prompt": "b"})


@pytest.mark.parametrize("line", ["Hello, world", "[urgent] help", "{x} is what?", '"Hi"', "1,000"])
def test_unnamed_text_is_not_mistaken_for_another_format(line):
    assert prompts("piped", f"{line}\nnext\n") == [line, "next"]


def test_an_unnamed_table_is_not_mistaken_for_text():
    with pytest.raises(UsageError, match=r"--prompt-column.*--format"):
        read_rows("piped", "id,text\n1,a\n")
    assert prompts("piped", "id,text\n1,a\n", format="text") == ["id,text", "1,a"]
    assert prompts("excel.txt", "ID\tText\r\n1\ta\r\n".encode("utf-16"), template="{text}") == ["a"]


@pytest.mark.parametrize("flag", [{"delimiter": ";"}, {"header_line": 1}])
def test_table_flags_are_refused_for_other_formats(flag):
    with pytest.raises(UsageError, match="for tables"):
        read_rows("a.jsonl", '{"prompt": "a"}', **flag)
