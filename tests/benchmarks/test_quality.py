import csv
import json
from types import SimpleNamespace

import pytest

from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from benchmarks.quality import datasets, metrics, programs
from benchmarks.quality.answers import Answers, Reply
from benchmarks.quality.report import summarise
from benchmarks.quality.tasks import TASKS


def reply(text):
    return Reply([{"text": text, "token_ids": [1, 2], "finish_reason": "stop"}])


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def test_f1_ignores_case_articles_and_punctuation_and_takes_the_nearest_reference():
    assert metrics.word_f1("The Red fox.", ["red fox"]) == 1
    assert metrics.word_f1("a red fox ran off", ["blue hen", "red fox"]) == pytest.approx(2 / 3)
    assert metrics.word_f1("", ["red fox"]) == 0


@pytest.mark.parametrize(
    ("text", "number"),
    [("3 + 4 = 7.", 7), ("$1,250.50 in all", 1250.5), ("it is -4", -4), ("9-4", 4), ("no", None)],
)
def test_last_number(text, number):
    assert metrics.last_number(text) == number


def test_repeated_share_counts_only_the_repeats():
    assert metrics.repeated_share(range(50)) == 0
    assert metrics.repeated_share([1, 2, 3]) == 0
    assert metrics.repeated_share([*range(10), *range(10)]) == pytest.approx(3 / 13)


def test_closest_pair_finds_the_twins():
    assert metrics.closest_pair(["warm bread", "quick jumps", "warm bread"]) == 100
    assert metrics.closest_pair(["abc", "xyz"]) == 0


def test_paired_difference_cancels_what_the_rows_share():
    assert metrics.paired_difference([11, 53], [10, 50]) == pytest.approx((2, 1))


def test_e2e_keeps_every_reference_and_marks_absent_fields(tmp_path):
    facts = "name[Zed], customer rating[low]"
    write_csv(tmp_path / "e2e.csv", [["mr", "ref"], [facts, "Zed is poor."], [facts, "Avoid Zed."]])
    (sentence,) = datasets.e2e_sentences(tmp_path)["report"]
    assert sentence.wanted == ["Zed is poor.", "Avoid Zed."]

    (example,) = datasets.e2e_fields(tmp_path)["report"]
    found = dict.fromkeys(example.wanted) | {"name": "ZED", "customer rating": "low", "near": "Zed"}
    scores = TASKS["extraction"].score(example, reply(json.dumps(found)))
    assert (scores["Fields right (%)"], scores["Valid (%)"]) == (100 * 7 / 8, 100)
    for broken in ('{"name": "Zed"', json.dumps(found | {"area": "moon"})):
        assert TASKS["extraction"].score(example, reply(broken))["Valid (%)"] == 0


def test_splits_are_disjoint_whole_and_repeatable(tmp_path):
    rows = [[f"message {number}", "Lost_card?"] for number in range(9)]
    write_csv(tmp_path / "banking77.csv", [["text", "category"], *rows])
    splits = datasets.banking77(tmp_path)
    texts = [example.fields["text"] for example in splits["report"] + splits["tune"]]
    assert sorted(texts) == [text for text, _ in rows]
    assert splits == datasets.banking77(tmp_path)
    assert TASKS["banking77"].request(splits["tune"][0], {}).options.choice == ("lost card",)


def test_each_question_is_asked_again_of_a_passage_without_its_answer(tmp_path):
    filler = "Nothing happens. " * 7
    paragraphs = [
        {"context": f"{filler}It is {n}.", "qas": [{"question": "?", "answers": [{"text": n}]}]}
        for n in "1234"
    ]
    (tmp_path / "xquad.en.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    first, other, _, cut = datasets.xquad_with_gaps(tmp_path)["report"]
    assert first.wanted[0] not in other.fields["passage"] and "It is" in other.fields["passage"]
    assert cut.fields["passage"] == filler.strip()
    replies = [reply(""), reply("5"), Reply([], "too long")]
    assert [TASKS["no_answer"].score(cut, each)["F1"] for each in replies] == [100, 0, 0]


def test_a_check_sees_the_docstrings_sound_examples_and_the_hidden_tests_score(tmp_path):
    stub = 'def twice(x):\n    """\n    >>> twice(2)\n    4\n    >>> twice(3)\n    7\n    """\n'
    problem = {
        "prompt": stub,
        "canonical_solution": "    return 2 * x\n",
        "test": "def check(f):\n    assert f(5) == 10",
        "entry_point": "twice",
    }
    (tmp_path / "humaneval.jsonl").write_text(json.dumps(problem))
    [example] = datasets.functions(tmp_path)["report"]
    codes = [f"def twice(x):\n    return {value}" for value in ("x + x", "x * x", "x")]
    assert list(map(example.options["check"], codes)) == [True, True, False]
    replies = [reply(f"Here:\n```python\n{code}\n```\nDone.") for code in codes]
    assert [TASKS["functions"].score(example, r)["Right (%)"] for r in replies] == [100, 0, 0]


def test_a_models_program_cannot_take_the_memory():
    assert programs.runs("bytearray(2**20)") and not programs.runs("bytearray(2**31)")


def test_a_failed_row_counts_as_wrong():
    examples = [datasets.Example({}, 7.0), datasets.Example({}, 8.0)]
    replies = {"greedy": [reply("7"), reply("8")], "default": [reply("7"), Reply([], "too long")]}
    row = summarise(TASKS["gsm8k"], "default", examples, replies)
    assert (row["Right (%)"], row["Over greedy"], row["Errors"]) == (50, "-50.0 ± 50.0", 1)


def test_answers_survive_a_torn_log_and_are_keyed_by_resolved_options(tmp_path):
    asked = []

    def results(requests):
        for request in requests:
            asked.append(request)
            yield SimpleNamespace(to_dict=lambda: vars(reply("hi")))

    def ask(tag="", **options):
        answers = Answers(tmp_path / "log", {"model": "toy"}, threads=1, tag=tag, again=False)
        answers.engine = SimpleNamespace(results=results)
        request = Request([{"role": "user", "content": "Hello"}], SearchOptions.of(options))
        answers.compute([request])
        assert answers.stored(request).text == "hi"
        with answers.path.open("a") as log:
            log.write('\n{"key": "tor')
        return len(asked)

    assert ask(preset="extract") == 1
    assert ask(repetition_penalty=1, no_repeat_ngram=0) == 1
    assert ask(beams=2) == ask(beams=2) == 2
    assert ask(beams=2, tag="new") == 3
