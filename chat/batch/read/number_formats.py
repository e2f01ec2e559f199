"""A number as its cell shows it: 50%, $1,200.50, (555) 010-1234."""

import re
from decimal import ROUND_HALF_UP, Decimal, localcontext

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|.')
_DIGITS = ("0", "#", "?")
# Conditions, fractions, exponents and thousands that are left off. The plain number says more.
_UNSUPPORTED = re.compile(r"\[[<>=]|[/@]|e[+-]|general|,(?![0#?])", re.IGNORECASE)


def formatted(number: float, format: str) -> str | None:
    """None for a format that is not followed. The marks are those of English."""
    sections: list[list[str]] = [[]]  # for positive numbers, negative ones, zero and text
    for token in _TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    tokens, value = sections[0], Decimal(str(number))
    # A negative number that is only red needs its minus here.
    if number < 0 and len(sections) > 1 and {"-", "("} & set(map(_literal, sections[1])):
        tokens, value = sections[1], -value
    codes = "".join(each for each in tokens if each[0] not in '"\\_*' and each[:2] != "[$")
    if _UNSUPPORTED.search(codes) or not value.is_finite() or not set(tokens) & set(_DIGITS):
        return None
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], tokens[point + 1 :]
    places = sum(each in _DIGITS for each in after)
    with localcontext(rounding=ROUND_HALF_UP):
        digits = f"{abs(value).scaleb(2 * tokens.count('%')):.{places}f}"
    whole, _, fraction = digits.partition(".")
    padded = before[before.index("0") :] if "0" in before else ()
    whole = whole.lstrip("0").zfill(sum(each in _DIGITS for each in padded)) or "0"
    fraction = fraction.rstrip("0").ljust(after.count("0"), "0")
    figures = list(whole)
    if "," in before:
        figures = re.findall(r"\d,?", re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole))
    sign = "-" if value < 0 and Decimal(digits) else ""
    left = "".join(reversed(_filled(before[::-1], figures[::-1])))
    right = "".join(_filled(after, list(fraction)))
    return (sign + left + "." * bool(fraction) + right).strip()


def _filled(tokens: list[str], figures: list[str]) -> list[str]:
    """Outwards from the decimal point. The last place for a digit takes all that are left."""
    places = [at for at, token in enumerate(tokens) if token in _DIGITS] or [-1]
    shown = [] if places[0] >= 0 else list(figures)
    for at, token in enumerate(tokens):
        count = len(figures) if at == places[-1] else int(token in _DIGITS)
        shown += figures[:count] if token in _DIGITS else [_literal(token)]
        figures = figures[count:]
    return shown


def _literal(token: str) -> str:
    if currency := re.match(r"\[\$([^-\]]*)", token):
        return currency[1]
    return "" if token[0] in "[_*," else token[1:] if token[0] == "\\" else token.strip('"')
