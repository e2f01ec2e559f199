"""Runs the commands of docs/recipes.md as they are written there, with the default model."""

import csv
import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from itertools import permutations
from pathlib import Path

import pytest
from sacrebleu import sentence_chrf

from benchmarks.quality import metrics, programs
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


def test_a_function_that_passes_its_test(follow):
    code = follow("A function that passes its test").stdout
    assert programs.Tests("assert slugify('One, two 3') == 'one-two-3'")(code)


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs SQLite's command")
def test_a_query_chosen_by_its_result(follow, tmp_path):
    query = follow("A query chosen by its result").stdout
    with closing(sqlite3.connect(f"file:{tmp_path}/shop.db?mode=ro", uri=True)) as shop:
        assert dict(shop.execute(query)) == {"Lima": 1, "Oslo": 2}


def test_a_word_problem_and_how_sure(follow):
    assert metrics.last_number(follow("A word problem, and how sure").stdout) == 26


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


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_labelling_a_csv(follow, tmp_path):
    done = follow("Labelling a CSV")
    rows = read_csv(tmp_path / "topics.csv")
    right = sum(row["label"] == row["topic"] for row in rows)
    assert [row["id"] for row in rows] == [f"{number:03}" for number in range(1, 13)]
    assert right >= 10
    assert f"{right / 12:.1%}" in done.stderr


def test_fields_from_emails(follow, tmp_path):
    follow("Fields from emails")
    rows = read_csv(tmp_path / "orders.csv")
    assert all(row[name] in row["email"] for row in rows for name in ("product", "order", "phone"))
    found = [(row["product"], row["order"], row["phone"]) for row in rows]
    assert all(re.fullmatch(r"(\d{4})?", order) for _, order, _ in found)
    assert found[0] == ("desk lamp", "4471", "555-0134")
    assert found[4] == ("wool blanket", "", "")


def test_five_subject_lines(follow):
    lines = follow("Five subject lines").stdout.splitlines()
    assert len(lines) == 5
    assert all(sentence_chrf(one, [other]).score <= 80 for one, other in permutations(lines, 2))
