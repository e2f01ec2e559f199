"""The string formats that are enforced. Any other is an annotation."""

import re
from urllib.parse import quote

from jsonschema import Draft202012Validator, FormatChecker

IN_GRAMMAR = {
    *("date", "time", "date-time", "duration", "email"),
    *("hostname", "ipv4", "ipv6", "uuid", "uri"),
}

_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DATE = rf"((\d\d{_FOURTH}|{_FOURTH}00)-02-29|{_YEAR}-(02-([01]\d|2[0-8])|(0[13-9]|1\d)-\d\d))"
_TIME = r"\d\d:\d\d:[0-5]"
_POINTER = "(/([^~/]|~[01])*)*"
_UUID = "^H{8}-H{4}-%sH{3}-%sH{3}-H{12}$".replace("H", "[0-9a-fA-F]")
_URI_PART = r"[\w.~:/?@!$&'()*+,;=%s-]|%%[0-9a-fA-F]{2}"
_URI, _IRI = (f"({_URI_PART % more})*(#({_URI_PART % more})*)?$" for more in ("", "\xa0-\ud7ff"))

# What steers the grammar where its own format is too wide (it has 29 February in every year, and
# leap seconds) or is missing. A string that went wrong early could never be closed.
PATTERNS = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}",
    "date-time": f"^{_DATE}.{_TIME}",
    "uri-reference": f"^{_URI}",
    "iri-reference": f"^{_IRI}",
    "iri": f"^[a-zA-Z][a-zA-Z0-9+.-]*:{_IRI}",
    "idn-email": r"^[^@\s]+@[^@\s]+$",
    "json-pointer": f"^{_POINTER}$",
    "relative-json-pointer": rf"^(0|[1-9]\d*)(#|{_POINTER})$",
    "uuid": _UUID % ("[0-9a-fA-F]", "[0-9a-fA-F]"),
    **{f"uuid{version}": _UUID % (version, "[89abAB]") for version in range(1, 9)},  # Pydantic's
}


def _checker() -> FormatChecker:
    standard = Draft202012Validator.FORMAT_CHECKER
    checker = FormatChecker(())
    checker.checkers = dict(standard.checkers)

    def add(name: str, like: str, pattern: str = "") -> None:
        @checker.checks(name)
        def conforms(value: object) -> bool:
            if not isinstance(value, str):
                return True
            in_ascii = re.sub(r"[^\0-\x7f]", lambda letter: quote(letter[0]), value)
            return bool(re.search(pattern, value)) and standard.conforms(in_ascii, like)

    add("iri", "uri")  # as RFC 3987 maps the one to the other
    add("iri-reference", "uri-reference")
    for name in PATTERNS.keys() - checker.checkers.keys():
        if name.startswith("uuid"):
            add(name, "uuid", PATTERNS[name])
    return checker


CHECKER = _checker()
FORMATS = {*IN_GRAMMAR, *CHECKER.checkers}
