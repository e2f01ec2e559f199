import datetime
import decimal
import json
from pathlib import Path

import jsonschema
import pydantic
import pytest

from beamchat import Chatbot
from beamchat.chat.verbs.extract.fields import Fields
from beamchat.chat.verbs.extract.form import Form

TEXT = "Date: 3 March 2026  Due: 2 April 2026\n2 x Lamp à 785,40\nGesamtbetrag: 1.570,80 EUR"


class Line(pydantic.BaseModel):
    what: str
    count: int = pydantic.Field(gt=0, lt=100)
    price: decimal.Decimal


class Seller(pydantic.BaseModel):
    email: pydantic.EmailStr | None = None
    since: datetime.date


class Invoice(pydantic.BaseModel):
    day: datetime.date
    total: float | None
    lines: list[Line]
    seller: Seller


def form_of(properties, text, **schema):
    return Form(Fields([], {"properties": properties, **schema}), text, unguided=True)


def allowed(form, name, candidates):
    check = jsonschema.Draft202012Validator(form.schema)
    empty = dict.fromkeys(form.schema["properties"])
    return [each for each in candidates if check.is_valid(empty | {name: each})]


def test_spellings_become_values_at_any_depth_and_back():
    form = Form(Fields([], Invoice.model_json_schema()), TEXT)
    lines = [{"what": "2", "count": "2", "price": "785,40"}, dict.fromkeys(Line.model_fields)]
    said = {"day": "3 March 2026", "total": "1.570,80", "lines": lines, "seller": None}
    jsonschema.validate(said, form.schema)
    found = form.values(said | {"seller": {"email": None, "since": None}}, pytest.fail)
    assert found == {
        "day": "2026-03-03",
        "total": 1570.8,
        "lines": [{"what": "2", "count": 2, "price": 785.4}],
        "seller": None,
    }
    assert form.answer(found) == said | {"lines": lines[:1]}


def test_a_field_may_refer_to_a_part_of_another_as_zod_writes_it():
    lines = {"type": "array", "items": {"properties": {"count": {"type": "integer"}}}}
    form = form_of({"lines": lines, "first": {"$ref": "#/properties/lines/items"}}, TEXT)
    assert allowed(form, "first", [{"count": "2"}, {"count": "7"}]) == [{"count": "2"}]
    assert form.values({"first": {"count": "2"}}, pytest.fail)["first"] == {"count": 2}


def test_only_what_the_text_has_and_the_schema_allows_is_offered():
    small = {"allOf": [{"type": "integer"}, {"maximum": 10}]}
    form = form_of({"small": small, "free": {"type": "integer", "x-quote": False}}, TEXT)
    assert allowed(form, "small", ["2", "2026", "785,40", "7", 2, None]) == ["2", None]
    assert allowed(form, "free", ["2", 7]) == [7]


@pytest.mark.parametrize(
    ("name", "values", "text", "expected"),
    [
        ("vegan", ["yes", "no"], "A vegan cafe by the highway, no parking.", ["yes", "no"]),
        ("priority", ["high", "low"], "A vegan cafe by the highway, no parking.", []),
        ("halal", ["yes", "no"], "A vegan cafe by the highway, no parking.", []),
        ("priority", ["high", "low"], "Priority: at once!", ["high", "low"]),
        ("priority", ["high", "low"], "Priority: urgent. The battery is low.", ["high", "low"]),
        ("priority", ["high", "low"], "Priority: high", ["high"]),
        ("country", ["DE", "IT"], "Ship it to my country, Germany.", ["DE", "IT"]),
        ("city", ["北京", "上海"], "我住在北京市", ["北京"]),
        ("stars", ["3 out of 5", "5 out of 5"], "Once 5-out-of-5; 3 out of 50.", ["5 out of 5"]),
        ("starRating", ["low", "high"], "Its rating is poor.", ["low", "high"]),
    ],
)
def test_an_optional_enum_may_always_be_empty(name, values, text, expected):
    flat = {name: {"enum": values}}
    assert allowed(form_of(flat, text), name, [*values, None]) == [*expected, None]
    nested = [{name: each} for each in (*values, None)]
    found = allowed(form_of({"in": {"properties": flat}}, text), "in", nested)
    assert [each[name] for each in found] == [*expected, None]


def test_a_judgement_is_left_to_the_model():
    moods = {"enum": ["glad", "sad"]}
    for form in (
        form_of({"mood": moods}, "Hooray!", required=["mood"]),
        form_of({"mood": moods | {"x-quote": False}}, "Hooray!"),
    ):
        assert allowed(form, "mood", ["glad", "sad", "cross"]) == ["glad", "sad"]


def test_a_model_that_knows_nothing_still_invents_nothing(tiny_model):
    schema = Invoice.model_json_schema()
    schema["properties"]["lines"]["maxItems"] = 2
    schema["properties"] |= {f"n{n}": {"type": ["number", "null"]} for n in range(6)}
    schema["properties"] |= {"tags": {"type": "array", "maxItems": 2}}
    texts, bot = [TEXT, f"{TEXT} ann@example.com", f"{TEXT}."], Chatbot.load(tiny_model)

    def leaves(held):
        inner = held.values() if isinstance(held, dict) else held
        return (
            [x for each in inner for x in leaves(each)] if isinstance(held, dict | list) else [held]
        )

    parsed = {3, 2, 2026, 785.4, 1570.8, "2026-03-03", "2026-04-02", None}
    found = leaves(list(bot.extract(texts, json_schema=schema)))
    assert all(each in parsed or each in texts[1] + texts[2] for each in found)
    assert parsed & set(found) > {None}


def test_examples_show_spellings_and_gold_may_be_typed_as_people_do(run, engine):
    Path("in.csv").write_text('text,true_total,true_day\n"$1,200.50 by 03/04/2026","$1,200.50",\n')
    Path("done.csv").write_text(f'text,total,day\n"{TEXT}",1570.8,2026-04-02\n')
    schema = {
        "properties": {"total": {"type": "number"}, "day": {"type": "string", "format": "date"}}
    }
    engine.reply = lambda text: '{"total": "$1,200.50", "day": "03/04/2026"}'
    flags = "--examples done.csv --gold true_ --report r.json --json-schema"
    [row], said = run(f"extract in.csv {flags}", json.dumps(schema))
    assert row["fields"] == {"total": 1200.5, "day": "2026-03-04"}
    assert "03/04/2026 is read month first" in said
    assert "most of its examples" not in said
    shown = json.loads(engine.requests[0].prompt[-2]["content"])
    assert shown == {"total": "1.570,80", "day": "2 April 2026"}
    assert json.loads(Path("r.json").read_text())["fields"] == {"total": 1, "day": 0}

    Path("done.csv").write_text("text,total,day\nVery urgent,5,\n")
    assert '"x-quote": false' in run(f"extract in.csv {flags}", json.dumps(schema))[1]


@pytest.mark.parametrize(
    ("rule", "fitting"),
    [
        ({"multipleOf": 0.01}, ["0", "0.07", "19.99"]),
        ({"minimum": 0, "exclusiveMinimum": True}, ["0.07", "19.99", "1.2345"]),  # draft 4
    ],
)
def test_a_numbers_rules_mean_what_they_do_to_the_grammar(rule, fitting):
    form = form_of({"price": {"type": "number", **rule}}, "0 or 0.07 or 19.99 or 1.2345")
    assert allowed(form, "price", ["0", "0.07", "19.99", "1.2345"]) == fitting
