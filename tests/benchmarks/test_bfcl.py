"""BFCL's rules, on a case of our own."""

import pytest

from benchmarks.bfcl.cases import Case

PROPERTIES = {
    "city": {"type": "string"},
    "size": {"type": "float"},
    "near": {"type": "array", "items": {"type": "float"}},
    "room": {"type": "dict"},
}
RIGHT = {
    "city": ["New York", "NYC"],
    "size": [2.0],
    "near": ["", [1.0]],
    "room": ["", {"beds": [1]}],
}
RULES = {"type": "dict", "properties": PROPERTIES, "required": ["city"]}
FUNCTIONS = {"book": {"name": "book", "parameters": RULES}}
GOOD = {"city": "new-york", "size": 2}


@pytest.mark.parametrize(
    ("arguments", "is_right"),
    [
        (GOOD, True),
        (GOOD | {"near": [1.0], "room": {"beds": 1}}, True),
        (GOOD | {"near": [1.0, 1.0]}, False),
        (GOOD | {"room": {}}, False),
        (GOOD | {"size": "2"}, False),
        (GOOD | {"view": True}, False),
        ({"city": "NYC"}, False),
    ],
)
def test_arguments(arguments, is_right):
    assert Case("", [], FUNCTIONS, [("book", RIGHT)]).is_right([("book", arguments)]) == is_right


def test_calls_count_in_any_order_and_none_may_be_left_over():
    case = Case("", [], FUNCTIONS, [("book", RIGHT), ("book", {"city": ["Rome"]})])
    calls = [("book", {"city": "Rome"}), ("book", GOOD)]
    assert [case.is_right(each) for each in (calls, calls[:1], calls * 2)] == [True, False, False]
    assert [case.breaks_schema("book", each) for each in (GOOD, {"city": 1})] == [False, True]
