import datetime
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.verbs.extract.dates import dates_in, moments_in, times_in
from beamchat.chat.verbs.extract.numbers import numbers_in

INVOICES = Path(__file__).parents[4] / "benchmarks/quality/invoices"


def values(found):
    return {spelling: each.value for spelling, each in found.items()}


@pytest.mark.parametrize(
    ("text", "spelling", "value"),
    [
        ("Gesamtbetrag: 1.570,80 EUR", "1.570,80", 1570.8),
        ("Amount due: $1,200.50", "$1,200.50", 1200.5),
        ("1,200 seats", "1,200", 1200),
        ("1,200 kg à 3,50 €", "1,200", 1.2),
        ("1.570 Stück à 3,50 €", "1.570", 1570),
        ("0.125 and 3,50", "0.125", 0.125),
        ("Total 1 352,40 €", "1 352,40", 1352.4),
        ("Total 1\u202f352,40 €", "1\u202f352,40", 1352.4),
        ("Items 1,2. Total $1,200", "$1,200", 1200),
        ("合计-500元", "-500", -500),
        ("Credit –45.00", "–45.00", -45),
        ("Credit -EUR 45.00", "-EUR 45.00", -45),
        ("Credit -$ 45.00", "-$ 45.00", -45),
        ("Gutschrift 120,50- EUR", "120,50-", -120.5),
        ("Open 10.00-12.00", "10.00", 10),
        ("Order -INV20", "20", 20),
        ("qty 2 950,00", "950,00", 950),
        ("CHF 4’940.15", "CHF 4’940.15", 4940.15),
        ("Rs.1,51,040.00", "1,51,040.00", 151040),
        ("合計132,000円", "132,000", 132000),
        ("Refund -$5.50", "-$5.50", -5.5),
        ("pages 3-4", "4", 4),
        ("It costs 12.", "12", 12),
        ("14,175.00,2450.00", "2450.00", 2450),
        ("raised $2.5 million", "$2.5 million", 2_500_000),
        ("3万円", "3万", 30_000),
        ("A table for Four", "Four", 4),
        ("two hundred and five guests", "two hundred and five", 205),
        ("id 12345678901234567890", "12345678901234567890", 12345678901234567890),
    ],
)
def test_a_number_is_read_as_its_writer_meant(text, spelling, value):
    assert repr(tuple(numbers_in(text)[spelling])) == repr((value, None))


def test_no_part_of_a_number_is_offered_and_doubt_is_told():
    assert values(numbers_in("-1,200.50 on 17.02.2026")) == {"-1,200.50": -1200.5}
    assert "thousands" in numbers_in("1.570 EUR")["1.570"].doubt
    assert "thousands" in numbers_in("Um 14.30 Uhr, Version 2.1: 12.500 €")["12.500"].doubt
    assert "brackets" in numbers_in("Balance ($1,200.50)")["1,200.50"].doubt
    assert not numbers_in("9" * 5000)


@given(st.integers(0, 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]))
def test_any_amount_in_any_style(cents, marks):
    spelling = f"{cents // 100:,}.{cents % 100:02}".translate(str.maketrans(",.", marks))
    assert numbers_in(f"Sum: {spelling}.")[spelling].value == cents / 100


@given(st.text("0123456789.,'-/: hTZ+amp年٣²", max_size=24))
def test_whatever_is_found_is_in_the_text(text):
    assert all(each in text for each in (*numbers_in(text), *moments_in(text), *times_in(text)))


@given(
    st.dates(datetime.date(1950, 1, 1), datetime.date(2050, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%d %B %Y", "%b %d, %Y", "%d-%b-%Y", "%Y年%m月%d日"]),
)
def test_any_date_in_any_style(day, style):
    spelling = re.sub("%.", lambda code: day.strftime(code[0]), style)  # in any code page
    assert dates_in(f"Sent on {spelling}, by post.") == {spelling: (day.isoformat(), None)}


@pytest.mark.parametrize(
    ("text", "description", "day", "doubt"),
    [
        ("03/04/2026", "", "2026-03-04", "month first"),
        ("03/04/2026", "issued, as dd/mm/yyyy", "2026-04-03", ""),
        ("03/04/2026 or 25/04/2026", "MM/DD", "2026-03-04", ""),
        ("03/04/2026, due 25/04/2026", "", "2026-04-03", ""),
        ("03/04/2026, due 04/25/2026", "", "2026-03-04", ""),
        ("03/04/2026, 25/04/2026, 04/25/2026", "", "2026-03-04", "month first"),
        ("03/04/2026: 12,50 €", "", "2026-04-03", ""),
        ("03/04/2026: 12,50 €", "as YYYY-MM-DD", "2026-04-03", ""),
        ("03/04/2026, app 1.2.10, items 1,2, Tel 01.23.45", "", "2026-03-04", "month first"),
        ("3 Mar 26, by post", "", "2026-03-03", ""),
        ("3 Mar '26", "", "2026-03-03", ""),
        ("on 3 May 20 chairs came", "", None, "no year"),
        ("04/04/2026", "", "2026-04-04", ""),
        ("25.12.68", "", "2068-12-25", "century"),
        ("9 de abril de 2026", "", "2026-04-09", ""),
        ("1er décembre 2026", "", "2026-12-01", ""),
        ("3 марта 2026", "", "2026-03-03", ""),
        ("See you on 3 March.", "", None, "no year"),
    ],
)
def test_a_date_that_is_open_to_doubt_says_so(text, description, day, doubt):
    first = next(iter(dates_in(text, description).values()))
    assert first.value == day
    assert doubt in first.doubt if doubt else first.doubt is None


def test_what_is_no_date_is_not_offered():
    assert not dates_in("31/02/2026, 2 chairs 1450, 3 x 2026, 192.168.1.10, v1.2.3, tomorrow")


def test_times():
    text = "From 3 March 2026 at 3pm until 2026-03-04T10:00:00+02:00, or 5 March 2026."
    moments = ["2026-03-03T15:00:00", "2026-03-04T10:00:00+02:00", "2026-03-05"]
    assert sorted(values(moments_in(text)).values()) == moments
    for zoned in "2026-03-03T10:00-05:00", "2026-03-03 10:00 +02:00":
        assert moments_in(zoned)[zoned].value == f"2026-03-03T10:00:00{zoned[-6:]}"
    assert values(times_in("10:00-14h30, 25:61")) == {"10:00": "10:00:00", "14h30": "14:30:00"}


@pytest.mark.parametrize("split", ["tune", "report"])
def test_each_value_of_the_invoices_is_on_offer(split):
    for row in tomllib.loads((INVOICES / f"{split}.toml").read_text("utf-8"))["rows"]:
        wanted = {row.get(name) for name in ("invoice_date", "due_date", "total")} - {None}
        wanted |= {item[n] for item in row.get("items", []) for n in ("quantity", "unit_price")}
        assert wanted <= {*values(numbers_in(row["text"]) | dates_in(row["text"])).values()}
