import os

import pytest

from beamchat.chat.textfiles import decode, decode_text


@pytest.mark.parametrize("text", ["a", "GIF89a is old", "\x1b[31mred", '<meta charset="utf-16">é'])
def test_utf_8_is_text_whatever_it_resembles(text):
    notices = []
    assert decode_text(text.encode(), "stdin", notify=notices.append) == text
    assert not notices


def test_one_notice_names_the_encoding_that_was_assumed():
    notices, content = [], "Где мой\nзаказ?\n".encode("cp1251")
    assert decode_text(content, "stdin", notify=notices.append) == content.decode("cp1252")
    assert decode_text(content, "stdin", "cp1251", notices.append) == "Где мой\nзаказ?\n"
    [notice] = notices
    assert "Windows-1252" in notice and "--encoding" in notice


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_pipes_lines_come_as_they_arrive(encoding):
    reading, writing = os.pipe()
    if os.name == "posix":  # reading too far fails the test, not hangs it
        os.set_blocking(reading, False)
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as pipe:
        lines = decode(stream, "stdin", line_chars=100)
        for line in ("hi", "café"):
            pipe.write(f"{line}\r\n".encode(encoding))
            assert next(lines) == f"{line}\n"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("né".encode() + b"\xff", None),
        ("né😀".encode()[:-1], None),
        ("né".encode() + b"\xe9", "utf-8"),
        ("né!".encode("utf-16")[:-1], None),
        ("né北".encode("gbk")[:-1], "gbk"),
    ],
)
def test_an_end_that_is_no_character_is_left_out_with_a_notice(content, encoding):
    notices = []
    assert decode_text(content, "a.txt", encoding, notices.append) == "né"
    [notice] = notices
    assert "a.txt is a stray byte" in notice
