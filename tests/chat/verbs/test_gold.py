import pytest

from beamchat.chat.verbs.gold import Comparison, field_figures, label_figures, show_figures


def test_the_figures_for_labels():
    rows = [("a", "A", 0.96)] * 5 + [("a", "b", 0.75)] * 2 + [("b", "b", 0.75), ("b", "a", 0.55)]
    compared = [Comparison(gold, given, probability=p) for gold, given, p in rows]
    figures = label_figures([*compared, Comparison("b", None)])
    assert (figures["rows"], figures["accuracy"]) == (10, 0.6)
    assert figures["margin"] == pytest.approx((0.8318 - 0.3127) / 2, abs=1e-3)  # Wilson, 6 of 10
    assert figures["calibration_error"] == pytest.approx((5 * 0.04 + (2.25 - 1) + 0.55) / 10)
    assert figures["confusions"] == [
        {"gold": "a", "given": "b", "rows": 2},
        {"gold": "b", "given": "a", "rows": 1},
        {"gold": "b", "given": None, "rows": 1},
    ]
    kept = {t["min_probability"]: (t["rows"], t["accuracy"]) for t in figures["thresholds"]}
    assert (kept[0.5], kept[0.7], kept[0.95]) == ((9, 0.6667), (8, 0.75), (5, 1.0))


def test_the_figures_for_fields():
    names = [("Ann", "ann"), ("Bo", "Bo"), ("", ""), ("Cy", "")]
    phones = [("", "1"), ("", ""), ("", None), ("2", "2")]
    pairs = {"name": names, "phone": phones}
    figures = field_figures([Comparison(*pair, field) for field in pairs for pair in pairs[field]])
    assert (figures["rows"], figures["accuracy"]) == (4, 5 / 8)
    assert figures["fields"] == {"name": 0.75, "phone": 0.5}
    assert (figures["absent"], figures["absent_left_empty"]) == (4, 0.5)


def test_a_label_is_neither_markup_nor_an_escape(capsys):
    show_figures(label_figures([Comparison("[/red] :smile:", "\x1b[2J", probability=0.1)]))
    shown = capsys.readouterr().err
    assert "[/red] :smile:" in shown
    assert "\\x1b[2J" in shown
    assert "\x1b" not in shown
