"""The text of a PDF, or why it has none that can be read."""

import logging
import re
import unicodedata

from pypdf.errors import DependencyError, FileNotDecryptedError, LimitReachedError

from beamchat.chat.errors import InputError, MissingExtra, Notify
from beamchat.chat.prompt.documents.pdf.bounded import BoundedReader
from beamchat.chat.prompt.documents.pdf.form import form_lines, has_xfa

_LIGATURE = re.compile("[\ufb00-\ufb06]")  # as typesetters store the "fi" of "final"

# Or Python would print each flaw that pypdf works around.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def pdf_pages(content: bytes, source: str, max_pages: int, notify: Notify) -> list[str]:
    try:
        pages = _pages(BoundedReader(content, source), source, max_pages, notify)
    except InputError:
        raise
    except FileNotDecryptedError:
        raise InputError(f"{source} is encrypted. Save a copy without its password.") from None
    except DependencyError as error:
        raise MissingExtra(
            f'{source} needs another package: {error!s:.200}. Try pip install "beamchat[pdf]".'
        ) from None
    except LimitReachedError as error:
        raise InputError(f"{source} is beyond one of pypdf's limits: {error!s:.200}") from None
    except Exception as error:  # pypdf meets a malformed file with errors of every kind
        raise InputError(f"{source} is damaged, or is not a PDF: {error!s:.200}.") from error
    if not any(pages):
        raise InputError(
            f"{source} has no text, so it is probably a scan. Run OCR on it first, "
            "with a tool such as ocrmypdf."
        )
    if blank := pages.count(""):
        notify(f"{source} has no text on {blank} of its {len(pages)} pages. Scans are not read.")
    return [_LIGATURE.sub(lambda tied: unicodedata.normalize("NFKC", tied[0]), p) for p in pages]


def _pages(reader: BoundedReader, source: str, max_pages: int, notify: Notify) -> list[str]:
    if (count := len(reader.pages)) > max_pages:
        raise InputError(
            f"{source} has {count:,} pages; the limit is {max_pages}. Give a part of it."
        )
    reader.measure()
    size = 0

    def counted(text: str) -> str:
        nonlocal size
        reader.require_text(size := size + len(text.encode(errors="replace")))
        return text

    pages = [[counted(page.extract_text()).strip()] for page in reader.pages]
    try:
        # A radio group has a widget for each button, and all give the same line.
        lines = dict.fromkeys(line for line in form_lines(reader) if counted(line.text))
        if any(line.filled for line in lines):
            for line in lines:
                pages[line.page].append(line.text)
        elif has_xfa(reader):
            notify(f"{source} is an XFA form, whose values are not read. Print it to a new PDF.")
    except Exception:  # the pages are still of use
        reader.check()
        notify(f"{source} has a damaged form or annotation. What was filled in is not read.")
    return ["\n".join(page).replace("\0", "").strip() for page in pages]
