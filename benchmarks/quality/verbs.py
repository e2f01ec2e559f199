"""`label` and `extract` on Banking77, E2E and invoices: how many rows are right, and how fast."""

import csv
import json
import random
import re
import subprocess
import sys
import time
import tomllib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from beamchat.chat.batch.records import fold
from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import ExampleOptions, ModelOptions, SearchOptions
from beamchat.chat.verbs.examples import answered_examples
from beamchat.chat.verbs.gold import Comparison
from beamchat.chat.verbs.label.labeller import Labeller
from benchmarks.quality import datasets
from benchmarks.quality.tasks import TASKS
from benchmarks.record import Record, Row, parser_for, shown, table

BEAMCHAT = Path(sys.executable).with_name("beamchat")
HERE = Path(__file__).parent
SUREST = 0.7
FAMILY = {
    "yes": "the restaurant is family-friendly",
    "no": "it is not family-friendly",
    "not said": "the text does not mention families or children",
}

Rows = list[dict[str, Any]]


def banking(folder: Path, split: str) -> tuple[Rows, Rows, Rows]:
    """Rows to label, five examples of each label, and all examples. Tuning rows are set aside."""

    def shuffled(name: str) -> Rows:
        with (folder / name).open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        return random.Random(datasets.SEED).sample(rows, len(rows))

    train, by_label = shuffled("banking77_train.csv"), defaultdict(list)
    for row in train:
        by_label[row["category"]].append(row)
    few = [row for rows in by_label.values() for row in rows[:5]]
    if split == "report":
        return shuffled("banking77.csv"), few, train
    aside = [row for rows in by_label.values() for row in rows[5:18]]
    rest = [row for rows in by_label.values() for row in rows[:5] + rows[18:]]
    return random.Random(datasets.SEED).sample(aside, len(aside)), few, rest


def restaurants(folder: Path, split: str) -> tuple[Rows, Rows]:
    """Rows, and 200 examples from other records."""
    splits = {
        name: [{"text": each.fields["sentence"], **each.wanted} for each in examples]
        for name, examples in datasets.e2e_fields(folder).items()
    }
    return splits["report"] if split == "report" else splits["tune"][200:], splits["tune"][:200]


def family(rows: Rows) -> Rows:
    return [{"text": row["text"], "category": row["familyFriendly"] or "not said"} for row in rows]


def run(verb: str, rows: Rows, examples: Rows, *flags: str) -> tuple[Row, Rows]:
    """A whole command's report and speed, and its output."""
    with TemporaryDirectory() as folder:
        for name, content in {"rows.jsonl": rows, "examples.jsonl": examples}.items():
            Path(folder, name).write_text("".join(json.dumps(row) + "\n" for row in content))
        command = [BEAMCHAT, verb, "rows.jsonl", "-o", "out.jsonl", *flags]
        command += ["--examples", "examples.jsonl"] * bool(examples)
        command += ["--report", "report.json"] * (verb != "batch")
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        speed = {"rows_a_second": len(rows) / (time.perf_counter() - began)}
        if not Path(folder, "out.jsonl").exists():
            raise RuntimeError(done.stderr)
        output = list(map(json.loads, Path(folder, "out.jsonl").read_bytes().splitlines()))
        report = {} if verb == "batch" else json.loads(Path(folder, "report.json").read_bytes())
    return report | speed | {"said": done.stderr.splitlines()[:3]}, output


def label(rows: Rows, examples: Rows, labels: Sequence[str], *flags: str) -> Row:
    named = [f"--label={name}" for name in labels]
    report, output = run("label", rows, examples, "--gold", "category", *named, *flags)
    surest = sorted(output, key=lambda row: -row["probability"])[: round(SUREST * len(output))]
    right = sum(row["label"] == row["input"]["category"] for row in surest)
    return report | {"surest_right": right / len(surest)}


def embedding_alone(rows: Rows, examples: Rows, labels: Sequence[str]) -> Row:
    """With the language model left out, which no flag asks for."""
    options = ExampleOptions(examples=examples)
    described = [name.partition(": ")[::2] for name in labels]
    solved = answered_examples(options, print, gold="category")
    labeller = Labeller(described, solved, options, print)
    labeller.left_out = "by the benchmark"
    requests = (Request([{"role": "user", "content": r["text"]}], SearchOptions()) for r in rows)
    pairs = zip(rows, labeller.answerer(None)(requests), strict=True)
    right = sum(Comparison(row["category"], outcome["label"]).right for row, outcome in pairs)
    return {"rows": len(rows), "accuracy": right / len(rows)}


def choose(rows: Rows, labels: Sequence[str], *flags: str) -> Row:
    """`batch` with the labels as choices, and no examples."""
    words = {re.sub("[_?]", " ", name.lower()).strip(): name for name in labels}
    choices = [f"--choice={name}" for name in words]
    prompt = ["--system", str(TASKS["banking77"].system), "--prompt-column", "text"]
    speed, output = run("batch", rows, [], *prompt, *choices, *flags)
    right = sum(words[row["answer"]] == row["input"]["category"] for row in output)
    return {"rows": len(rows), "accuracy": right / len(rows)} | speed


def extract(rows: Rows, examples: Rows, *flags: str) -> Row:
    gold = [{n if n == "text" else f"true_{n}": value for n, value in r.items()} for r in rows]
    schema = ["--json-schema", json.dumps(datasets.E2E_SCHEMA)]
    return run("extract", gold, examples, "--gold", "true_", *schema, *flags)[0]


def invoices(split: str, *flags: str) -> Row:
    """Each field's share, and that of the line items. No value may be foreign to its text."""
    rows = tomllib.loads((HERE / "invoices" / f"{split}.toml").read_text("utf-8"))["rows"]
    gold = [{n if n == "text" else f"true_{n}": value for n, value in r.items()} for r in rows]
    schema = ["--json-schema", str(HERE.parents[1] / "data" / "invoices/schema.json")]
    report, output = run("extract", gold, [], "--gold", "true_", *schema, *flags)
    counts: Counter[str] = Counter()
    for row, written in zip(rows, output, strict=True):
        found = list((written["fields"] or {}).get("items") or [])
        for item in row.get("items", []):
            match = next((each for each in found if _is_item(each, item)), None)
            counts.update(items=1, items_right=match is not None)
            found = [each for each in found if each is not match]
        counts["items_wrong"] += len(found)
    return report | counts


def _is_item(found: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """Both figures are right, and one description holds the other."""
    short, long = sorted((fold(each["description"] or "") for each in (found, wanted)), key=len)
    figures = all(found[name] == wanted[name] for name in ("quantity", "unit_price"))
    return figures and bool(short) and short in long


def main() -> None:
    parser = parser_for("quality.verbs", __doc__)
    parser.add_argument("data", type=Path, help="folder of the data sets")
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--rows", type=int, help="at most this many for each part")
    parser.add_argument("--model", default=ModelOptions.model)
    parser.add_argument("--parts", nargs="*", help="by name; else all")
    args = parser.parse_args()
    flags = ("--model", args.model, "--threads", str(args.threads))

    messages, few, every = banking(args.data, args.split)
    messages = messages[: args.rows or 1000]
    topics = sorted({row["category"] for row in every})
    sentences, solved = restaurants(args.data, args.split)
    sentences = sentences[: args.rows or 200]
    judged = (family(sentences), family(solved[:16]), [f"{n}: {a}" for n, a in FAMILY.items()])
    parts = {
        "banking-names": lambda: label(messages, [], topics, *flags),
        "banking-five": lambda: label(messages, few, topics, *flags),
        "banking-all": lambda: label(messages, every, topics, *flags),
        "banking-choices": lambda: choose(messages[:200], topics, *flags),
        "family": lambda: label(*judged, *flags),
        "family-embedding": lambda: embedding_alone(*judged),
        "fields-examples": lambda: extract(sentences, solved, *flags),
        "fields-alone": lambda: extract(sentences, [], *flags),
        "invoices": lambda: invoices(args.split, *flags),
    }
    record = Record(args.out / f"verbs-{args.split}.json", args.again)
    for name in parts if args.parts is None else args.parts:
        record.measure(f"{args.model} {name}", parts[name])
    header = ["rows", "accuracy", "surest_right", "calibration_error", "absent_left_empty"]
    header += ["items", "items_right", "items_wrong", "rows_a_second"]
    lines = ([name, *(shown(row).get(h, "") for h in header)] for name, row in record.rows.items())
    record.publish(table(["", *header], lines))


if __name__ == "__main__":
    main()
