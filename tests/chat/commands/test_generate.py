"""Where `generate` gets its prompt and its options, in this process."""

import json
from pathlib import Path

import pytest

from beamchat import Chatbot, InputError, UsageError
from beamchat.chat.command_line import commands

ASKED = [{"role": "user", "content": "one"}]
BEGUN = [*ASKED, {"role": "assistant", "content": "the fox"}]


@pytest.fixture
def run(tiny_model, tmp_path, capsys):
    def run(command, body, *words):
        (tmp_path / "request.json").write_text(json.dumps(body))
        common = ["--json", "--no-stdin", "-m", tiny_model, "--messages", tmp_path / "request.json"]
        commands.main([command, *map(str, common), *words], standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    return run


def test_a_request_beats_the_config_and_a_flag_beats_both(run, home):
    (home / "config.toml").write_text("max_new_tokens = 9\nmin_new_tokens = 2")
    body = {"messages": ASKED, "max_tokens": 3}
    assert run("generate", body)["usage"]["completion_tokens"] == 3
    assert run("generate", body, "-n", "2")["usage"]["completion_tokens"] == 2


def test_a_requests_top_p_narrows_a_sample_wherever_the_temperature_comes_from(run):
    def text(body, *words):
        return run("generate", body, "-n", "6", "-b", "1", *words)["answers"][0]["text"]

    narrow, hot = {"messages": ASKED, "top_p": 0.001}, ("--temperature", "3")
    assert text(narrow, *hot) == text(narrow) == text(ASKED) != text(ASKED, *hot)


def test_a_requests_response_format_holds_until_a_flag_replaces_it(run):
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}
    body = {"messages": ASKED, "response_format": wanted}
    assert run("generate", body)["answers"][0]["text"] == "7"
    assert run("generate", body, "--json-schema", '{"const": 8}')["answers"][0]["text"] == "8"


def test_a_requests_system_prompt_holds_until_a_flag_replaces_it(run):
    body = {"messages": ASKED, "system": "fox"}
    assert run("tokenize", body) == run("tokenize", ASKED, "-s", "fox")
    assert run("tokenize", body, "-s", "dog") == run("tokenize", ASKED, "-s", "dog")


def test_continue_answer_leaves_the_last_message_open(run, tiny_model):
    ids = run("tokenize", BEGUN, "--continue-answer")
    raw = "<|im_start|>user\none<|im_end|>\n<|im_start|>assistant\nthe fox"
    expected = Chatbot.load(tiny_model).tokenize(raw, raw=True)
    assert ids[-len(expected) :] == expected
    assert "--continue-answer" in run("generate", BEGUN, "-n", "1")["notices"][0]
    with pytest.raises(UsageError, match="takes no prompt"):
        run("generate", BEGUN, "--continue-answer", "more")


def test_a_template_variable_that_no_template_uses_is_refused_only_as_a_flag(run, home):
    plain = run("tokenize", ASKED)
    (home / "config.toml").write_text("template_var = { enable_thinking = false }")
    assert run("tokenize", ASKED) == plain
    with pytest.raises(UsageError, match="--template-var"):
        run("tokenize", ASKED, "--template-var", "enable_thinking=false")


def test_a_15_mb_prompt_is_refused_without_being_tokenized(run):
    with pytest.raises(InputError, match="has more than 4,096 tokens"):
        run("generate", [{"role": "user", "content": "fox " * (15 << 18)}])


def test_standing_options_for_reasoning_leave_raw_text_alone(tiny_model, home, capsys):
    (home / "config.toml").write_text("think = false\nthink_budget = 9")
    words = ["generate", "a", "--raw", "--no-stdin", "--choice", "fox", "-m", str(tiny_model)]
    commands.main(words, standalone_mode=False)
    assert capsys.readouterr().out == "fox\n"
    with pytest.raises(UsageError, match="--think is for chats"):
        commands.main([*words, "--think"], standalone_mode=False)


@pytest.fixture
def printed(tiny_model, capsys):
    def printed(command, *words):
        commands.main([command, "-m", str(tiny_model), *map(str, words)], standalone_mode=False)
        return capsys.readouterr().out

    return printed


def test_files_come_before_piped_text_and_both_are_quoted(printed, tmp_path, monkeypatch):
    monkeypatch.setattr("beamchat.chat.commands.generate.read_stdin", lambda *_: "piped\n")
    monkeypatch.chdir(tmp_path)
    Path("a").write_text("fox")
    Path("b").write_text("dog")
    words = ["--file", "a", "--file", "b", "one"]
    shown = "[File: a]\nfox\n[End of a]\n\n[File: b]\ndog\n[End of b]\n\npiped\n\none"
    assert printed("tokenize", *words) == printed("tokenize", "--no-stdin", shown)
    quotes = printed("generate", *words, "--quote", "--top", 20, "-b", 20)
    assert set(quotes.split()) == {"fox", "dog", "piped"}


@pytest.mark.parametrize(("typed", "end"), [(r"\0", "\0"), (r"\n--\n", "\n--\n"), ("é", "é")])
@pytest.mark.parametrize("streaming", [[], ["--no-stream"]])
def test_a_separator_ends_each_answer(printed, typed, end, streaming):
    words = ["--no-stdin", "one", "--choice", "a\nb", "--choice", "c\nd", "--top", 2, *streaming]
    out = printed("generate", *words, "--separator", typed)
    assert sorted(out.split(end)) == ["", "a\nb", "c\nd"]


@pytest.mark.parametrize("words", ["generate one", "chat", "batch in.txt -o out.csv"])
def test_logprobs_are_refused_where_the_output_has_no_place_for_them(printed, words):
    with pytest.raises(UsageError, match="only in JSON"):
        printed(*words.split(), "--logprobs", 1)


def test_a_requests_logprobs_count_only_for_json(printed, tmp_path):
    (tmp_path / "request.json").write_text(json.dumps({"messages": ASKED, "logprobs": True}))
    words = ["generate", "--no-stdin", "--messages", tmp_path / "request.json", "--choice", "fox"]
    assert printed(*words) == "fox\n"


def test_standing_logprobs_count_only_for_json(printed, home):
    (home / "config.toml").write_text("logprobs = 1")
    words = ["generate", "--no-stdin", "one", "--choice", "fox"]
    assert printed(*words) == "fox\n"
    assert json.loads(printed(*words, "--json"))["answers"][0]["logprobs"]
