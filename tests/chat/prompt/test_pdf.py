"""Forms, encryption and limits, on files that are written out here object by object."""

import io
import zlib

import pypdf
import pytest

from beamchat import InputError
from beamchat.chat.prompt.documents import read_document
from beamchat.chat.prompt.documents.pdf import bounded

MB = 1 << 20
FONT = "/Type/Font/Subtype/Type1/BaseFont/Helvetica"


def stream(data, entries=""):
    packed = zlib.compress(data, 1).decode("latin-1")
    return f"<<{entries}/Length {len(packed)}/Filter/FlateDecode>>\nstream\n{packed}\nendstream"


def shows(text):
    return f"BT /F 12 Tf ({text}) Tj ET\n".encode()


def pdf(pages, *objects, root="", font=""):
    """Each page is given by its entries. The `objects` are numbered from 4, and /X is the 5th."""
    first = 4 + len(objects)
    kids = " ".join(f"{first + index} 0 R" for index in range(len(pages)))
    bodies = [
        f"<</Type/Catalog/Pages 2 0 R{root}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        f"<</Font<</F<<{FONT}{font}>>>>/XObject<</X 5 0 R>>>>",
        *objects,
        *(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]/Resources 3 0 R{each}>>" for each in pages),
    ]
    file, table = "%PDF-1.7\n", f"xref\n0 {len(bodies) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(bodies, 1):
        table += f"{len(file):010} 00000 n \n"
        file += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer<</Size {len(bodies) + 1}/Root 1 0 R>>\nstartxref\n{len(file)}\n%%EOF"
    return (file + table + trailer).encode("latin-1")


def widgets(*entries):
    return f"/Annots[{''.join(f'<</Subtype/Widget{each}>>' for each in entries)}]"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.pdf").write_bytes(content)
        return read_document(tmp_path / "a.pdf", "a.pdf", None, read.notices.append).text

    read.notices = []
    return read


@pytest.mark.parametrize(
    ("field", "line"),
    [
        ("/FT/Tx/V(Ann\\rLee)", "a: Ann\nLee"),
        ("/FT/Tx/TU(Your town)/V<FEFF53174EAC>", "a (Your town): 北京"),
        ("/FT/Tx/V<EFBBBFC3A9>", "a: é"),
        ("/FT/Tx/V 4 0 R", "a: a long text"),
        ("/FT/Tx/V(Off)", "a: Off"),
        ("/FT/Tx/V 0", "a: 0"),
        ("/FT/Btn/V/Yes", "a: checked"),
        ("/FT/Btn/AS/Married", "a: checked (Married)"),
        ("/FT/Btn/Ff 32768/V/1/Opt[(Tea)(Coffee)]", "a: Coffee"),
        ("/FT/Ch/V(de)/Opt[[(fr)(France)][(de)(Germany)]]", "a: Germany"),
        ("/FT/Ch/V[(Red)(Blue)]/Opt[(Red)(Green)(Blue)]", "a: Red, Blue"),
        ("/FT/Sig/V<</Type/Sig>>", "a: signed"),
    ],
)
def test_a_pdf_with_only_a_filled_field_is_no_scan(read, field, line):
    assert read(pdf([widgets(f"/T(a){field}")], stream(b"a long text"))) == line
    assert not read.notices


def test_values_follow_the_text_of_their_own_page(read):
    first = widgets("/Parent 5 0 R/AS/Off", "/Parent 5 0 R/AS/Card", "/T(empty)/FT/Tx")
    second = widgets("/T(news)/FT/Btn/V/Off", "/T(send)/FT/Btn/Ff 65536", "/T(x)/Parent 6 0 R/V(1)")
    content = pdf(
        [f"/Contents 4 0 R{first}", f"/Contents 4 0 R{second}"],
        stream(shows("Page")),
        "<</T(pay)/FT/Btn/Ff 32768/V/Card>>",
        "<</T(order)/FT/Tx>>",
        root="/AcroForm<</Fields[5 0 R<</T(unplaced)/FT/Tx/V(2)>>]>>",
    )
    assert read(content) == "Page\npay: Card\n\nPage\nnews: not checked\norder.x: 1\nunplaced: 2"


def test_text_that_was_typed_onto_a_page_is_read(read):
    assert read(pdf(["/Annots[<</Subtype/FreeText/Contents(Ann)>>]"])) == "Ann"


def test_a_scan_under_a_blank_form_is_a_scan(read):
    with pytest.raises(InputError, match="OCR"):
        read(pdf([widgets("/T(a)/FT/Tx", "/T(b)/FT/Btn/V/Off")]))


@pytest.mark.parametrize(
    ("page", "root", "notices"),
    [
        ("/Annots[null 7 99 0 R<</Subtype/Widget/Parent 5 0 R>>]", "", []),
        ("/Annots 7", "/AcroForm<</Fields[5 0 R 7]>>", []),
        (widgets("/T(a)/FT/Tx/V 6 0 R"), "", ["damaged form"]),
        ("", "/AcroForm<</XFA[]>>", ["XFA"]),
    ],
)
def test_a_form_that_cannot_be_read_leaves_the_pages(read, page, root, notices):
    circular = "<</Parent 5 0 R/Kids[5 0 R]>>"
    unreadable = "<</Length 1/Filter/Unknown>>\nstream\na\nendstream"
    objects = stream(shows("Page")), circular, unreadable
    assert read(pdf([f"/Contents 4 0 R{page}"], *objects, root=root)) == "Page"
    assert all(word in said for word, said in zip(notices, read.notices, strict=True))


@pytest.mark.parametrize("algorithm", ["RC4-40", "RC4-128", "AES-128", "AES-256"])
def test_an_encrypted_file_is_read_unless_it_needs_a_password(read, algorithm):
    def encrypted(password):
        plain = pdf([f"/Contents 4 0 R{widgets('/T(a)/FT/Tx/V(b)')}"], stream(shows("Page")))
        writer = pypdf.PdfWriter(clone_from=io.BytesIO(plain))
        writer.encrypt(password, "owner", algorithm=algorithm)
        writer.write(file := io.BytesIO())
        return file.getvalue()

    assert read(encrypted("")) == "Page\na: b"
    with pytest.raises(InputError, match="without its password"):
        read(encrypted("word"))


def pages_of(content, count):
    return pdf(["/Contents 4 0 R"] * count, stream(content))


def drawing(content, times):
    form = stream(content, "/Subtype/Form/Resources 3 0 R")
    return pdf(["/Contents 4 0 R"], stream(b"/X Do " * times), form)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: pages_of(shows("a" * MB), 500), "more text than the limit of 16 MB"),
        (lambda: pages_of(b"q Q " * (MB // 4), 500), "unpacks to more than the limit of 64 MB"),
        (lambda: pages_of(shows("a" * 9 * MB), 1), "page 1, to more than the limit of 8 MB"),
        (lambda: pages_of(b" " * 80 * MB, 1), "unpacks to more than the limit of 64 MB"),
        (lambda: pdf([f"/Contents[{'4 0 R ' * 9}]"], stream(b" " * MB)), "limit of 8 MB"),
        (lambda: drawing(shows("a" * MB), 9), "limit of 8 MB"),
    ],
)
def test_a_file_that_unpacks_too_far_is_refused_before_any_text_is_extracted(
    read, monkeypatch, content, cause
):
    monkeypatch.delattr(pypdf.PageObject, "extract_text")
    with pytest.raises(InputError, match=cause):
        read(content())


@pytest.mark.parametrize(
    ("limit", "page", "font", "cause"),
    [
        ("MAX_UNPACKED", "", "/ToUnicode 5 0 R", "unpacks to more"),
        ("MAX_PROMPT_BYTES", widgets("/T(a)/FT/Tx/V 5 0 R"), "", "more text"),
        ("MAX_PROMPT_BYTES", "/Contents 6 0 R", "", "more text"),
    ],
)
def test_fonts_fields_and_coded_text_count_too(read, monkeypatch, limit, page, font, cause):
    monkeypatch.setattr(bounded, limit, 500)
    coded = stream(b"BT /F 12 Tf <%s> Tj ET" % (b"61" * 600))
    with pytest.raises(InputError, match=cause):
        read(
            pdf(["/Contents 4 0 R", page], stream(shows("a")), stream(b"a" * 600), coded, font=font)
        )


def test_an_image_and_a_drawing_that_draws_itself_cost_nothing(read):
    image = stream(b"BT" * 5 * MB, "/Subtype/Image")
    assert read(pdf(["/Contents 4 0 R"], stream(shows("Page") + b"/X Do"), image)) == "Page"
    assert read(drawing(shows("Once") + b"/X Do", 1)) == "Once"


def test_reading_has_a_limit_in_time(read, monkeypatch):
    monkeypatch.setattr(bounded, "MAX_SECONDS", -1)
    with pytest.raises(InputError, match="takes longer to read than the limit"):
        read(pages_of(shows("Page"), 1))
