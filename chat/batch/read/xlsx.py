"""A workbook's cells as they are stored, streamed in bounded memory.

openpyxl refuses a workbook over a style that it dislikes, and can't stream merged cells. calamine
gives neither number formats nor errors. Both take whatever time and memory a file asks for.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.cell import column_index_from_string, range_boundaries

from beamchat.chat.batch.read.packed import Allowance
from beamchat.chat.batch.records import MAX_COLUMNS, MAX_ROW_CHARS, MAX_SHEET_LINES

_CHUNK_BYTES = 65_536
_MAX_DEPTH = 100
_SHEET = f"a sheet's {MAX_SHEET_LINES:,} rows and {MAX_COLUMNS:,} columns"
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^<>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
# The standard leaves these to the reader's locale: East Asian dates and times, and currencies.
_FORMATS = {
    **BUILTIN_FORMATS,
    **dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd"),
    **dict.fromkeys(range(5, 7), "#,##0"),
    **dict.fromkeys([7, 8, 44], "#,##0.00"),
    42: "#,##0",
}


class Element(NamedTuple):
    parent: str  # names lack their prefix, so Strict Open XML reads like the usual kind
    name: str
    attributes: dict[str, str]
    text: str


class StoredCell(NamedTuple):
    column: int  # from 1
    kind: str  # the standard's letter: n for a number, s for a shared text, e for an error, ...
    text: str
    format: str
    uncomputed: bool  # a formula that was saved without its value


class StoredRow(NamedTuple):
    line: int
    cells: list[StoredCell]  # but for those that have only a style
    hidden: bool


class Merge(NamedTuple):
    top: int
    bottom: int
    columns: range


class Book:
    def __init__(self, file: BinaryIO, allowance: Allowance) -> None:
        self._archive = zipfile.ZipFile(file)
        self._allowance = allowance
        self._members = {m.filename.replace("\\", "/").lower(): m for m in self._archive.infolist()}
        main = _of_kind(self._links(""), "officeDocument") or "xl/workbook.xml"
        if main not in self._members or main.endswith(".bin"):
            raise ValueError("it is another kind of file, such as .xlsb or .ods. Save it as .xlsx.")
        links = self._links(main)
        self.sheets: dict[str, str] = {}  # each one's part of the archive
        self.visible: list[str] = []
        self.from_1904 = self._awaits_computing = False
        for parent, name, attributes, _ in self._elements(main):
            if name == "sheet":
                link = next(v for key, v in attributes.items() if key.endswith(":id"))
                kind, part = links.get(link, ("", ""))
                if kind == "worksheet":
                    self.sheets[attributes["name"]] = part
                    if attributes.get("state", "visible") == "visible":
                        self.visible.append(attributes["name"])
            elif (parent, name) == ("workbook", "workbookPr"):
                self.from_1904 |= _is_set(attributes, "date1904")
            elif name == "calcPr":
                self._awaits_computing = _is_set(attributes, "fullCalcOnLoad")
        self._texts_part = _of_kind(links, "sharedStrings") or "xl/sharedstrings.xml"
        self._styles_part = _of_kind(links, "styles") or "xl/styles.xml"

    def merges(self, sheet: str) -> list[Merge]:
        """They follow the cells, and searching the bytes is far quicker than parsing twice."""
        found, rest = set(), b""
        for chunk in self._chunks(self.sheets[sheet]):
            if b"mergeCell" in (chunk := rest + chunk):
                found.update(_MERGE.findall(chunk))
            rest = chunk[-200:]
        corners = (range_boundaries(each.decode()) for each in sorted(found))
        return [
            Merge(top, bottom, range(left, right + 1))
            for left, top, right, bottom in corners
            if left and top and right and bottom
        ]

    def rows(self, sheet: str) -> Iterator[StoredRow]:
        formats, texts = self._formats(), self._texts()
        cells: list[StoredCell] = []
        line = column = 0
        value, inline, is_formula = "", "", False
        for parent, name, attributes, text in self._elements(self.sheets[sheet]):
            if name == "v":
                value = text
            elif name == "t":
                inline = _joined(inline, text)
            elif name == "f":
                is_formula = True
            elif name == "c":
                place = attributes.get("r", "").replace("$", "")
                letters = place.rstrip("0123456789")
                column = column_index_from_string(letters) if letters else column + 1
                own_line = int(place[len(letters) :] or 0)
                if max(column, len(cells)) > MAX_COLUMNS or own_line > MAX_SHEET_LINES:
                    raise ValueError(f"the cell {place:.20} lies outside {_SHEET}.")
                kind = attributes.get("t") or "n"
                if kind == "inlineStr":
                    value = inline or value
                elif kind == "s" and value:
                    value = texts[int(value)]
                # XlsxWriter stores a 0, and asks the spreadsheet to compute.
                is_stand_in = value == "0" and self._awaits_computing
                uncomputed = is_formula and (is_stand_in or (not value and kind != "str"))
                if value or uncomputed or kind in ("s", "inlineStr"):
                    format = formats.get(attributes.get("s") or "0", "General")
                    cells.append(StoredCell(column, kind, value, format, uncomputed))
                value, inline, is_formula = "", "", False
            elif (parent, name) == ("sheetData", "row"):
                line = int(float(attributes.get("r") or line + 1))
                if line > MAX_SHEET_LINES:
                    raise ValueError(f"row {line:,} lies outside {_SHEET}.")
                yield StoredRow(line, cells, _is_set(attributes, "hidden"))
                cells, column = [], 0
            elif name == "sheetData":
                return

    def _texts(self) -> list[str]:
        texts, joined = [], ""
        if self._texts_part in self._members:
            for _, name, _, text in self._elements(self._texts_part):
                if name == "t":
                    joined = _joined(joined, text)
                elif name == "si":
                    texts.append(joined)
                    joined = ""
        return texts

    def _formats(self) -> dict[str, str]:
        """Each style's number format, by the style's number."""
        codes, used = {str(number): code for number, code in _FORMATS.items()}, []
        if self._styles_part in self._members:
            for parent, name, attributes, _ in self._elements(self._styles_part):
                if (parent, name) == ("numFmts", "numFmt"):
                    codes[attributes["numFmtId"]] = attributes.get("formatCode", "")[:255]
                elif (parent, name) == ("cellXfs", "xf"):
                    used.append(attributes.get("numFmtId", "0"))
        return {str(style): codes.get(number, "General") for style, number in enumerate(used)}

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the name of each part that this one refers to, by the link's id."""
        folder, file = posixpath.split(part)
        links = {}
        if (listing := posixpath.join(folder, "_rels", f"{file}.rels")) in self._members:
            for _, name, attributes, _ in self._elements(listing):
                if name == "Relationship":
                    target = posixpath.join("/", folder, attributes["Target"].replace("\\", "/"))
                    kind = attributes["Type"].rpartition("/")[2]
                    links[attributes["Id"]] = kind, posixpath.normpath(target).lstrip("/").lower()
        return links

    def _chunks(self, part: str) -> Iterator[bytes]:
        if part not in self._members:
            raise ValueError(f"its part {part:.60} is missing.")
        self._allowance.check(self._members[part].file_size)  # zipfile reads no further than this
        with self._archive.open(self._members[part]) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk

    def _elements(self, part: str) -> Iterator[Element]:
        """Each as it ends. No tree is built."""
        opened: list[tuple[str, dict[str, str]]] = [("", {})]
        ended: list[Element] = []
        text = ""

        def start(name: str, attributes: dict[str, str]) -> None:
            nonlocal text
            opened.append((name.rpartition(":")[2], attributes))
            text = ""

        def end(_: str) -> None:
            nonlocal text
            name, attributes = opened.pop()
            if name != "t" or "rPh" not in dict(opened):  # a reading aid above Japanese text
                ended.append(Element(opened[-1][0], name, attributes, text))
            text = ""

        def add(more: str) -> None:
            nonlocal text
            text = _joined(text, more)

        def refuse_entities(*_: object) -> None:
            raise ValueError("its XML has a DOCTYPE, which no spreadsheet writes.")

        parser, fed = expat.ParserCreate(), 0
        parser.buffer_text, parser.buffer_size = True, _CHUNK_BYTES
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = add, refuse_entities
        for chunk in self._chunks(part):
            parser.Parse(chunk)
            fed += len(chunk)
            if len(opened) > _MAX_DEPTH or fed - parser.CurrentByteIndex > MAX_ROW_CHARS:
                raise ValueError("its XML is nested too deeply, or has an endless tag.")
            yield from ended
            ended.clear()
        parser.Parse(b"", True)
        yield from ended


def _joined(text: str, more: str) -> str:
    if len(text) + len(more) > MAX_ROW_CHARS:
        raise ValueError(f"a cell is longer than {MAX_ROW_CHARS:,} characters.")
    return text + more


def _of_kind(links: dict[str, tuple[str, str]], wanted: str) -> str | None:
    return next((part for kind, part in links.values() if kind == wanted), None)


def _is_set(attributes: dict[str, str], name: str) -> bool:
    return attributes.get(name) in ("1", "true")
