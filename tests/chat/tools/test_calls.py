"""Fake models call tools, in each syntax. What they mean to write is what their template writes."""

import re

import jsonschema
import numpy as np
import pydantic
import pytest

from beamchat.chat.errors import UsageError
from tests.chat.tools.calling import (
    ASKED,
    CALLS,
    TOOLS,
    Babbling,
    Meaning,
    answer_with,
    calling,
    made,
    spelled,
)

SYNTAXES = ["tags", "markers", "list", "bare", "tagged", "told", "plain"]
NOW, GET = CALLS[2], CALLS[1]


def turn(prompter, calls, content=""):
    """The tokens of an earlier turn, as the model would be shown them."""
    before, whole = prompter.chat(ASKED), prompter.chat([*ASKED, calling(calls, content), *ASKED])
    ids = whole[len(before) :]
    ids = ids[: ids.index(prompter.tokenizer.markers["<|im_end|>"])]
    text = re.sub(r"call0000\d", "k3x9q2m7z", spelled(prompter.tokenizer, ids))  # ids are forced
    return prompter.tokenizer.encode_marked(text)


def saying(prompter, text):
    return Meaning(prompter, prompter.tokenizer.encode_marked(text))


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_calls_come_back_as_they_were_written(prompting, syntax):
    prompter, calls = prompting(syntax), CALLS[: 1 if syntax == "bare" else 3]
    ids = turn(prompter, calls)
    [answer] = answer_with(prompter, Meaning(prompter, ids), beams=1).answers
    assert (made(answer), answer.text, answer.finish_reason) == (calls, "", "tool_calls")
    assert answer.token_ids[:-1] == ids
    assert len({call.id for call in answer.tool_calls}) == len(calls)


def test_arguments_in_a_models_own_notation_are_held_to_json(prompting):
    prompter = prompting("braces")
    text = '<|call|>call:get{"b": "12", "a": 1}<|tool_call|><|call|>call:now{}<|tool_call|>'
    [answer] = answer_with(prompter, saying(prompter, text), beams=1).answers
    assert (made(answer), answer.text) == ([GET, NOW], "")


@pytest.mark.parametrize("syntax", ["tags", "markers", "plain"])
def test_text_before_a_call_streams_without_it(prompting, syntax):
    prompter = prompting(syntax)
    run = answer_with(prompter, Meaning(prompter, turn(prompter, [GET], "a < b, so \n")), max_lag=2)
    assert (run.texts, made(run.answers[0])) == (["a < b, so"], [GET])
    assert len([*filter(None, run.pieces)]) > 2


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        ("tags", "<cal> is not it \n"),
        ("markers", "<|cal"),
        ("bare", '{"name": "Bob"}'),
        ("bare", 'as {"name": "now"'),
    ],
)
def test_what_only_resembles_a_call_is_text(prompting, syntax, text):
    [answer] = answer_with(prompting(syntax), saying(prompting(syntax), text)).answers
    assert (answer.text, answer.tool_calls, answer.finish_reason) == (text, [], "stop")


@pytest.mark.parametrize("syntax", ["tags", "tagged"])
@pytest.mark.parametrize(
    "options", [{"beams": 1}, {"temperature": 1, "top_k": 2, "beams": 1}, {"max_lag": 2}]
)
def test_whatever_a_model_babbles_fits_a_schema(prompting, syntax, options):
    prompter, calls = prompting(syntax), []
    for seed in range(2):
        model = Babbling(prompter, seed)
        calls += made(
            answer_with(
                prompter, model, tool_choice="required", max_new_tokens=150, **options
            ).answers[0]
        )
    assert calls
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
    for name, arguments in calls:
        closed = schemas[name] | {"additionalProperties": False}
        jsonschema.validate(arguments, closed, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("syntax", ["tags", "tagged"])
@pytest.mark.parametrize("wrong", [{"a": 1}, {"a": "x", "b": ""}, {"b": "", "c": 1, "a": 1}])
def test_a_wrong_argument_is_put_right(prompting, syntax, wrong):
    prompter = prompting(syntax)
    model = Babbling(prompter, 0, meant=turn(prompter, [("get", wrong)]))
    [(name, arguments)] = made(
        answer_with(prompter, model, beams=1, parallel_tool_calls=False).answers[0]
    )
    assert (name, {key: type(value) for key, value in arguments.items()}) == (
        "get",
        {"a": int, "b": str},
    )


def test_a_tagged_value_needs_no_line_break_after_it(prompting):
    text = "<call>\n<function=get>\n<parameter=b>\nx\n\n</parameter>\n"
    text += "<parameter=a>\n1</parameter>\n</function>"
    [answer] = answer_with(prompting("tagged"), saying(prompting("tagged"), text)).answers
    assert made(answer) == [("get", {"b": "x\n", "a": 1})]


def test_tool_choice(prompting):
    prompter = prompting("tags")
    words, both = saying(prompter, "hello"), Meaning(prompter, turn(prompter, [GET, NOW]))
    named = {"type": "function", "function": {"name": "now"}}
    some = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named]}}
    assert made(
        answer_with(prompter, words, tools=TOOLS[2:], tool_choice="required").answers[0]
    ) == [NOW]
    assert made(answer_with(prompter, both, tool_choice=named).answers[0]) == [NOW]
    assert made(answer_with(prompter, both, parallel_tool_calls=False).answers[0]) == [GET]
    assert answer_with(prompter, words, tool_choice=some).texts == ["hello"]
    assert answer_with(prompter, both, tool_choice="none").answers[0].tool_calls is None


def test_a_repeated_call_is_the_last(prompting):
    prompter = prompting("markers")
    assert (
        made(answer_with(prompter, Meaning(prompter, turn(prompter, [NOW] * 3))).answers[0])
        == [NOW] * 2
    )


@pytest.mark.parametrize("syntax", ["markers", "tagged"])
def test_a_call_that_is_cut_off_is_left_out(prompting, syntax):
    prompter, long = prompting(syntax), ("get", {"a": 1, "b": "the quick brown fox " * 6})
    ids, first = turn(prompter, [NOW, long]), len(turn(prompter, [NOW]))
    for limit, calls in (8, []), (first + 4, [NOW]), (len(ids) - 20, [NOW]):
        run = answer_with(prompter, Meaning(prompter, ids), max_new_tokens=limit, max_lag=None)
        [answer] = run.answers
        assert (made(answer), answer.text, answer.finish_reason) == (calls, "", "length")
        assert "cut off" in run.search.notices[0]


def test_what_binds_the_text_spares_the_arguments(prompting):
    prompter, call = prompting("tags"), ("get", {"a": 1111, "b": "la la la la END"})
    options = {
        "stop": "END",
        "no_repeat_ngram": 1,
        "repetition_penalty": 50,
        "penalize_prompt": False,
    }
    assert made(
        answer_with(prompter, Meaning(prompter, turn(prompter, [call])), **options).answers[0]
    ) == [call]
    stopped = answer_with(prompter, Meaning(prompter, turn(prompter, [call], "so END")), stop="END")
    assert (stopped.texts, made(stopped.answers[0])) == (["so "], [])


def test_an_answer_with_a_shape_is_that_or_a_call(prompting):
    prompter, shaped = prompting("bare"), {"json_schema": {"required": ["name"]}}
    assert made(
        answer_with(prompter, Meaning(prompter, turn(prompter, [GET])), **shaped).answers[0]
    ) == [GET]
    [answer] = answer_with(prompter, saying(prompter, '{"name": "Bob"}'), **shaped).answers
    assert (answer.text, answer.tool_calls) == ('{"name": "Bob"}', [])


def test_reasoning_stays_apart(prompting):
    prompter = prompting("thinking")
    thought = prompter.tokenizer.encode_fragment("<think>a <call>?</think>\n")
    [answer] = answer_with(prompter, Meaning(prompter, thought + turn(prompter, [GET]))).answers
    assert (answer.reasoning, answer.text, made(answer)) == ("a <call>?", "", [GET])


def test_several_answers_with_their_logprobs(prompting):
    prompter = prompting("tags")
    answers = answer_with(
        prompter, Meaning(prompter, turn(prompter, [GET])), top=2, beams=4, logprobs=0
    ).answers
    assert made(answers[0]) == [GET]
    for answer in answers:
        assert sum(token.logprob for token in answer.logprobs) == pytest.approx(
            answer.logprob, abs=1e-3
        )


def test_a_vote_is_refused(prompting):
    with pytest.raises(UsageError, match=r'--vote .* "tools"'):
        answer_with(prompting("tags"), None, vote=True)


class Tree(pydantic.BaseModel):
    value: int | str
    children: list["Tree"] = []


class Forest(pydantic.BaseModel):
    tree: Tree | None
    counts: dict[str, int]


FOREST = {"counts": {"x": 1}, "tree": {"children": [{"value": "a"}], "value": 2}}
MERGED = {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}


@pytest.mark.parametrize("syntax", ["tags", "tagged"])
@pytest.mark.parametrize(
    ("parameters", "arguments", "fault"),
    [
        (Forest.model_json_schema(), FOREST, None),
        (Tree.model_json_schema(), {"value": 2}, None),
        (None, {}, None),
        (MERGED, {"b": 1, "a": "x"}, None),
        ({"additionalProperties": {"type": "string"}}, {"any key": "1"}, None),
        (
            {"properties": {"a": {"type": "float"}, "b": {"const": "1"}}},
            {"a": 1.5, "b": "1"},
            "float",
        ),
        ({"properties": {"a": {"$ref": "other.json"}}}, {"a": 1}, "nothing is fetched"),
        ({"properties": {"a": {"enum": []}}, "required": ["a"]}, {"a": 1}, "nsatisfiable"),
        ({"properties": []}, {"a": 1}, "properties"),
    ],
)
def test_awkward_schemas(prompting, syntax, parameters, arguments, fault):
    prompter, function = (
        prompting(syntax),
        {"name": "a/b-c", "strict": True, "parameters": parameters},
    )
    text = prompter.tokenizer.decode(turn(prompter, [("a/b-c", arguments)])).replace("'", '"')
    run = answer_with(prompter, saying(prompter, text), tools=[{"function": function}], beams=1)
    assert made(run.answers[0]) == [("a/b-c", arguments)]
    assert [fault in notice for notice in run.search.notices] == [True] * bool(fault)


@pytest.mark.parametrize(
    ("tag", "digit", "length", "stands"),
    [
        (0.999, 0.1, 0, True),
        (0.6, 0.1, 0, False),
        (0.6, 0.1, 70, True),
        (0.2, 0.9, 0, True),
        (0.2, 0.9, 70, False),
        (0.05, 0.9, 0, False),
    ],
)
def test_a_hesitant_call_stands_only_if_it_is_likely_or_long(prompting, tag, digit, length, stands):
    prompter, call = prompting("list"), ("get", {"a": 7, "b": "~" * length})
    ids, words = turn(prompter, [call]), prompter.tokenizer.encode_fragment("hello")
    calls, says = Meaning(prompter, ids), Meaning(prompter, words)
    [seven] = prompter.tokenizer.encode_fragment("7")

    def model(answer):
        logits = np.maximum(calls(answer), says(answer))
        if not answer:
            logits[[ids[0], words[0]]] = 40 + np.log([tag, 1 - tag])
        elif logits.argmax() == seven:  # the rest goes to what the grammar forbids
            logits[[seven, words[0]]] = 40 + np.log([digit, 1 - digit])
        return logits

    [answer] = answer_with(prompter, model).answers
    assert (answer.text, made(answer)) == (("", [call]) if stands else ("hello", []))
