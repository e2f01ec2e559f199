"""On random schemas, a value can be written if and only if jsonschema finds that it fits."""

import itertools
import json
import random

import jsonschema
import pytest

from beamchat.chat.errors import ConstraintError, UsageError
from beamchat.chat.search.constraints.build import build_constraint
from support.toy import Noise, byte_tokenizer, task_for

BYTES = byte_tokenizer()
KEYS = ["a", "ab", "b"]
SCALARS = [None, True, False, 0, 1, 2, 12, "", "a", "ab", "b", 'a"']
PATTERNS = ["^a", "b$", "^a$", "^(?!a$)", "^(?=.*b)[ab]+$"]
TYPES = ["null", "boolean", "integer", "string", "array", "object"]


def random_schema(rng, depth=0):
    def part():
        return random_schema(rng, depth + 1) if rng.random() < 0.85 else rng.random() < 0.5

    def some(items):
        return rng.sample(items, rng.randint(1, 2))

    rules = {
        "type": lambda: some(TYPES),
        "enum": lambda: rng.sample(SCALARS, 4),
        "required": lambda: some(KEYS),
        "dependentRequired": lambda: {rng.choice(KEYS): some(KEYS)},
        "pattern": lambda: rng.choice(PATTERNS),
        "uniqueItems": lambda: True,
        **dict.fromkeys(
            ["minimum", "maximum", "maxLength", "minProperties", "maxProperties", "maxContains"],
            lambda: rng.randint(1, 2),
        ),
    }
    if depth < 2:
        single = ["not", "items", "contains", "additionalProperties", "propertyNames"]
        rules |= dict.fromkeys([*single, "if", "unevaluatedProperties", "unevaluatedItems"], part)
        rules |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [part(), part()])
        rules["patternProperties"] = lambda: {pattern: part() for pattern in some(PATTERNS)}
        rules["dependentSchemas"] = lambda: {rng.choice(KEYS): part()}
    schema = {name: rules[name]() for name in rng.sample(list(rules), rng.randint(1, 3))}
    if "if" in schema:
        schema |= {"then": part(), "else": part()}
    if depth < 2 and rng.random() < 0.5:
        schema["properties"] = {key: part() for key in some(KEYS)}
    if depth < 2 and rng.random() < 0.1:
        schema["items"] = {"$ref": "#"}
    return schema


def random_value(rng, depth=0):
    size, kind = rng.randint(0, 3 - depth), rng.random() + 0.4 * depth
    if kind < 0.55:
        return {key: random_value(rng, depth + 1) for key in rng.sample([*KEYS, "c"], size)}
    if kind < 0.75:
        return [random_value(rng, depth + 1) for _ in range(size)]
    return rng.choice(SCALARS)


def in_every_order(value):
    if isinstance(value, list):
        return map(list, itertools.product(*map(in_every_order, value)))
    if not isinstance(value, dict):
        return [value]
    return (
        dict(zip(keys, values, strict=True))
        for keys in itertools.permutations(value)
        for values in in_every_order([value[key] for key in keys])
    )


def can_write(constraint, value):
    for token in BYTES.encode_fragment(json.dumps(value)):
        if not (constraint and constraint.allowed()[token]):
            return False
        constraint = constraint.after(token)
    return bool(constraint and constraint.complete)


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_values_that_fit_can_be_written(seed):
    rng = random.Random(seed)
    schema = random_schema(rng)
    oracle = jsonschema.Draft202012Validator(schema)
    try:
        constraint = build_constraint(task_for(Noise(BYTES), json_schema=schema))
    except (UsageError, ConstraintError):
        constraint = None
    for value in (random_value(rng) for _ in range(25)):
        written = any(can_write(constraint, ordered) for ordered in in_every_order(value))
        assert written == oracle.is_valid(value), (schema, value)
