"""The text of a PDF file, by pypdf."""

import io
import logging
import re
import unicodedata

from beamchat.chat.errors import InputError, Notify

MAX_PAGES = 500  # more than any context holds, and slow to find that out

_LIGATURE = re.compile("[\ufb00-\ufb06]")  # as typesetters store the "fi" of "final"
_QUIET = logging.NullHandler()  # or Python would print each flaw that pypdf works around


def pdf_text(content: bytes, source: str, notify: Notify) -> str:
    pages = [page.replace("\0", "").strip() for page in _pages(content, source)]
    if not any(pages):
        raise InputError(
            f"{source} has no text, so it is probably a scan. Run OCR on it first, "
            "with a tool such as ocrmypdf."
        )
    if blank := pages.count(""):
        notify(f"{source} has no text on {blank} of its {len(pages)} pages. Scans are not read.")
    text = "\n\n".join(filter(None, pages))
    return _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def _pages(content: bytes, source: str) -> list[str]:
    try:
        import pypdf
    except ImportError:
        raise InputError(f"Reading {source} needs pypdf: pip install 'beamchat[pdf]'.") from None
    logging.getLogger("pypdf").addHandler(_QUIET)
    try:
        pages = pypdf.PdfReader(io.BytesIO(content)).pages
        if len(pages) <= MAX_PAGES:
            return [page.extract_text() for page in pages]
    except pypdf.errors.FileNotDecryptedError:
        raise InputError(f"{source} is encrypted. Save a copy without its password.") from None
    except pypdf.errors.DependencyError:
        raise InputError(
            f"{source} is encrypted. If it opens with no password, pip install 'pypdf[crypto]'. "
            "Otherwise save a copy without one."
        ) from None
    except Exception as error:  # pypdf meets a malformed file with errors of every kind
        raise InputError(f"{source} is damaged, or is not a PDF: {error!s:.200}.") from error
    raise InputError(
        f"{source} has {len(pages):,} pages; the limit is {MAX_PAGES}. Give a part of it."
    )
