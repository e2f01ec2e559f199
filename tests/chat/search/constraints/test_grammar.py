import json
import re
import sys
import threading

import jsonschema
import pytest

from beamchat.chat.errors import ConstraintError, OutOfMemoryError, UsageError
from beamchat.chat.search import start_search
from beamchat.chat.search.constraints import grammar
from support.toy import Intent, Noise, Table, ToyTokenizer, byte_tokenizer, search, task_for

BYTES = byte_tokenizer("<marker>", '{"', '":', ' "', '",', '"}', "name", "age", "null", "ab", " a")
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "age": {"type": ["integer", "null"], "minimum": 0, "maximum": 120},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 2},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
    "$defs": {"tag": {"enum": ["a", "é"], "description": "A tag.", "x-order": 1}},
}


@pytest.mark.parametrize("strip_space", [False, True])
@pytest.mark.parametrize("regex", [r"\d{3}-\d{2}", "(ab){6}", "[é😀]{2}x?", " a/b\n", "^y|n$", ""])
def test_answers_match_the_regex(regex, strip_space):
    for seed in range(3):
        options = {"regex": regex, "top": 3, "strip_space": strip_space, "no_repeat_ngram": 2}
        for text in search(Noise(BYTES, seed, padding=2), **options).texts:
            assert re.fullmatch(regex, text, re.ASCII)


@pytest.mark.parametrize(
    "options",
    [
        {"beams": 1},
        {"top": 3},
        {"beams": 4, "groups": 2},
        {"temperature": 1},
        {"strip_space": True},
    ],
)
def test_answers_fit_the_schema(options):
    for seed in range(5):
        run = search(Noise(BYTES, seed), json_schema=PERSON, max_new_tokens=80, **options)
        for text in run.texts:
            jsonschema.validate(json.loads(text), PERSON)


def test_json_is_laid_out_on_one_line_and_forced_tokens_share_a_step():
    text = '{"name": "ab", "age": null}'
    run = search(Intent(BYTES, text), json_schema=PERSON, beams=1)
    assert run.texts == [text]
    assert len(run.steps) <= len(run.answers[0].token_ids) - 4


@pytest.mark.parametrize("text", ["xy", "xyz123"])
def test_an_optional_ending_is_not_forced(text):
    assert search(Intent(BYTES, text), regex="xy(z123)?", beams=1).texts == [text]


def test_a_schema_without_an_end_is_an_error():
    endless = {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}
    with pytest.raises(ConstraintError, match="too complex"):
        search(Noise(BYTES), json_schema=endless)


def test_nothing_settles_until_an_answer_is_certain():
    run = search(Intent(BYTES, "12345"), regex=r"\d{5}", beams=1)
    assert run.pieces == [""] * 5 + ["12345"]
    assert run.progress[2].draft == "123"


@pytest.mark.parametrize("limit", [1, 3, 8])
def test_an_answer_cut_off_by_the_limit_is_an_error(limit):
    with pytest.raises(ConstraintError, match=f"within {limit} tokens"):
        search(Noise(BYTES), json_schema=PERSON, max_new_tokens=limit)


def test_only_complete_answers_compete_at_the_limit():
    model = Table({"*": {"a": 0.9, "b": 0.1}})
    [answer] = search(model, regex="a*b", max_new_tokens=4).answers
    assert (answer.text, answer.finish_reason) == ("aaab", "length")


def test_the_ngram_block_applies_where_the_constraint_leaves_a_choice():
    model = Table({"*": {"a": 0.9, "b": 0.1}})
    assert search(model, regex="[ab]{3}", no_repeat_ngram=2, max_new_tokens=3, beams=1).texts == [
        "aab"
    ]


def test_the_ngram_block_leaves_the_schemas_own_repetitions_alone():
    item = {"properties": {"age": {"type": ["integer", "null"]}}, "additionalProperties": False}
    schema = {"type": "array", "items": item | {"type": "object", "required": ["age"]}}
    text = json.dumps([{"age": None}] * 3)
    options = {"no_repeat_ngram": 8, "max_new_tokens": 40, "beams": 1}
    assert search(Intent(BYTES, text), json_schema=schema, **options).texts == [text]
    assert search(Intent(BYTES, text), **options).texts != [text]


def test_the_minimum_length_is_met_or_reported():
    assert len(search(Noise(BYTES, end_bonus=30), regex="x+", min_new_tokens=4).texts[0]) == 4
    with pytest.raises(ConstraintError, match="--min-new-tokens"):
        search(Noise(BYTES), regex="xy", min_new_tokens=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "(a"}, "unclosed group"),
        ({"regex": "a\\"}, "lone backslash"),
        ({"regex": "((a{1000}){1000}){1000}"}, "over 100,000 characters"),
        ({"json_schema": {"pattern": "^(a{1000}[{]){1000}$"}}, "over 100,000 characters"),
        ({"regex": "a(?=b)"}, "look-around"),
        ({"regex": r"(a)\1"}, "backreferences"),
        ({"regex": r"a\b"}, "lookarounds"),
        ({"json_schema": {"type": "strng"}}, "strng"),
        ({"json_schema": {"x-guidance": {"lenient": True}}}, "x-guidance"),
        ({"json_schema": {"type": "integer", "minimum": 5, "maximum": 3}}, "Unsatisfiable"),
        ({"json_schema": {"$ref": "#/$defs/missing"}}, "missing"),
        ({"json_schema": {"properties": 3}}, "properties"),
        ({"json_schema": {"items": {"minItems": "2"}}}, "minItems.*#/items"),
        ({"json_schema": {"properties": {"a": "string"}}}, "must be an object.*#/properties/a"),
        ({"json_schema": {"not": {"pattern": "(a"}}}, "pattern .* is not valid"),
        ({"json_schema": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}}, "leads back to itself"),
        ({"json_schema": {"$id": "a:b", "items": {"$id": "a://["}}}, "must be a URI"),
        ({"json_schema": {"$dynamicRef": "#node"}}, "dynamicRef"),
        ({"json_schema": json.loads('{"items":' * 60 + "{}" + "}" * 60)}, "nests"),
    ],
)
def test_a_constraint_that_cannot_be_enforced_is_refused_at_the_start(options, message):
    with pytest.raises(UsageError, match=message) as refusal:
        start_search(task_for(Noise(BYTES), **options))
    assert "\n" not in str(refusal.value)


def test_a_property_may_be_named_like_a_keyword():
    schema = {"type": "object", "properties": {"not": {"const": {"if": 1}}}, "required": ["not"]}
    text = '{"not": {"if": 1}}'
    assert search(Intent(BYTES, text), json_schema=schema).texts == [text]


@pytest.mark.parametrize("regex", [r"[^\s\S]", "z", "az"])
def test_a_regex_that_the_model_cannot_meet_is_an_error(regex):
    with pytest.raises(ConstraintError):
        search(Noise(ToyTokenizer("ab")), regex=regex)


@pytest.mark.skipif(sys.platform != "linux", reason="Windows takes no such size")
def test_no_room_for_a_deep_stack_is_out_of_memory(monkeypatch):
    monkeypatch.setattr(grammar, "_STACK_BYTES", 1 << 60)
    usual = threading.stack_size()
    with pytest.raises(OutOfMemoryError):
        search(Noise(BYTES, 0), regex="never compiled before")
    assert threading.stack_size() == usual
