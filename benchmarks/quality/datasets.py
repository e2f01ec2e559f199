"""The public data sets in their upstream formats, as examples in two disjoint splits."""

import csv
import json
import random
import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.quality import programs

SEED = 0
_SHORTEST_PASSAGE = 100  # characters

_E2E_VALUES = {
    "eatType": ["coffee shop", "pub", "restaurant"],
    "food": ["Chinese", "English", "Fast food", "French", "Indian", "Italian", "Japanese"],
    "priceRange": ["cheap", "moderate", "high", "less than £20", "£20-25", "more than £30"],
    "customer rating": ["low", "average", "high", "1 out of 5", "3 out of 5", "5 out of 5"],
    "area": ["city centre", "riverside"],
    "familyFriendly": ["yes", "no"],
}
_QUOTED = {"type": "string", "x-quote": True}
_E2E_FIELDS = {
    "name": _QUOTED,
    **{name: {"enum": [*values, None]} for name, values in _E2E_VALUES.items()},
    "near": {"anyOf": [_QUOTED, {"type": "null"}]},
}
E2E_SCHEMA = {
    "type": "object",
    "properties": _E2E_FIELDS,
    "required": list(_E2E_FIELDS),
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Example:
    fields: dict[str, str]  # what the prompt's templates may name
    wanted: Any = None  # what the answer is scored against
    options: dict[str, Any] = field(default_factory=dict)  # that a setting may take from the row


Splits = dict[str, list[Example]]  # "report" and "tune", each in random order


def split(examples: list[Example]) -> Splits:
    shuffled = random.Random(SEED).sample(examples, len(examples))
    return {"report": shuffled[0::2], "tune": shuffled[1::2]}


def xquad(folder: Path) -> Splits:
    articles = json.loads((folder / "xquad.en.json").read_bytes())["data"]
    return split(
        [
            Example(
                {"passage": paragraph["context"], "question": item["question"].strip()},
                [answer["text"] for answer in item["answers"]],
            )
            for article in articles
            for paragraph in article["paragraphs"]
            for item in paragraph["qas"]
        ]
    )


def xquad_with_gaps(folder: Path) -> Splits:
    """Each question twice: with its passage, and with one that lacks the answer.

    That is, by turns, the same passage less the sentences that have the answer, and the
    shortest other one of its article.
    """
    articles = json.loads((folder / "xquad.en.json").read_bytes())["data"]
    passages = [[each["context"] for each in article["paragraphs"]] for article in articles]
    article_of = {passage: article for article in passages for passage in article}

    def pair(number: int, example: Example) -> list[Example]:
        passage, answer = example.fields["passage"], example.wanted[0]
        sentences = re.split(r"(?<=[.!?])\s+(?=[A-Z])", passage)
        cut = " ".join(sentence for sentence in sentences if answer not in sentence)
        texts = [cut] * (number % 2) + sorted(article_of[passage], key=len)
        gaps = (text for text in texts if len(text) > _SHORTEST_PASSAGE and answer not in text)
        gap = next(gaps, None)
        return [example, Example(example.fields | {"passage": gap}, [])] if gap else []

    return {
        name: [each for numbered in enumerate(examples) for each in pair(*numbered)]
        for name, examples in xquad(folder).items()
    }


def e2e_sentences(folder: Path) -> Splits:
    """Facts in, a sentence out."""
    return split(
        [
            Example(
                {"facts": "\n".join(f"{name}: {value}" for name, value in facts.items())},
                references,
                {"require": [facts[name] for name in ("name", "near") if name in facts]},
            )
            for facts, references in _e2e(folder)
        ]
    )


def e2e_fields(folder: Path) -> Splits:
    """The other way round: one sentence for each set of facts in, the facts out."""
    choose = random.Random(SEED).choice
    listed = "\n".join(f"{name}: {', '.join(values)}" for name, values in _E2E_VALUES.items())
    return split(
        [
            Example(
                {"sentence": choose(references), "values": listed},
                {name: facts.get(name) for name in _E2E_FIELDS},
                {"json_schema": E2E_SCHEMA},
            )
            for facts, references in _e2e(folder)
        ]
    )


def banking77(folder: Path) -> Splits:
    """Labels are spelled as words: "card arrival" for card_arrival."""
    rows = [
        (row["text"].strip(), row["category"].lower().replace("_", " ").rstrip("?"))
        for row in _csv(folder / "banking77.csv")
    ]
    labels = sorted({label for _, label in rows})
    listed = ", ".join(labels)
    return split(
        [
            Example({"text": text, "labels": listed}, label, {"choice": labels})
            for text, label in rows
        ]
    )


def gsm8k(folder: Path) -> Splits:
    """Every test problem is reported, and the training file is for tuning."""

    def problems(name: str) -> list[Example]:
        return [
            Example({"text": row["question"]}, row["answer"].split("####")[1].replace(",", ""))
            for row in _jsonl(folder / name)
        ]

    return {"report": problems("gsm8k.jsonl"), "tune": problems("gsm8k_train.jsonl")}


def mt_bench(folder: Path) -> Splits:
    """Every first turn is reported, so tuning has prompts of our own."""
    examples = [Example({"text": row["turns"][0]}) for row in _jsonl(folder / "mt_bench.jsonl")]
    return {
        "report": random.Random(SEED).sample(examples, len(examples)),
        "tune": _asking(_own("long")),
    }


def writing(folder: Path) -> Splits:
    return split(_asking(_own("short")))


def openers(folder: Path) -> Splits:
    return {name: _asking(texts) for name, texts in _own("openers").items()}


def facts(folder: Path) -> Splits:
    """Nothing is tuned on them."""
    return {
        "report": [Example({"text": q}, names) for q, names in _own("facts").items()],
        "tune": [],
    }


def functions(folder: Path) -> Splits:
    """Each has tests that its prompt shows, for a check, and hidden ones that score it.

    HumanEval's problems with examples in the docstring are reported; MBPP's are for tuning.
    """

    def example(text: str, shown: str, hidden: str) -> Example:
        return Example({"text": text}, hidden, {"check": programs.Tests(shown)})

    report = [
        example(
            f"Complete this Python function.\n\n```python\n{row['prompt'].strip()}\n```",
            programs.tests_from_docstrings(row["prompt"], row["canonical_solution"]),
            f"{row['test']}\ncheck({row['entry_point']})",
        )
        for row in _jsonl(folder / "humaneval.jsonl")
        if ">>>" in row["prompt"]
    ]
    mbpp = folder / "mbpp.jsonl"
    tune = [
        example(
            f"{row['text']} It should pass this test:\n{row['test_list'][0]}",
            row["test_list"][0],
            "\n".join(row["test_list"]),
        )
        for row in (_jsonl(mbpp) if mbpp.exists() else [])
        if not row["test_setup_code"]
    ]
    return {"report": report, "tune": tune}


def _asking(texts: list[str]) -> list[Example]:
    return [Example({"text": text}) for text in texts]


def _own(kind: str) -> Any:
    return tomllib.loads(Path(__file__).with_name("prompts.toml").read_text(encoding="utf-8"))[kind]


def _e2e(folder: Path) -> list[tuple[dict[str, str], list[str]]]:
    """Each set of facts, with all the sentences that people wrote for it."""
    references = defaultdict(list)
    for row in _csv(folder / "e2e.csv"):
        references[row["mr"]].append(row["ref"])
    return [(dict(re.findall(r"(\w[\w ]*)\[(.*?)\]", mr)), refs) for mr, refs in references.items()]


def _csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _jsonl(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]
