"""For each data set: its prompt, the settings that are compared, and how a reply is scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamchat.chat.engine.request import Request
from beamchat.chat.options.declarations import SearchOptions
from benchmarks.quality import datasets, metrics, programs
from benchmarks.quality.answers import Reply
from benchmarks.quality.datasets import Example

FROM_ROW = "@row"  # as an option's value: take it from the example
LOOP_SHARE = 0.2
ALIKE_CHRF = 80
ALTERNATIVES = 5

Options = dict[str, Any]
Scores = dict[str, float]

GREEDY = {"beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram": 0}
PLAIN = {"greedy": GREEDY, "unguarded": {"guard": False}, "default": {}}
VOTES = {"vote": {"vote": True}, "vote-16": {"vote": True, "tries": 16}}
SHORT_QUOTE = {"preset": "extract", "quote": True, "length_penalty": 0.0}
# With the instruction in the system prompt, a small model may just repeat the question.
_FROM_PASSAGE = (
    "{passage}\n\nQuestion: {question}\nGive only the short answer, copied from the passage."
)


@dataclass(frozen=True, kw_only=True)
class Task:
    load: Callable[[Path], datasets.Splits]
    rows: int
    system: str | None = None  # None leaves the model's own
    template: str = "{text}"
    common: Options  # to all its settings
    settings: dict[str, Options]  # the first is the baseline
    score: Callable[[Example, Reply], Scores]  # the first is compared with the baseline's
    overall: Callable[[Sequence[Reply]], Scores] = lambda replies: {}

    def request(self, example: Example, setting: Options) -> Request:
        turns = {"system": self.system, "user": self.template}
        messages = [
            {"role": role, "content": text.format_map(example.fields)}
            for role, text in turns.items()
            if text
        ]
        options = {
            name: example.options[name] if value == FROM_ROW else value
            for name, value in (self.common | setting).items()
        }
        # As when a passage is piped to `generate`: a quote comes from it, not from the question.
        quotable = (example.fields["passage"],) if "passage" in example.fields else ()
        return Request(messages, SearchOptions.of(options), quotable=quotable)


def _loops(example: Example, reply: Reply) -> Scores:
    share = metrics.repeated_share(reply.best["token_ids"])
    return {
        "Repeated 8-grams (%)": 100 * share,
        f"Answers over {LOOP_SHARE:.0%} (%)": 100 * (share > LOOP_SHARE),
    }


def _worst_loop(replies: Sequence[Reply]) -> Scores:
    shares = (metrics.repeated_share(reply.best["token_ids"]) for reply in replies)
    return {"Worst answer (%)": 100 * max(shares)}


def _alternatives(example: Example, reply: Reply) -> Scores:
    finished = [answer["text"] for answer in reply.answers if answer["finish_reason"] == "stop"]
    closest = metrics.closest_pair(finished)
    distinct = len(finished) == ALTERNATIVES and closest <= ALIKE_CHRF
    return {
        f"Five finished, none above {ALIKE_CHRF} chrF of another (%)": 100 * distinct,
        "Finished answers": len(finished),
        "Closest pair (chrF)": closest,
    }


def _answer_or_none(example: Example, reply: Reply) -> Scores:
    empty = not reply.text and not reply.error
    return {
        "F1": 100 * (metrics.word_f1(reply.text, example.wanted) if example.wanted else empty),
        # Each kind is half of the rows.
        "Empty, of those with no answer (%)": 200 * (empty and not example.wanted),
        "Empty, of those with one (%)": 200 * (empty and bool(example.wanted)),
    }


def _right(is_right: Callable[[str], bool], reply: Reply) -> Scores:
    """Every setting is scored by its text. The rest are shares of all rows, and tell of a vote."""
    right, has_majority = is_right(reply.text), (reply.best.get("agreement") or 0) > 0.5
    return {
        "Right (%)": 100 * right,
        "Conclusion right (%)": 100 * is_right(reply.best.get("conclusion") or reply.text),
        "With a majority (%)": 100 * has_majority,
        "Right, with a majority (%)": 100 * (right and has_majority),
    }


def _passes(example: Example, reply: Reply) -> Scores:
    right = programs.Tests(example.wanted)(programs.code_in(reply.text))
    return {"Right (%)": 100 * right}


def _fields(example: Example, reply: Reply) -> Scores:
    found = metrics.valid_json(reply.text, datasets.E2E_SCHEMA)
    absent = [name for name, value in example.wanted.items() if value is None]
    return {
        "Fields right (%)": 100 * metrics.field_accuracy(found, example.wanted),
        "Valid (%)": 100 * (found is not None),
        "Absent fields": len(absent),
        "Of them, filled in": sum((found or {}).get(name) is not None for name in absent),
    }


TASKS = {
    "xquad": Task(
        load=datasets.xquad,
        rows=200,
        template=_FROM_PASSAGE,
        common={"max_new_tokens": 32},
        settings={
            **PLAIN,
            "greedy-quote": GREEDY | {"quote": True},
            "quote": SHORT_QUOTE,
            "wide-quote": SHORT_QUOTE | {"beams": 12},
        },
        score=lambda example, reply: {"F1": 100 * metrics.word_f1(reply.text, example.wanted)},
    ),
    "no_answer": Task(
        load=datasets.xquad_with_gaps,
        rows=120,
        template=_FROM_PASSAGE,
        common={"max_new_tokens": 32},
        settings={
            f"at-least-{p}": SHORT_QUOTE | {"min_quote_probability": p} for p in (0, 0.001, 0.01)
        },
        score=_answer_or_none,
    ),
    "e2e": Task(
        load=datasets.e2e_sentences,
        rows=200,
        template="Write one sentence about this restaurant that gives all these facts.\n\n{facts}",
        common={"max_new_tokens": 64},
        settings={
            **PLAIN,
            "require": {"require": FROM_ROW},
        },
        score=lambda example, reply: {"chrF": metrics.chrf(reply.text, example.wanted)},
    ),
    "banking77": Task(
        load=datasets.banking77,
        rows=200,
        # Listing the {labels} as well made the calibrated answers worse on tuning rows.
        system="Name the topic of the bank customer's message in a few lower-case words.",
        common={"choice": FROM_ROW, "max_new_tokens": 24},
        settings={"greedy": GREEDY, "default": {}, "calibrate": {"calibrate": True}},
        score=lambda example, reply: {"Right (%)": 100 * (reply.text == example.wanted)},
        overall=lambda replies: {
            "Commonest label (%)": 100 * metrics.top_share([reply.text for reply in replies])
        },
    ),
    "extraction": Task(
        load=datasets.e2e_fields,
        rows=100,
        system=(
            "Extract these fields from the user's sentence as JSON. "
            "Use null for any that it does not mention.\n"
            "name: the restaurant's name\n{values}\nnear: the place that it is near"
        ),
        template="{sentence}",
        common={"json_schema": FROM_ROW, "max_new_tokens": 192},
        settings={"greedy": GREEDY, "extract": {"preset": "extract"}},
        score=_fields,
    ),
    "diverse": Task(
        load=datasets.writing,
        rows=20,
        common={"top": ALTERNATIVES, "max_new_tokens": 96},
        settings={"default": {}, "diverse": {"preset": "diverse"}},
        score=_alternatives,
    ),
    "mt_bench": Task(
        load=datasets.mt_bench,
        rows=80,
        common={"max_new_tokens": 256},
        settings=PLAIN,
        score=_loops,
        overall=_worst_loop,
    ),
    "gsm8k": Task(
        load=datasets.gsm8k,
        rows=300,
        common={},
        settings=PLAIN | VOTES,
        score=lambda example, reply: _right(
            lambda text: metrics.last_number(text) == float(example.wanted), reply
        ),
    ),
    "facts": Task(
        load=datasets.facts,
        rows=60,
        common={"max_new_tokens": 128},
        settings={"greedy": GREEDY, "vote": VOTES["vote"]},
        score=lambda example, reply: _right(
            lambda text: any(name.casefold() in text.casefold() for name in example.wanted), reply
        ),
    ),
    "functions": Task(
        load=datasets.functions,
        rows=76,
        common={},
        settings={
            "greedy": GREEDY,
            "default": {},
            "greedy-code": GREEDY | {"code": True},
            "check": {"code": True, "check": FROM_ROW},
            "check-16": {"code": True, "check": FROM_ROW, "tries": 16},
        },
        score=_passes,
    ),
    "openers": Task(
        load=datasets.openers,
        rows=60,
        common={"max_new_tokens": 64},
        settings=PLAIN,
        score=lambda example, reply: {"Apologies (%)": 100 * metrics.apologises(reply.text)},
    ),
}
