from pathlib import Path

import pytest
from openai.types.chat import ChatCompletion

from support.batches import jsonl, parse_jsonl, read_rows, run

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}


def line(custom_id="r", **body):
    body = {"messages": [{"role": "user", "content": "hi"}], **body}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ({"max_tokens": 3, "stop": "x"}, {"max_new_tokens": 3, "stop": ("x",)}),
        ({"max_completion_tokens": 4, "max_tokens": 3, "stop": None}, {"max_new_tokens": 4}),
        ({"n": 2}, {"top": 2, "beams": 5}),
        ({"n": 7}, {"top": 7, "beams": 7}),
        ({"n": 7, "groups": 2}, {"top": 7, "beams": 8}),
        ({"temperature": 0.5, "seed": 3}, {"temperature": 0.5, "seed": 3}),
        ({"temperature": 0.5, "top_p": 0.9, "top_k": -1}, {"top_p": 0.9, "top_k": 0}),
        ({"top_p": 0.9, "top_k": 40, "min_p": 0.1}, {"top_p": 1, "top_k": 0, "min_p": 0}),
        ({"logprobs": True, "top_logprobs": 2}, {"logprobs": 2}),
        ({"response_format": {"type": "text"}}, {"json_schema": None}),
        ({"response_format": {"type": "json_object"}}, {"json_schema": {"type": "object"}}),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
            {"json_schema": SCHEMA},
        ),
    ],
)
def test_fields_become_search_options(body, options):
    (row,) = read_rows("a.jsonl", jsonl(line(**body)))
    assert {name: getattr(row.request.options, name) for name in options} == options


def test_the_openai_package_accepts_the_output(batch, capsys):
    Path("in.jsonl").write_text(jsonl(line("a", n=2), line("b")))
    assert batch("in.jsonl") == 0
    first, second = parse_jsonl(capsys.readouterr().out)
    assert list(first) == ["id", "custom_id", "response", "error"]
    assert (first["custom_id"], first["response"]["status_code"], first["error"]) == (
        "a",
        200,
        None,
    )
    assert first["id"] != second["id"]
    completion = ChatCompletion.model_validate(first["response"]["body"], strict=True)
    assert [(c.index, c.message.content) for c in completion.choices] == [(0, "HI"), (1, "HI!")]
    assert (completion.usage.completion_tokens, completion.usage.total_tokens) == (4, 6)


def test_bad_lines_get_the_apis_error_lines(batch, capsys):
    rows = [
        line("a") | {"url": "/v1/embeddings"},
        line("b", response_format={}),
        {"custom_id": "c"},
    ]
    Path("in.jsonl").write_text("{broken\n" + jsonl(*rows))
    assert batch("in.jsonl") == 1
    written = parse_jsonl(capsys.readouterr().out)
    assert [row["custom_id"] for row in written] == [None, "a", "b", "c"]
    for number, row in enumerate(written, 1):
        assert row["response"] is None
        assert row["error"]["message"].startswith(f"line {number}: ")


def test_a_field_that_is_not_honoured_gets_one_notice(batch, capsys):
    Path("in.jsonl").write_text(jsonl(*[line(model="gpt", top_p=0.5, presence_penalty=0)] * 3))
    assert batch("in.jsonl") == 0
    said = capsys.readouterr().err
    assert [said.count(name) for name in ('"model"', "top_p", "presence_penalty")] == [1, 1, 0]


def test_json_cut_off_by_max_tokens_is_an_answer_as_in_that_api(tiny_model, tmp_path, capsys):
    schema = {"type": "json_schema", "json_schema": {"schema": {"const": "the quick brown fox"}}}
    (tmp_path / "in.jsonl").write_text(jsonl(line(max_tokens=1, response_format=schema, seed=-1)))
    assert run(tmp_path / "in.jsonl", model=tiny_model) == 0
    [written] = parse_jsonl(capsys.readouterr().out)
    assert written["response"]["body"]["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    "fields", [{"top_p": 0.9}, {"top_k": ["a"]}, {"logprobs": [-0.5]}], ids=str
)
def test_a_plain_row_from_before_these_were_options_is_answered_as_it_was(fields):
    with_them, without = read_rows("a.jsonl", jsonl({"prompt": "hi", **fields}, {"prompt": "hi"}))
    assert with_them.request == without.request


@pytest.mark.parametrize(
    "unfit", [{"top_p": 1.5}, {"top_k": -5}, {"min_p": -1}, {"top_logprobs": 25}], ids=str
)
def test_a_value_that_was_once_ignored_is_passed_over_with_a_notice(unfit):
    body, notices = {"temperature": 1, "logprobs": True}, []
    with_it, without = read_rows(
        "a.jsonl", jsonl(line(**body, **unfit), line(**body)), notices=notices
    )
    assert with_it.request == without.request
    assert [f'"{name}"' in notice for name in unfit for notice in notices] == [True]


def test_a_line_does_not_switch_a_flag_off_and_our_own_name_for_an_option_wins():
    body = {"response_format": {"type": "text"}, "max_new_tokens": 2, "max_tokens": 3}
    [row] = read_rows("a.jsonl", jsonl(line(**body)), search={"json_schema": SCHEMA})
    assert (row.request.options.json_schema, row.request.options.max_new_tokens) == (SCHEMA, 2)


def test_what_is_left_out_of_a_prompt_or_a_table_gets_one_notice(batch, capsys):
    messages = [{"role": "user", "content": "hi", "images": ["aGk="]}]
    Path("in.jsonl").write_text(jsonl(*[line(logprobs=True, messages=messages)] * 2))
    assert batch("in.jsonl", output="out.csv") == 0
    said = capsys.readouterr().err
    assert (said.count('"logprobs"'), said.count('"images"')) == (1, 1)
