"""Runs the commands of docs/recipes.md as they are written there, with the default model."""

import csv
import json
import os
import re
import subprocess
from itertools import permutations
from pathlib import Path

import jsonschema
import pytest
from sacrebleu import sentence_chrf

from support.command import BEAMCHAT

pytestmark = pytest.mark.real_model
ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^## (.*)\n\n```sh\n((?s:.*?))```", PAGE, re.MULTILINE))


@pytest.fixture
def follow(tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "data")

    def follow(title):
        path = f"{Path(BEAMCHAT).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["sh", "-ec", RECIPES[title]],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            input="",
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        return done

    return follow


def prompt_tokens_read(stats):
    counts = re.findall(r"reused (\d+) of (\d+)", stats)
    return [int(whole) - int(reused) for reused, whole in counts]


def test_a_chat_with_code_in_it(follow, home):
    done = follow("A chat with code in it")
    messages = json.loads((home / "conversations/lesson.json").read_bytes())["messages"]
    answers = [message["content"] for message in messages if message["role"] == "assistant"]
    assert done.stdout == "\n".join(answers) + "\n"
    assert "def total(numbers):\n    " in answers[1]
    assert "Python" in answers[9]
    assert max(prompt_tokens_read(done.stderr)[1:]) < 40


def test_questions_on_a_long_document(follow):
    done = follow("Questions on a long document")
    deposit, telephone = done.stdout.splitlines()
    assert "$2,175" in deposit
    assert telephone == "555-0142"
    assert prompt_tokens_read(done.stderr)[0] < 40


def test_labelling_a_csv(follow, tmp_path):
    follow("Labelling a CSV")
    with (tmp_path / "topics.csv").open(encoding="utf-8-sig", newline="") as file:
        topics = {row["id"]: row["answer"] for row in csv.DictReader(file)}
    assert len(topics) == 12
    assert set(topics.values()) <= {"Delivery", "Payment", "Returns", "Account"}
    assert (topics["001"], topics["005"]) == ("Delivery", "Payment")


def test_json_from_emails(follow, tmp_path):
    follow("JSON from emails")
    schema = json.loads((ROOT / "data/email.schema.json").read_bytes())
    rows = [json.loads(line) for line in (tmp_path / "orders.jsonl").read_bytes().splitlines()]
    found = [json.loads(row["answer"]) for row in rows]
    for row, fields in zip(rows, found, strict=True):
        jsonschema.validate(fields, schema)
        assert all(value is None or value in row["input"]["email"] for value in fields.values())
    assert found[0] == {"product": "desk lamp", "order": "4471", "phone": "555-0134"}
    assert found[4] == {"product": "wool blanket", "order": None, "phone": None}


def test_five_subject_lines(follow):
    lines = follow("Five subject lines").stdout.splitlines()
    assert len(lines) == 5
    assert all(sentence_chrf(one, [other]).score <= 80 for one, other in permutations(lines, 2))
