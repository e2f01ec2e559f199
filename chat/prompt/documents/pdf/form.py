"""What was filled in on a PDF. It lies in fields and annotations, apart from the pages' text."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdf import PdfReader
from pypdf.generic import DictionaryObject, NameObject, StreamObject, create_string_object

from beamchat.chat.prompt.documents.pdf.bounded import entry

_MAX_DEPTH = 50  # a field may be its own parent
_PASSWORD, _RADIO, _PUSH_BUTTON = 1 << 13, 1 << 15, 1 << 16  # among a field's flags


class FormLine(NamedTuple):
    page: int  # from 0
    text: str
    filled: bool  # an unchecked box says something only beside what was filled in


def form_lines(reader: PdfReader) -> Iterator[FormLine]:
    """A line for each field, on each page that shows it. Those that none shows go on the last."""
    shown: set[str] = set()
    for number, page in enumerate(reader.pages):
        annotations = _items(entry(page, "/Annots"))
        for annotation in annotations:
            kind = entry(annotation, "/Subtype")
            if kind == "/FreeText" and (typed := _text(entry(annotation, "/Contents"))):
                yield FormLine(number, typed, filled=True)  # how a form with no fields is filled
            elif kind == "/Widget":
                shown.add((field := _FormField(annotation)).name)
                yield from field.lines(number)
    for field in _listed_fields(reader):
        if field.name not in shown:
            yield from field.lines(len(reader.pages) - 1)


def has_xfa(reader: PdfReader) -> bool:
    return entry(entry(reader.root_object, "/AcroForm"), "/XFA") is not None


class _FormField:
    """As one of its widgets shows it. What that doesn't say, it inherits."""

    def __init__(self, widget: DictionaryObject) -> None:
        self._chain = [widget]
        while len(self._chain) < _MAX_DEPTH and (parent := entry(self._chain[-1], "/Parent")):
            self._chain.append(parent)
        names = (_text(entry(each, "/T")) for each in reversed(self._chain))
        self.name = ".".join(filter(None, names))

    def lines(self, page: int) -> Iterator[FormLine]:
        flags = flags if isinstance(flags := self._get("/Ff"), int) else 0
        if flags & (_PASSWORD | _PUSH_BUTTON):
            return
        # Names are often codes, such as f1_01, and then only the tooltip says what was asked.
        tip = _text(self._get("/TU"))
        label = f"{self.name} ({tip})" if self.name and tip not in ("", self.name) else self.name
        label = label or tip or "Field"
        is_button = self._get("/FT") == "/Btn"
        if value := self._button(flags) if is_button else self._entered():
            yield FormLine(page, f"{label}: {value}", filled=True)
        elif is_button and not flags & _RADIO:
            yield FormLine(page, f"{label}: not checked", filled=False)

    def _entered(self) -> str:
        value = self._get("/V")
        if self._get("/FT") == "/Sig":
            return "signed" if isinstance(value, DictionaryObject) else ""
        # A choice may store a code for the text that it shows.
        pairs = ([*map(_text, _items(option))] for option in _items(self._get("/Opt")))
        shown = {pair[0]: pair[1] for pair in pairs if len(pair) == 2}
        texts = map(_text, _items(value) or [value])
        return ", ".join(shown.get(text, text) for text in texts if text)

    def _button(self, flags: int) -> str:
        state = _text(self._get("/V")) or _text(self._get("/AS"))
        if state in ("", "Off"):
            return ""
        options = [*map(_text, _items(self._get("/Opt")))]  # the states are then places in these
        state = {str(place): text for place, text in enumerate(options)}.get(state, state)
        if flags & _RADIO:
            return state
        # Boxes that share a name work as a radio group, so a state can say more than "on".
        return "checked" if state in ("Yes", "On") else f"checked ({state})"

    def _get(self, key: str) -> Any:
        return next((v for each in self._chain if (v := entry(each, key)) is not None), None)


def _listed_fields(reader: PdfReader) -> Iterator[_FormField]:
    pending = _items(entry(entry(reader.root_object, "/AcroForm"), "/Fields"))[::-1]
    seen: set[int] = set()
    while pending:
        if id(node := pending.pop()) not in seen:
            seen.add(id(node))
            pending += (kids := _items(entry(node, "/Kids")))[::-1]
            if not kids:
                yield _FormField(node)


def _items(value: Any) -> list[Any]:
    return [item.get_object() for item in value] if isinstance(value, list) else []


def _text(value: Any) -> str:
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    if isinstance(value, NameObject):
        return value[1:]
    stored = value if isinstance(value, bytes) else getattr(value, "original_bytes", b"")
    if isinstance(value, bytes) or stored.startswith(b"\xef\xbb\xbf"):  # pypdf knows no UTF-8 here
        value = stored.decode("utf-8-sig", "replace")
    said = str(value) if isinstance(value, str | int | float) else ""
    return "\n".join(said.splitlines()).strip()
