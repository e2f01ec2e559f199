"""A workbook is read as its owner sees it, whichever program wrote it."""

import datetime
import re
import sys
from pathlib import Path

import openpyxl
import pytest

from beamchat.chat.errors import InputError
from support.batches import parse_jsonl, prompts, read_rows, rewritten, saved, sheet_of, workbook
from support.command import beamchat


def merged(rows, *ranges):
    book = workbook(Data=rows)
    for each in ranges:
        book.active.merge_cells(each)
    return saved(book)


@pytest.mark.parametrize(
    ("rows", "ranges", "expected"),
    [
        ([["x", 1, 2], [None, 3, 4], [None, 5, 6]], ["A2:A3"], ["x 1 2", "x 3 4", " 5 6"]),
        ([["x", None, 1], [None, None, 2]], ["A2:B3"], ["x x 1", "x x 2"]),
        ([[1, 2, "x"], [3, 4]], ["C2:XFD1048576"], ["1 2 x", "3 4 x"]),
        ([["x", 1, 2], [], ["y", 3, 4]], ["A2:A3", "B2:B3", "C2:C3"], ["x 1 2", "y 3 4"]),
        ([["May"], ["x", 1, 2]], ["A2:C2"], ["May  ", "x 1 2"]),
    ],
)
def test_a_merged_cell_gives_its_value_to_all_that_it_covers(rows, ranges, expected):
    listed = "".join(f'<mergeCell ref="{each}"/>' for each in ranges)
    end = f"</sheetData><mergeCells>{listed}</mergeCells>"
    content = saved(workbook(Data=[["a", "b", "c"], *rows]))
    content = rewritten(content, lambda name, xml: xml.replace("</sheetData>", end))
    assert prompts("a.xlsx", content, template="{a} {b} {c}") == expected


def test_merged_titles_and_headings():
    rows = [["Tickets"], ["id", "Customer"], [None, "name", "text"], [7, "Jo", "Hi"]]
    content = merged(rows, "A1:C1", "A2:A3", "B2:C2")
    assert prompts("a.xlsx", content, template="{id} {name} {text}") == ["7 Jo Hi"]


@pytest.mark.parametrize(
    ("stored", "format", "shown"),
    [
        (1.1 * 3, "General", "3.3"),
        (0.1 * 3 * 10, "General", "3"),
        (0.5, "0%", "50%"),
        (0.07125, "0.00%", "7.13%"),
        (2.5, "0", "3"),
        (-0.001, "0.0", "0.0"),
        (1200.5, '"$"#,##0.00_-', "$1,200.50"),
        (-1234567, "#,##0.00\\ [$€-407]", "-1,234,567.00 €"),
        (-5, "#,##0_);(#,##0)", "(5)"),
        (-5, "0.0;[Red]0.0", "-5.0"),
        (-5, "0.0;[Red]\\-0.0", "-5.0"),
        (-5, "0_);[Red](0)", "(5)"),
        (12.5, '0.## "kg"', "12.5 kg"),
        (102030405, '0#" "##" "##" "##" "##', "01 02 03 04 05"),
        (5550101234, "(000) 000-0000", "(555) 010-1234"),
        (12345678, "00000-0000", "01234-5678"),
        (1500, "0.00E+00", "1500"),
        (1.5, "# ?/?", "1.5"),
        (1500, '0,"K"', "1500"),
        (45323, "dd/mm/yyyy", "2024-02-01"),
        (10**9, "dd/mm/yyyy", "1000000000"),
    ],
)
def test_a_prompt_has_a_number_as_its_cell_shows_it(stored, format, shown):
    book = workbook(Data=[["prompt"], [987654]])
    book.active["A2"].number_format = format
    content = rewritten(saved(book), lambda name, xml: xml.replace("987654", repr(stored)))
    assert prompts("a.xlsx", content) == [shown]


def test_outputs_keep_a_formatted_number_whole(batch):
    book = workbook(Data=[["prompt"], [0.1234]])
    book.active["A2"].number_format = "0%"
    book.save("in.xlsx")
    assert batch("in.xlsx", output="out.jsonl") == batch("in.xlsx", output="out.xlsx") == 0
    [row] = parse_jsonl(Path("out.jsonl").read_text())
    assert (row["input"], row["answer"]) == ({"prompt": 0.1234}, "12%")
    cell = openpyxl.load_workbook("out.xlsx").active["A2"]
    assert (cell.value, cell.number_format) == (0.1234, "0%")


def test_an_error_cell_fails_its_row_only_if_the_prompt_uses_it():
    content = saved(workbook(Data=[["prompt", "n"], ["#N/A", 1], ["a", "#DIV/0!"]]))
    assert prompts("a.xlsx", content) == [2, "a"]
    assert "#DIV/0!" in str(read_rows("a.xlsx", content, template="{n}")[1].request)


@pytest.mark.parametrize(
    ("cell", "is_noted"),
    [
        ("<c><f>1+1</f></c>", True),
        ("<c><f>1+1</f><v/></c>", True),
        ("<c><f>1+1</f><v>0</v></c>", True),  # openpyxl, like XlsxWriter, asks for a recalculation
        ("<c><f>1+1</f><v>2</v></c>", False),
        ('<c t="str"><f>""</f><v></v></c>', False),
    ],
)
def test_a_formula_that_was_never_computed_gets_a_notice(cell, is_noted):
    content = sheet_of(f"<row><c><v>1</v></c>{cell}</row>" * 2)
    read_rows("a.xlsx", content, notices=(notices := []))
    assert ["B2 were never computed" in notice for notice in notices] == [True] * is_noted


def test_hidden_rows_get_a_notice():
    content = sheet_of('<row hidden="1"><c><v>1</v></c></row>')
    assert prompts("a.xlsx", content, notices=(notices := [])) == ["1"]
    assert "hidden" in notices[0]


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("<t>a_x005F_x000D_b</t>", "a_x000D_b"),
        ("<t>a_x000D_b</t>", "a\rb"),
        ("<t>max005F_</t>", "max005F_"),
        ("<t>_xD83D__xDE00_</t>", "😀"),
        ("<r><t>東</t></r><r><t>京</t></r><rPh><t>トウキョウ</t></rPh>", "東京"),
    ],
)
def test_text_is_as_it_was_typed(stored, text):
    rows = f'<row><c t="s"><v>0</v></c></row><row><c t="inlineStr"><is>{stored}</is></c></row>'
    assert prompts("a.xlsx", sheet_of(rows, [stored])) == [text, text]


def strict(name, xml):
    usual = r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
    return re.sub(usual, r"purl.oclc.org/ooxml/\1", xml)


def prefixed(name, xml):
    is_sheet = "sheet1" in name
    return re.sub("<(/?)", r"<\1x:", xml).replace("xmlns=", "xmlns:x=") if is_sheet else xml


@pytest.mark.parametrize(
    "change",
    [
        strict,
        prefixed,
        lambda name, xml: re.sub("<fill>.*?</fill>", "<fill/>", xml),
        lambda name, xml: None if "styles" in name else xml,
        lambda name, xml: xml.replace("<c ", '<c s="" '),
        lambda name, xml: xml.replace("<c ", '<c s="99" '),
        lambda name, xml: re.sub(r' r="\w+"', "", xml),
    ],
)
def test_workbooks_of_other_writers(change):
    content = saved(workbook(Data=[["n", "prompt"], [1, "a"]]))
    [row] = read_rows("a.xlsx", rewritten(content, change))
    assert row.record.fields == {"n": 1, "prompt": "a"}


@pytest.mark.parametrize("iso_dates", [False, True])
def test_dates_from_1904_or_in_iso_form(iso_dates):
    book = workbook(Data=[["prompt"], [datetime.date(2024, 2, 1)]])
    book.epoch, book.iso_dates = openpyxl.utils.datetime.MAC_EPOCH, iso_dates
    assert prompts("a.xlsx", saved(book)) == ["2024-02-01"]


def test_a_cell_with_only_a_style_is_no_column():
    [row] = read_rows("a.xlsx", sheet_of('<row><c><v>1</v></c><c r="XFD2" s="1"/></row>'))
    assert row.record.fields == {"prompt": 1}


def test_another_kind_of_archive_is_refused_by_name():
    content = rewritten(sheet_of(""), lambda name, xml: None if "workbook" in name else xml)
    with pytest.raises(InputError, match=r"\.ods\. Save it as \.xlsx"):
        read_rows("a.xlsx", content)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("lxml", ["True", "False"])
@pytest.mark.parametrize("room", [2_000, 12_288])
def test_a_workbook_that_finds_no_room_leaves_the_old_one(batch, lxml, room):
    import resource

    def files():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    Path("in.txt").write_text("".join(f"row {number}\n" for number in range(60)))
    batch("in.txt", output="out.xlsx")
    before = files()
    done = beamchat(
        *("batch", "in.txt", "-m", "echo", "-o", "out.xlsx"),
        env={"OPENPYXL_LXML": lxml, "PYTHONDONTWRITEBYTECODE": "1"},  # it would be cut off too
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
    assert "Can't write out.xlsx" in done.stderr
    assert files() == before
