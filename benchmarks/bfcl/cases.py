"""BFCL's cases, and its rules for when calls are right."""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

from benchmarks.record import Row

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
SPLITS = ("report", "tune")
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_PYTHON_TYPES = {
    **{"string": str, "integer": int, "float": float, "boolean": bool},
    **{"array": list, "tuple": list, "dict": dict, "any": str},
}
_OPTIONAL = ""  # among an argument's right values

Call = tuple[str, Any]  # a name and its arguments


@dataclass(frozen=True)
class Case:
    id: str
    messages: list[Row]
    functions: dict[str, Row]
    expected: list[Call]  # with the right values of each argument

    @property
    def tools(self) -> list[Row]:
        functions = map(_in_json_schema, self.functions.values())
        return [{"type": "function", "function": function} for function in functions]

    def is_right(self, calls: list[Call]) -> bool:
        """In any order. Each expected call takes the first that suits it."""
        left = list(calls)
        for name, right in self.expected:
            rules = self.functions[name]["parameters"]
            suiting = (call for call in left if call[0] == name and _suit(call[1], right, rules))
            if (found := next(suiting, None)) is None:
                return False
            left.remove(found)
        return not left

    def breaks_schema(self, name: str, arguments: object) -> bool:
        if name not in self.functions:
            return True
        schema = _in_json_schema(self.functions[name]["parameters"])
        return not Draft202012Validator(schema).is_valid(arguments)


def read_cases(folder: Path, category: str, split: str) -> list[Case]:
    """One half of the category, shuffled with a fixed seed."""

    def lines(path: Path) -> list[Row]:
        return [*map(json.loads, path.read_text(encoding="utf-8").splitlines())]

    name = f"BFCL_v4_{category}.json"
    answers = [] if category == "irrelevance" else lines(folder / "possible_answer" / name)
    expected = {a["id"]: [c for call in a["ground_truth"] for c in call.items()] for a in answers}
    cases = [
        Case(
            row["id"],
            row["question"][0],
            {function["name"]: function for function in row["function"]},
            expected.get(row["id"], []),
        )
        for row in lines(folder / name)
    ]
    random.Random(0).shuffle(cases)
    return cases[SPLITS.index(split) :: 2]


def _in_json_schema(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    renamed = {"type": _JSON_TYPES.get(kind, kind)} if isinstance(kind, str) else {}
    return {key: _in_json_schema(item) for key, item in value.items()} | renamed


def _suit(arguments: object, right: Row, rules: Row) -> bool:
    if not isinstance(arguments, dict):
        return False
    needed = {*rules["required"], *(key for key in right if _OPTIONAL not in right[key])}
    if not needed <= arguments.keys() <= right.keys() & rules["properties"].keys():
        return False
    return all(_suits(arguments[key], right[key], rules["properties"][key]) for key in arguments)


def _suits(value: Any, right: list[Any], rules: Row) -> bool:
    kind = _PYTHON_TYPES[rules["type"]]
    inner = _PYTHON_TYPES[rules["items"]["type"]] if kind is list else None
    value = float(value) if kind is float and type(value) is int else value
    if _type_among(right) not in (kind, None):  # the right value is a variable's name, or None
        return type(value) in (kind, _type_among(right)) and value in right
    if type(value) is not kind:
        return False
    if kind is dict:
        return any(_is_among(value, each) for each in right if each != _OPTIONAL)
    if kind is not list:
        return _plain(value) in map(_plain, right)
    if not any(
        not isinstance(items, list) or all(type(v) in (inner, _type_among(items)) for v in value)
        for items in right
    ):
        return False
    if inner is dict:
        return any(len(value) == len(each) and all(map(_is_among, value, each)) for each in right)
    return [*map(_plain, value)] in ([*map(_plain, each)] for each in right)


def _is_among(members: Row, right: Row) -> bool:
    needed = {key for key in right if _OPTIONAL not in right[key]}
    fits = needed <= members.keys() <= right.keys()
    return fits and all(_plain(members[key]) in map(_plain, right[key]) for key in members)


def _type_among(right: list[Any]) -> type | None:
    return next((type(each) for each in right if each != _OPTIONAL), None)


def _plain(value: Any) -> Any:
    """Case, spaces and some punctuation don't count."""
    if not isinstance(value, str):
        return value
    return re.sub(r"[ ,./_*^-]", "", value).lower().replace("'", '"')
