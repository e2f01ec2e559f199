"""What a search under a schema answers, when the model would like to say something else."""

import datetime
import enum
import json
import pathlib
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from beamchat.chat.errors import ConstraintError, UsageError
from beamchat.chat.search import start_search
from beamchat.chat.search.constraints import patterns
from support.toy import Intent, Noise, Table, byte_tokenizer, search, task_for

BYTES = byte_tokenizer('{"', '":', ' "', '",', '"}', '"]', '", "', "name", "age", "null")
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
CLOSED = {"type": "object", "additionalProperties": False}
PERSON = {"type": "object", "properties": {"age": INTEGER, "city": STRING, "name": STRING}}


class Wish(Intent):
    """Once it has been kept from saying its text, it ends the answer as soon as it may."""

    def __call__(self, answer):
        logits = super().__call__(answer)
        logits[BYTES.ids(b'"', b"}", b"]", b",")] += [4, 3, 3, 2]
        return logits


def unrepeated(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def greedy(wish, schema):
    text = wish if isinstance(wish, str) else json.dumps(wish)
    return search(Wish(BYTES, text), json_schema=schema, beams=1, max_new_tokens=400).texts[0]


def assert_fits(text, schema):
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    value = json.loads(text, object_pairs_hook=unrepeated)
    jsonschema.validate(value, schema, format_checker=formats)


def set_of(item):
    return {"type": "array", "items": item, "uniqueItems": True}


POSTCODE = CLOSED | {
    "properties": {"country": STRING, "code": STRING},
    "if": {"properties": {"country": {"const": "NO"}}},
    "then": {"properties": {"code": {"pattern": "^[0-9]{4}$"}}},
    "else": {"properties": {"code": {"enum": ["none"]}}},
}
SIZES = CLOSED | {"properties": {"radius": INTEGER, "side": INTEGER}}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+"
    r"[A-Za-z]{2,}$"
)
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (
            {"type": "object", "additionalProperties": INTEGER, "minProperties": 3},
            '{"a": 1, "b": 1, "c": 1}',
            '{"a": 1, "a": 1, "a": 1}',
        ),
        ({}, '[{"a": {"a": 1}}, {"a": 2}]', '[{"b": {"\\n": 1, "\\u000a": 2}}]'),
        (PERSON | CLOSED, '{"name": "a", "age": 1}', '{"name": "a", "name": "b"}'),
        (SIZES, '{"side": 1, "radius": 2}', '{"side": 1, "radius": 2, "side": 3}'),
        (PERSON | {"required": ["age"]}, '{"name": "a", "age": 1, "x": 2}', '{"name": "a"}'),
        (CLOSED | {"patternProperties": {"^[ab]$": INTEGER}}, '{"b": 1}', '{"a": 1, "a": 2}'),
        (STRING | {"format": "date"}, '"2024-02-29"', '"2023-02-29"'),
        (STRING | {"format": "date"}, '"2000-02-29"', '"1900-02-29"'),
        (STRING | {"format": "date"}, '"0001-12-31"', '"0000-01-01"'),
        (STRING | {"format": "date-time"}, '"2024-02-29T10:00:59Z"', '"2023-02-29T10:00:00Z"'),
        (STRING | {"format": "time"}, '"10:00:59+01:00"', '"10:00:60Z"'),
        (STRING | {"format": "uri-reference"}, '"../a%20b#c"', '"a b"'),
        (STRING | {"format": "json-pointer"}, '"/a~1b/0"', '"a/b"'),
        (STRING | {"format": "email", "pattern": ZOD_EMAIL}, '"a.b@c.no"', '"a..b@c.no"'),
        (STRING | {"pattern": "^(?!ab$)[ab]{2,3}$"}, '"aba"', '"ab"'),
        (STRING | {"pattern": r"^([ab])-\1$"}, '"b-b"', '"a-b"'),
        (STRING | {"pattern": r"^(?!^[-.]*$)-?\d*\.?\d*$"}, '"-0.5"', '"-"'),
        (STRING | {"pattern": r"^(?=.)(.)\1$"}, '"éé"', '"aé"'),
        (set_of(STRING), '["a", "b"]', '["a", "a"]'),
        (set_of({"enum": ["red", "rose"]}), '["rose", "red"]', '["red", "red"]'),
        (set_of({"enum": ["red", "rose"]}), '["red"]', '["red", "rose", "red"]'),
        (set_of(INTEGER | {"minimum": 1, "maximum": 500}), "[1, 10]", "[400, 400]"),
        (set_of(INTEGER | {"minimum": 1, "maximum": 2}), "[2, 1]", "[1, 2, 1]"),
        (set_of({"type": "boolean"}), "[true, false]", "[true, true]"),
        (INTEGER | {"not": {"const": 1}}, "10", "1"),
        ({"oneOf": [STRING, {"maxLength": 3}]}, '"four"', '"two"'),
        (POSTCODE, '{"country": "NO", "code": "0150"}', '{"country": "NO", "code": "N-01"}'),
        (POSTCODE, '{"country": "SE", "code": "none"}', '{"country": "SE", "code": "0150"}'),
        (
            SIZES | {"oneOf": [{"required": ["radius"]}, {"required": ["side"]}]},
            '{"side": 1}',
            '{"side": 1, "radius": 1}',
        ),
        (SIZES | {"not": {"required": ["side"]}}, '{"radius": 1}', '{"side": 1}'),
        (SIZES | {"maxProperties": 1, "required": ["side"]}, '{"side": 1}', '{"radius": 1}'),
        (SIZES | {"dependentRequired": {"side": ["radius"]}}, '{"radius": 1}', '{"side": 1}'),
        (SIZES | DRAFT_4 | {"dependencies": {"side": ["radius"]}}, "{}", '{"side": 1}'),
        ({"propertyNames": {"pattern": "^[a-z]{2}$"}}, '{"no": 1}', '{"nor": 1}'),
        ({"allOf": [PERSON], "unevaluatedProperties": False}, '{"age": 1}', '{"x": 1}'),
        ({"if": PERSON, "unevaluatedProperties": False}, '{"age": 1}', '{"x": 1}'),
        (CLOSED | {"properties": {"a": {"not": {}}}}, "{}", '{"a": 1}'),
        (DRAFT_4 | INTEGER | {"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        (DRAFT_4 | {"items": [INTEGER], "additionalItems": False}, "[1]", "[1, 2]"),
    ],
)
def test_one_beam_says_what_fits_and_gets_round_what_does_not(schema, right, wrong):
    assert_fits(right, schema)
    assert greedy(right, schema) == right
    with pytest.raises((jsonschema.ValidationError, AssertionError)):
        assert_fits(wrong, schema)
    assert_fits(greedy(wrong, schema), schema)


def test_a_schema_that_nothing_fits_is_an_error():
    with pytest.raises(ConstraintError):
        greedy("1", {"enum": [1, 2], "not": INTEGER})


@pytest.mark.parametrize("schema", [PERSON, PERSON | CLOSED, PERSON | {"required": ["age"]}])
def test_optional_properties_come_in_the_models_order(schema):
    text = '{"name": "Kari", "age": 41, "city": "Oslo"}'
    assert greedy(text, schema) == text


def test_a_model_that_would_break_the_line_still_gives_its_properties():
    first = {"{": 0.9, '{"': 0.09, "{}": 0.01}
    model = Table({"": first, "{": {"}": 0.9, '"': 0.1}, '{"': {'age": 41}': 1.0}})
    assert search(model, json_schema=PERSON, beams=1).texts == ['{"age": 41}']


def test_required_properties_keep_the_schemas_order():
    schema = PERSON | {"required": ["name", "city", "age"]}
    assert list(json.loads(greedy({"name": "Kari"}, schema))) == ["age", "city", "name"]


def test_a_models_own_keys_wait_for_the_required_ones():
    text = greedy({"title": "Dr"}, PERSON | {"required": ["name"]})
    assert next(iter(json.loads(text))) in PERSON["properties"]


def test_a_key_is_no_pattern():
    wish = {"a/b": 1, "": 2, "$(x).*": 3, 'é"\\\n': 4}
    schema = CLOSED | {"properties": dict.fromkeys(sorted(wish), INTEGER)}
    text = json.dumps(wish, ensure_ascii=False)
    assert greedy(text, schema) == text


def test_numbers_are_read_as_written():
    assert greedy("19.99", {"multipleOf": 0.01}) == "19.99"
    assert abs(json.loads(greedy("1e999", {"type": "number"}))) < float("inf")


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list["Pet"] = []


Pet = Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
Colour = enum.StrEnum("Colour", ["red", "green"])
AN_ID = "9f1c2b3a-4d5e-4f60-8a7b-0c1d2e3f4a5b"


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        (Pet, {"friends": [{"lives": 3, "kind": "cat"}], "kind": "dog"}, {"lives": 3}),
        (pathlib.Path, "/a/b.txt", 3),
        (pydantic.UUID4, AN_ID, AN_ID.replace("-4f", "-1f")),
        (set[str], ["a", "b"], ["a", 1]),
        (frozenset[Colour], ["green", "red"], ["red", "blue"]),
        (dict[Colour, int], {"green": 1, "red": 2}, {"blue": 1}),
        (dict[uuid.UUID, int], {AN_ID: 1}, {"x": 1}),
        (tuple[int, str], [1, "a"], [1]),
        (datetime.date | None, None, "2023-02-29"),
        (pydantic.SecretStr, "hush", None),
    ],
)
def test_pydantic_reads_what_is_written_for_its_schemas(kind, right, wrong):
    model = pydantic.create_model("Model", field=(kind, ...))
    schema = model.model_json_schema()
    assert json.loads(greedy({"field": right}, schema)) == {"field": right}
    with pytest.raises(pydantic.ValidationError):
        model.model_validate({"field": wrong})
    model.model_validate_json(greedy({"field": wrong}, schema))


@pytest.mark.parametrize("field", [STRING, {"enum": ["a"]}, {"$ref": "#/components/schemas/S"}])
def test_nullable_admits_null(field):
    def schema(nullable):
        return {"items": field | {"nullable": nullable}, "components": {"schemas": {"S": STRING}}}

    assert greedy(["a", None], schema(True)) == '["a", null]'
    assert None not in json.loads(greedy(["a", None], schema(False)))


def test_openais_wrappers_are_opened():
    wrapper = {
        "name": "n",
        "strict": True,
        "schema": {"$ref": "#/$defs/a", "$defs": {"a": INTEGER}},
    }
    for schema in wrapper, {"type": "json_schema", "json_schema": wrapper}:
        assert greedy("12", schema) == "12"
        assert_fits(greedy('"a"', schema), INTEGER)


def test_references_follow_ids_and_anchors():
    inner = {"$id": "inner", "$ref": "#/$defs/n", "$defs": {"n": {"const": 1}}}
    parts = {"inner": inner, "n": {"$anchor": "two", "const": 2}}
    items = [{"$ref": "inner"}, {"$ref": "#two"}]
    schema = {"$id": "https://schemas.invalid/outer", "$defs": parts, "prefixItems": items}
    assert greedy("[]", schema | {"minItems": 2, "type": "array"}) == "[1, 2]"


def test_a_reference_to_another_document_is_refused(tmp_path):
    (other := tmp_path / "other.json").write_text(json.dumps(INTEGER))
    with pytest.raises(UsageError, match="nothing is fetched"):
        greedy("1", {"not": {"$ref": other.as_uri()}})


@pytest.mark.parametrize("keyword", ["pattern", "patternProperties"])
def test_a_runaway_pattern_is_an_error(keyword, monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_SECONDS", 0.01)
    pattern, text = "^(a|a)+$", "a" * 40 + "!"
    rule, wish = (pattern, [text]) if keyword == "pattern" else ({pattern: False}, [{text: 1}])
    with pytest.raises(ConstraintError, match="takes too long"):
        greedy(wish, {"items": {"not": {keyword: rule}}})


@pytest.mark.parametrize("options", [{}, {"require": ["a"]}])
@pytest.mark.parametrize(
    ("schema", "notice"),
    [
        ({"items": {"minlength": 2}}, "'minlength'.*#/items.*Did you mean 'minLength'"),
        ({"requried": ["a"]}, "Did you mean 'required'"),
        (STRING | {"x-quotes": True}, "Did you mean 'x-quote'"),
        (STRING | {"x-quote": True, "colour": "red"}, "'colour' is unknown"),
        (STRING | {"format": "datetime"}, "Did you mean 'date-time'"),
        (STRING | {"format": "colour", "x-order": 1, "title": "A"}, None),
    ],
)
def test_an_unknown_word_has_no_effect_but_a_notice(schema, notice, options):
    task = task_for(Noise(BYTES), json_schema=schema, quotable=("a",), **options)
    notices = start_search(task).notices
    assert [bool(re.search(notice, text)) for text in notices] == ([True] if notice else [])


def test_a_long_chain_of_references_is_an_error():
    chain = {str(link): {"$ref": f"#/$defs/{link + 1}"} for link in range(600)}
    with pytest.raises(ConstraintError, match="too deep"):
        greedy("1", {"$ref": "#/$defs/0", "$defs": chain | {"600": INTEGER}})


def test_a_long_chain_of_references_overflows_no_stack():
    links = {str(n): {"type": "array", "items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(1500)}
    schema = {"$ref": "#/$defs/0", "$defs": links | {"1500": {"type": "null"}}}
    assert search(Wish(BYTES, "[[]]"), json_schema=schema, beams=1).texts == ["[[]]"]
