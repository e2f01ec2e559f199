import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamchat.chat.errors import ConstraintError, InputError, UsageError
from beamchat.chat.options.declarations import SearchOptions, merge
from support.toy import END, Intent, Noise, Table, ToyTokenizer, byte_tokenizer, search

BYTES = byte_tokenizer('{"', '":', ' "', '",', '"}', '."}', '"]', "null", " the", "cat", "at")
TEXT = 'The cat said "hi\\there" at\n1,299.50 € in 東京都.'
QUOTED = {"type": "string", "x-quote": True}


def record(field, **more):
    properties = {"properties": {"a": field}, "required": ["a"], "additionalProperties": False}
    return {"type": "object", **properties, **more}


def every_quote(*texts):
    model = Noise(ToyTokenizer(sorted(set("".join(texts)))))
    return set(search(model, quote=True, quotable=texts, beams=64, top=64, patience=99).texts)


def test_quotes_are_the_spans_between_word_boundaries():
    assert every_quote(" an ox, ", "up") == {"an", "an ox", "an ox,", "ox", "ox,", ",", "up"}
    assert every_quote("3.14.") == {"3.14", "3.14.", "."}
    assert every_quote("東京x") == {"東", "京", "x", "東京", "京x", "東京x"}
    assert every_quote("e\u0301a") == {"e\u0301a"}


@settings(max_examples=60)
@given(st.text(min_size=1).filter(str.strip), st.booleans())
def test_any_text_can_be_quoted(text, strip_space):
    options = {"quotable": (text,), "top": 3, "max_new_tokens": 999, "strip_space": strip_space}
    for quote in search(Noise(BYTES, end_bonus=3), quote=True, **options).texts:
        assert quote and quote in text


def test_a_quote_beats_the_ngram_block():
    options = {"quotable": ("ha ha ha ha",), "no_repeat_ngram": 2, "beams": 1}
    assert search(Intent(BYTES, "ha ha ha"), quote=True, **options).texts == ["ha ha ha"]
    assert say("cat said", QUOTED, no_repeat_ngram=1) == "cat said"


@pytest.mark.parametrize(
    ("least", "top", "texts"),
    [
        (0.09, 2, ["ox", "up"]),
        (0.11, 2, ["ox"]),
        (0.16, 2, [""]),
        (0.14, 1, ["ox"]),
        (0.16, 1, [""]),
    ],
)
def test_a_quote_that_is_too_unlikely_leaves_the_answer_empty(least, top, texts):
    model = Table({"": {"no": 0.6, "ox": 0.3, "up": 0.1}, "ox": {END: 0.5, "no": 0.5}})
    options = {"quotable": ("ox", "up"), "min_quote_probability": least, "top": top}
    run = search(model, quote=True, **options)
    assert run.texts == texts
    assert any("probability of 0.15" in line for line in run.search.notices) == (texts == [""])


def test_no_text_settles_that_may_yet_be_taken_back():
    model = Table({"": {"東": 0.1}, "東": {"京": 0.9, END: 0.1}, "東|京": {"都": 0.9, END: 0.1}})
    options = {"quotable": ("東京都",), "min_quote_probability": 0.5, "patience": 9}
    assert "".join(search(model, quote=True, **options).pieces) == ""


def test_the_least_probability_goes_with_quotes_only():
    standing = {"quote": True, "min_quote_probability": 0.1}
    assert merge(standing, {"regex": "a"}) == {"regex": "a"}
    assert merge(standing, {"quote": True}) == standing
    with pytest.raises(UsageError, match="needs --quote"):
        SearchOptions.of({"min_quote_probability": 0.1})


def test_a_long_document_can_be_quoted():
    document = " ".join(f"item {n} costs {n * 7}." for n in range(10_000))
    options = {"quotable": (document,), "max_new_tokens": 60}
    assert search(Intent(BYTES, "9876 costs 69132"), quote=True, **options).texts == [
        "9876 costs 69132"
    ]
    text = '{"a": "9876 costs 69132"}'
    assert search(Intent(BYTES, text), json_schema=record(QUOTED), **options).texts == [text]


@pytest.mark.parametrize("options", [{"quote": True}, {"json_schema": QUOTED}])
def test_having_nothing_to_quote_is_an_error(options):
    with pytest.raises(InputError, match="no text to quote"):
        search(Noise(BYTES), quotable=(" \n",), **options)


def strings_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


@pytest.mark.parametrize(
    "schema",
    [
        QUOTED,
        record(QUOTED),
        record({"type": ["string", "null"], "x-quote": True}),
        record({"anyOf": [QUOTED, {"type": "null"}]}),
        record({"anyOf": [{"type": "string"}, {"type": "null"}], "x-quote": True}),
        record({"type": "array", "items": QUOTED, "minItems": 2, "maxItems": 3}),
        record({"$ref": "#/$defs/q"}, **{"$defs": {"q": QUOTED}}),
        record({"$ref": "#/$defs/s", "x-quote": True}, **{"$defs": {"s": {"type": "string"}}}),
    ],
)
def test_a_quoted_string_cannot_be_invented(schema):
    options = {"json_schema": schema, "quotable": (TEXT,), "max_new_tokens": 250, "top": 3}
    runs = [search(Noise(BYTES, seed), strip_space=seed == 1, **options) for seed in range(4)]
    quotes = [quote for run in runs for text in run.texts for quote in strings_in(json.loads(text))]
    assert quotes
    assert all(quote and quote in TEXT for quote in quotes)


def say(value, schema, **options):
    """What comes out when the model would like to give `value`."""
    model = Intent(BYTES, json.dumps(value, ensure_ascii=False))
    run = search(model, json_schema=schema, quotable=(TEXT,), max_new_tokens=99, **options)
    return json.loads(run.texts[0])


@pytest.mark.parametrize("value", [TEXT, '"hi\\there"', "at\n1,299.50", "京", None])
def test_any_span_can_be_given_in_json(value):
    assert say({"a": value}, record(QUOTED | {"type": ["string", "null"]}), beams=1) == {"a": value}


def test_one_token_may_end_the_quote_and_close_the_string():
    model = Intent(BYTES, '{"a": "都."}')
    [answer] = search(model, json_schema=record(QUOTED), quotable=(TEXT,), beams=1).answers
    assert answer.token_ids[-2:-1] == BYTES.ids('."}')


def test_other_strings_stay_free():
    schema = {"type": "array", "prefixItems": [{"type": "string"}, QUOTED], "items": False}
    assert say(["dog", "cat"], schema) == ["dog", "cat"]
    assert say(["dog", "dog"], schema | {"minItems": 2})[1] in TEXT


@pytest.mark.parametrize("value", ["cat said", "category"])
def test_a_string_may_be_a_quote_or_something_else(value):
    assert say({"a": value}, record({"anyOf": [QUOTED, {"const": "category"}]})) == {"a": value}


def test_a_quote_keeps_its_other_rules():
    assert say("The cat said", QUOTED | {"maxLength": 7}, beams=1) == "The cat"
    assert say("cat", QUOTED | {"pattern": r"^[0-9][0-9,.]+$"}) == "1,299.50"


@pytest.mark.parametrize("rule", [{"minLength": 3}, {"pattern": "^c"}])
@pytest.mark.parametrize("way", ["anyOf", "oneOf", "$ref"])
def test_rules_may_lie_below_the_mark(rule, way):
    branches = [{"type": "string", **rule}, {"type": "null"}]
    field = {way: "#/$defs/s" if way == "$ref" else branches, "x-quote": True}
    schema = record(field, **{"$defs": {"s": {"anyOf": branches}}})
    assert say({"a": "cat"}, schema) == {"a": "cat"}
    assert say({"a": None}, schema) == {"a": None}
    assert say({"a": "at"}, schema) != {"a": "at"}


@pytest.mark.parametrize(
    "field",
    [
        {"type": "array", "x-quote": True},
        {"anyOf": [{"type": "array"}, {"type": "null"}], "x-quote": True},
        {"$ref": "#", "x-quote": True},
        {"enum": ["cat"], "x-quote": True},
        {"type": "string", "x-quote": "yes"},
    ],
)
def test_a_misplaced_mark_is_refused(field):
    with pytest.raises(UsageError, match=r"x-quote.*#/properties/a"):
        search(Noise(BYTES), json_schema=record(field), quotable=(TEXT,))


@pytest.mark.parametrize("number", ["555-0188", "12:30", "1/2", "1’299", "1\xa0299", "-5", "-.5"])
def test_a_number_is_quoted_whole(number):
    assert every_quote(number) == {number}


def test_a_hyphen_beside_a_letter_is_no_part_of_a_number():
    assert every_quote("A-1") == {"A", "A-", "A-1", "-", "-1", "1"}


CALL = "Order 55 or 5551 is late, call 555-0188 today"
FOUR_DIGITS = QUOTED | {"pattern": "^[0-9]{4}$"}


def extract(wish, schema, text, beams=1):
    model = Intent(BYTES, json.dumps(wish))
    run = search(model, json_schema=schema, quotable=(text,), max_new_tokens=99, beams=beams)
    return json.loads(run.texts[0])


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize(
    ("wish", "rules", "found"),
    [
        ("0188", FOUR_DIGITS, "5551"),
        ("555-0188", FOUR_DIGITS, "5551"),
        ("5551", {"pattern": r"^\d{3}-\d{4}$"}, "555-0188"),
        ("today", {"pattern": r"^[a-z]+ \d+-\d+$"}, "call 555-0188"),
        ("today", {"minLength": len(CALL)}, CALL),
    ],
)
def test_the_only_quote_that_fits_is_found(wish, rules, found, beams):
    assert extract({"a": wish}, record(QUOTED | rules), CALL, beams) == {"a": found}


def test_a_string_that_no_quote_fits_is_null_or_absent_or_an_error():
    wish, text = {"a": "0188"}, "call 555-0188"
    assert extract(wish, record(FOUR_DIGITS | {"type": ["string", "null"]}), text) == {"a": None}
    assert extract(wish, record(FOUR_DIGITS | {"nullable": True}), text) == {"a": None}
    assert extract(wish, record(FOUR_DIGITS, required=[]), text) == {}
    assert extract(["0188"], {"type": "array", "items": FOUR_DIGITS}, text) == []
    with pytest.raises(ConstraintError, match="nothing to quote that fits"):
        extract(wish, record(FOUR_DIGITS), text)


def test_optional_quotes_come_in_any_order():
    schema = record(QUOTED, required=[]) | {"properties": {"a": QUOTED, "b": FOUR_DIGITS}}
    assert list(extract({"b": "5551", "a": "late"}, schema, CALL).values()) == ["5551", "late"]


def test_a_mark_that_the_grammar_does_not_see_still_holds():
    schema = {"type": "array", "items": {"enum": ["cat", "dog"]}, "contains": QUOTED}
    assert say(["dog", "cat"], schema) == ["dog", "cat"]
    assert "cat" in say(["dog"], schema)
