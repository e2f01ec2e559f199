import io
import sys
from pathlib import Path

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from beamchat import InputError
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.prompt.documents import MAX_PAGES, read_attachments

TEXT = "    Café: 5 €\n\n\tend"


def pdf(*pages, password=None):
    """A page for each text. In Helvetica's own encoding, \\256 is the ligature fi."""
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    writer = pypdf.PdfWriter()
    for text in pages:
        page, stream = writer.add_blank_page(200, 200), DecodedStreamObject()
        page[NameObject("/Resources")] = pdf_object({"/Font": {"/F": font}})
        stream.set_data(f"BT /F 12 Tf 9 99 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def pdf_object(value):
    if isinstance(value, str):
        return NameObject(value)
    return DictionaryObject({NameObject(key): pdf_object(each) for key, each in value.items()})


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.txt", encoding=None):
        (tmp_path / name).write_bytes(content)
        return read_attachments([tmp_path / name], encoding, read.notices.append)[0].text

    read.notices = []
    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_text_keeps_its_indents_however_it_was_saved(read, encoding, line_end):
    assert read(f"\n{TEXT}\n\n".replace("\n", line_end).encode(encoding)) == TEXT


def test_an_encoding_can_be_named(read):
    assert read("Привет".encode("cp1251"), encoding="cp1251") == "Привет"


@pytest.mark.parametrize("name", ["a.pdf", "download"])
def test_a_pdf_gives_its_pages_text_and_tells_of_those_with_none(read, name):
    assert read(pdf(r"The \256nal rent", "", "is due."), name) == "The final rent\n\nis due."
    assert "no text on 1 of its 3 pages" in read.notices[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", lambda: b" \r\n", "is empty"),
        ("a.txt", lambda: b"a" * (17 << 20), "17.0 MB, and a prompt at most 16"),
        ("a.png", lambda: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "Only plain text, code and PDF"),
        ("a.pdf", lambda: b"<html>Not found</html>", "damaged, or is not a PDF"),
        ("a.pdf", lambda: pdf("cut off")[:200], "damaged"),
        ("a.pdf", lambda: pdf(""), "OCR"),
        ("a.pdf", lambda: pdf("secret", password="word"), "encrypted"),
        ("a.pdf", lambda: pdf(*["page"] * (MAX_PAGES + 1)), "501 pages"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, capsys, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content(), name)
    assert not capsys.readouterr().err


def test_without_pypdf_the_extra_is_named(read, monkeypatch):
    content = pdf("text")
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(InputError, match=r"beamchat\[pdf\]"):
        read(content, "a.pdf")


def test_only_a_relative_path_keeps_its_folders_in_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    Path("src/a.py").write_text("pass")
    short, long = read_attachments([Path("src/a.py"), tmp_path / "src/a.py"], None, pytest.fail)
    assert short == Attachment("src/a.py", "pass") and long.name == "a.py"
