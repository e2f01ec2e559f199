"""The same call through Python, `generate`, a batch and the server, on a random model."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner
from openai.types.chat import ChatCompletion

from beamchat import Chatbot, UsageError
from beamchat.cli import commands
from support.batches import jsonl, parse_jsonl, read_rows, run
from support.server import serving
from tests.chat.tools.calling import ASKED, tool

PICK = {"tools": [tool("pick", ["n"], n={"const": 1})], "tool_choice": {"name": "pick"}}
FUNCTION = {"name": "pick", "arguments": '{"n": 1}'}
BODY = {"messages": ASKED, "beams": 1, **PICK}


def test_python(tiny_model):
    bot = Chatbot.load(tiny_model, threads=1)
    [answer] = bot.generate("hello", **PICK).answers
    [call] = answer.tool_calls
    assert (vars(call.function), answer.finish_reason) == (FUNCTION, "tool_calls")
    result = {"role": "tool", "tool_call_id": call.id, "content": "fox"}
    chat = [*ASKED, {"role": "assistant", "tool_calls": answer.tool_calls}, result]
    again = bot.generate(chat, beams=1, **PICK)
    assert again.answers[0].tool_calls[0].id != call.id
    assert again.usage.prompt_tokens == len(bot.tokenize(chat, tools=PICK["tools"]))
    assert "tool_calls" not in bot.generate(chat, max_new_tokens=1).answers[0].to_dict()
    for refused in (lambda: bot.stream("a", **PICK)), lambda: bot.generate("a", raw=True, **PICK):
        with pytest.raises(UsageError, match="tool"):
            refused()


def test_generate(tiny_model, tmp_path):
    (tmp_path / "ask.json").write_text(json.dumps(BODY))
    words = ["generate", "-m", str(tiny_model), "--messages", str(tmp_path / "ask.json")]
    line, whole = (CliRunner().invoke(commands, words + more).stdout for more in ([], ["--json"]))
    assert json.loads(line)["function"] == FUNCTION
    assert json.loads(whole)["answers"][0]["tool_calls"] == [json.loads(line)]


def test_a_batch(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.jsonl").write_text(jsonl(BODY, {"custom_id": "a", "body": BODY}))
    for output in "out.jsonl", "out.csv", "out.xlsx":
        assert run("in.jsonl", model=str(tiny_model), threads=1, output=output) == 0
    row, line = parse_jsonl(Path("out.jsonl").read_text())
    [call] = row["answers"][0]["tool_calls"]
    [choice] = ChatCompletion.model_validate(line["response"]["body"], strict=True).choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert choice.message.tool_calls[0].model_dump() == call
    cells = csv.reader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    for header, first, _ in cells, openpyxl.load_workbook("out.xlsx").active.values:
        assert json.loads(first[header.index("answer")]) == call


def test_a_rows_tools_may_be_data():
    row = {"prompt": "hi", "tools": [{"name": "hammer"}], "tool_choice": "hammer"}
    [read] = read_rows("a.jsonl", jsonl(row))
    assert read.request.tools is None
    for given in {"name": "now", "input_schema": {}}, {"name": "now", "type": "function"}:
        [read] = read_rows("a.jsonl", jsonl({"prompt": "hi", "tools": [given]}))
        assert [tool.name for tool in read.request.tools.shown] == ["now"]


def test_a_batch_that_began_without_tools_goes_on_without(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = {"custom_id": "a", "body": BODY | {"max_tokens": 2}}
    Path("in.jsonl").write_text(jsonl({"prompt": "hi"}, BODY, line))
    options = {"model": str(tiny_model), "threads": 1, "max_new_tokens": 2, "output": "out.jsonl"}
    run("in.jsonl", limit=1, **options)
    manifest = json.loads(Path("out.jsonl.resume").read_text())
    del manifest["options"]["logit_bias"]
    Path("out.jsonl.resume").write_text(json.dumps(manifest))
    assert run("in.jsonl", **options) == 0
    _, row, line = parse_jsonl(Path("out.jsonl").read_text())
    assert row["usage"]["prompt_tokens"] == line["response"]["body"]["usage"]["prompt_tokens"] < 30


def test_a_stream_adds_up_to_the_whole(tiny_model):
    body = {"model": "any", "messages": ASKED, "extra_body": {"beams": 1, **PICK}}
    with serving(str(tiny_model)) as server, server.client() as client:
        [whole] = client.chat.completions.create(**body).choices
        with client.chat.completions.stream(**body) as stream:
            [streamed] = stream.get_final_completion().choices
    for choice in whole, streamed:
        [call] = choice.message.tool_calls
        assert (call.id, choice.finish_reason) == (whole.message.tool_calls[0].id, "tool_calls")
        assert call.function.model_dump(include=FUNCTION.keys()) == FUNCTION
