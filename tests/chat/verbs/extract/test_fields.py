import datetime
import enum

import jsonschema
import pydantic
import pytest

from beamchat.chat.errors import UsageError
from beamchat.chat.verbs.extract.fields import Fields
from beamchat.chat.verbs.extract.form import Form


class Size(enum.StrEnum):
    SMALL = "Small"
    LARGE = "Large"


class Order(pydantic.BaseModel):
    product: str = pydantic.Field(description="what was bought")
    note: str | None = None
    size: Size | None
    day: datetime.date
    count: int
    paid: bool
    tags: list[str]


def test_a_pydantic_models_fields_may_all_be_null_and_its_free_text_is_quoted():
    fields = Fields([], Order.model_json_schema())
    assert list(filter(fields.is_copied, fields.names)) == ["product", "note", "day", "count"]
    assert {"product: what was bought", "size: Small, Large"} < {*fields.described().split("\n")}
    valid = jsonschema.Draft202012Validator(Form(fields, "").schema).is_valid
    empty = dict.fromkeys(Order.model_fields)
    assert valid(empty)
    assert not any(map(valid, [{}, empty | {"size": "huge"}, empty | {"more": 1}]))


@pytest.mark.parametrize(
    ("name", "cell", "value"),
    [
        ("product", "007", "007"),
        ("product", " ", None),
        ("size", "small", "Small"),
        ("count", "3.0", 3),
        ("paid", "FALSE", False),
        ("paid", "Yes", True),
        ("tags", '["a"]', ["a"]),
    ],
)
def test_a_cell_gets_its_fields_type(name, cell, value):
    assert repr(Fields([], Order.model_json_schema()).typed(name, cell)) == repr(value)


@pytest.mark.parametrize(
    ("schema", "quoted"),
    [
        ({}, True),
        (True, True),
        ({"description": "who"}, True),
        ({"type": ["string", "null"]}, True),
        ({"allOf": [{"type": "string"}]}, True),
        ({"type": "string", "x-quote": False}, False),
        ({"type": "string", "oneOf": [{"const": "a"}, {"const": "b"}]}, False),
        ({"allOf": [{"type": "string"}, {"enum": ["a"]}]}, False),
    ],
)
def test_text_is_quoted_unless_the_schema_says_otherwise(schema, quoted):
    fields = Fields([], {"properties": {"f": schema}})
    assert ("'x-quote': True" in str(Form(fields, "").schema)) == fields.is_copied("f") == quoted


@pytest.mark.parametrize("reference", ["#/$defs/a%20b", "#/$defs/c/anyOf/0", "#size"])
def test_a_reference_is_followed_as_the_grammar_follows_it(reference):
    size = {"enum": ["S", "L"]}
    known = {"a b": size, "c": {"anyOf": [size]}, "d": size | {"$anchor": "size"}}
    fields = Fields([], {"properties": {"size": {"$ref": reference}}, "$defs": known})
    assert (fields.described(), fields.typed("size", "l")) == ("size: S, L", "L")


def test_a_model_that_holds_itself():
    class Part(pydantic.BaseModel):
        name: str
        within: "Part | None"

    assert Fields([], Part.model_json_schema()).names == ["name", "within"]
    assert Fields([], Part.model_json_schema()).described().startswith("name\nwithin\n  name\n")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({}, '"properties"'),
        ({"properties": ["a"]}, '"properties"'),
        ({"$ref": "#/$defs/gone"}, '"properties"'),
        ({"properties": {}}, "not 0"),
        ({"properties": {"Error": {}}}, "not 'error'"),
        ({"properties": {"a b": {}, "A_b": {}}}, "name of its own"),
    ],
)
def test_a_schema_that_gives_no_columns_is_refused(schema, message):
    with pytest.raises(UsageError, match=message):
        Fields([], schema)


@pytest.mark.parametrize(
    "rule",
    [{"minimum": "1"}, {"multipleOf": 0}, {"$ref": "#/gone"}, {"$ref": "#/properties/total"}],
)
def test_a_malformed_number_is_refused_though_the_grammar_never_sees_it(rule):
    with pytest.raises(UsageError, match="--json-schema can't be used"):
        Fields([], {"properties": {"total": {"type": "number", **rule}}})
