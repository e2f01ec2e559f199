import io
import sys
import zipfile

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from beamchat import InputError
from beamchat.chat.prompt import documents
from beamchat.chat.prompt.documents import read_document, word

TEXT = "    Café: 5 €\n\n\tend"
OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)
NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
)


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


def packed(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def docx(body, **parts):
    parts["document"] = f"<w:body>{body}</w:body>"
    xml = {f"word/{tag}.xml": f"<w:{tag} {NAMESPACES}>{x}</w:{tag}>" for tag, x in parts.items()}
    return packed(xml | {"word/media/image1.png": bytes(1 << 20)})


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def paragraph(text, properties="", more=""):
    return f"<w:p><w:pPr>{properties}</w:pPr>{run(text)}{more}</w:p>"


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.txt", encoding=None, **options):
        (tmp_path / name).write_bytes(content)
        read.file = read_document(tmp_path / name, name, encoding, read.notices.append, **options)
        return read.file.text

    read.notices = []
    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_text_keeps_its_indents_however_it_was_saved(read, encoding, line_end):
    assert read(f"\n{TEXT}\n\n".replace("\n", line_end).encode(encoding)) == TEXT
    assert (read.file.line, read.file.pages) == (2, ())


def test_an_encoding_can_be_named(read):
    assert read("Привет".encode("cp1251"), encoding="cp1251") == "Привет"


@pytest.mark.parametrize("name", ["a.pdf", "download"])
def test_a_pdf_gives_its_pages_text_and_tells_of_those_with_none(read, name):
    assert read(pdf(r"The \256nal rent", "", "is due."), name) == "The final rent\n\nis due."
    assert "no text on 1 of its 3 pages" in read.notices[0]
    assert (read.file.line, read.file.pages) == (None, ((0, 1), (16, 3)))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", lambda: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "Only plain text, code, HTML"),
        ("a.pdf", lambda: b"<html>Not found</html>", "damaged, or is not a PDF"),
        ("a.pdf", lambda: pdf("cut off")[:200], "damaged"),
        ("a.pdf", lambda: pdf(""), "OCR"),
        ("a.pdf", lambda: pdf("secret", password="word"), "encrypted"),
        ("a.pdf", lambda: pdf(*["page"] * 4), "4 pages; the limit is 3"),
        ("a.doc", lambda: OLD_OFFICE, r"is a \.doc file. Save it as \.docx"),
        ("a.xlsx", lambda: packed({"xl/workbook.xml": "<a/>"}), "Save it as CSV"),
        ("a.docx", lambda: OLD_OFFICE, "old format"),
        ("a.docx", lambda: OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        ("a.docx", lambda: docx(paragraph("cut off"))[:200], "damaged"),
        ("a.docx", lambda: docx("<w:p>"), "damaged"),
        ("a.docx", lambda: docx("<w:ins>" * 2000 + "</w:ins>" * 2000), "damaged"),
        ("a.docx", lambda: packed({"xl/workbook.xml": "<a/>"}), r"not a \.docx"),
        ("a.docx", lambda: docx(" " * (1 << 20)), "unpacks to more than the limit of 1 MB"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(
    read, capsys, monkeypatch, name, content, cause
):
    monkeypatch.setattr(documents, "MAX_PAGES", 3)
    monkeypatch.setattr(word, "MAX_UNPACKED", 1 << 20)
    with pytest.raises(InputError, match=cause):
        read(content(), name)
    assert not capsys.readouterr().err


def test_without_pypdf_the_extra_is_named(read, monkeypatch):
    content = pdf("text")
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(InputError, match=r"beamchat\[pdf\]"):
        read(content, "a.pdf")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b" \r\n"),
        ("a.pdf", b""),
        ("a.docx", b""),
        ("a.html", b"\n"),
        ("a.htm", b"<!---->"),
    ],
)
def test_an_empty_file_has_no_text(read, name, content):
    assert read(content, name) == ""


def test_a_text_may_be_longer_than_a_prompt(read):
    assert len(read(b"a" * (17 << 20))) == 17 << 20


@pytest.mark.parametrize("name", ["a.DOCX", "download"])
def test_a_word_file_is_read_with_its_changes_accepted(read, monkeypatch, name):
    monkeypatch.setattr(word, "MAX_UNPACKED", 1 << 20)  # which pictures don't count against
    item = '<w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr>'
    changes = f"<w:del>{run('500')}</w:del><w:ins>{run('600')}</w:ins>"
    rows = [(paragraph("Room"), paragraph("Size")), (paragraph("Hall"), paragraph("9") * 2)]
    table = "".join(f"<w:tr><w:tc>{a}</w:tc><w:tc>{b}</w:tc></w:tr>" for a, b in rows)
    content = docx(
        paragraph("Lease", '<w:pStyle w:val="Heading1"/>')
        + paragraph("Rent: ", more=f'{changes}<w:r><w:footnoteReference w:id="7"/></w:r>')
        + paragraph("No &lt;script&gt;", item)
        + paragraph("From ", item, f'<w:fldSimple w:instr="DATE">{run("1 May")}</w:fldSimple>')
        + f"<w:tbl>{table}</w:tbl>",
        footnotes=f'<w:footnote w:id="7">{paragraph("In euros.")}</w:footnote>',
        numbering='<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:numFmt w:val="decimal"/>'
        '</w:lvl></w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
    )
    assert read(content, name).split("\n\n") == [
        "Lease", "Rent: 600[1]", "1. No <script>", "2. From 1 May", "Room | Size", "Hall | 9 9",
        "1. In euros.",
    ]  # fmt: skip
    assert (read.file.line, read.notices) == (1, [])


def test_equations_in_a_word_file_get_a_notice(read):
    assert read(docx(paragraph("So", more="<m:oMath/>")), "a.docx") == "So"
    assert "has equations" in read.notices[0]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><h1>A</h1>b\n <b>c</b>d &amp;&#233;<p>e", "T\n\nA\n\nb cd &é\n\ne"),
        ("<style>p {}</style>a<script>'<p>x'</script><!-- x --><template><p>x</template>b", "ab"),
        ("<p hidden>x<p style='DISPLAY: none'><b>x</b><p>&nbsp;<p>a", "a"),
        ("10<sup>6</sup> on the 2<sup>nd</sup>", "10^6 on the 2nd"),
        ("a<br>b<br> <br>c", "a\nb\n\nc"),
        ("a<pre>\nif a:\n  <b>b</b>\n</pre>c", "a\n\nif a:\n  b\n\nc"),
        ("<ol start=3><li><p>a<ul><li>b</ul><li>c</ol>", "3. a\n\n- b\n\n4. c"),
        ("<table><tr><th><th>a<th>b<tr><td>c<td><td><p>d<p>e</table>", "| a | b\n\nc | | d e"),
        ("<table><tr><td>a<td></table>b", "a\n\nb"),
        ("<input type=checkbox checked> a <input type=checkbox> b", "☒ a ☐ b"),
        ("<html><body>a</body></html><p>b", "a\n\nb"),
        ('<?xml version="1.0" encoding="utf-8"?><html><script src="a"/><p>é</p></html>', "é"),
        pytest.param(f"<table><tr><td>{'a' * 600}<p>b", f"{'a' * 600}\n\nb", id="layout"),
        pytest.param("<div><b>" * 20_000 + "deep", "deep", id="deep"),
    ],
)
def test_html_is_read_as_it_is_shown(read, html, text):
    assert read(html.encode(), "a.html") == text


@pytest.mark.parametrize(
    ("declared", "saved", "given"),
    [
        ("windows-1251", "cp1251", None),
        ("Shift_JIS", "shift_jis", None),
        ("iso-8859-1", "utf-8", None),
        ("iso-8859-1", "utf-16", None),
        ("utf-16", "utf-8", None),
        ("iso-8859-1", "koi8-r", "koi8-r"),
    ],
)
def test_html_is_read_in_the_encoding_that_it_has(read, declared, saved, given):
    assert read(f'<meta charset="{declared}"><p>Привет'.encode(saved), "a.htm", given) == "Привет"


def test_a_declared_encoding_that_is_none_is_passed_over(read):
    assert read(b'<meta charset="base64">a', "a.html") == "a"


def test_html_can_be_read_as_code(read):
    assert read(b"\n<p>a</p>\n", "a.html", markup=True) == "<p>a</p>"
    assert read.file.line == 2
