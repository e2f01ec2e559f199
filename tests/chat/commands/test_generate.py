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


def test_a_quote_from_a_saved_chat_comes_from_its_files_alone(run):
    files = [{"name": "notes.txt", "text": "fox"}, {"name": "b", "text": "two"}]
    saved = {"version": 2, "messages": [{"role": "user", "content": "hello", "files": files}]}
    answers = run("generate", saved, "--quote", "-b", "12", "--top", "12")["answers"]
    assert {answer["text"] for answer in answers} == {"fox", "two"}


def test_the_model_sees_the_schema_unless_it_is_told_not_to_or_has_no_room(run, tiny_model):
    schema, bot = {"const": 7}, Chatbot.load(tiny_model)
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    body = {"messages": ASKED, "response_format": wanted}
    shown = 'one\n\nAnswer in JSON that fits this schema:\n{"const": 7}'
    assert run("tokenize", body) == bot.tokenize(shown)
    assert run("tokenize", body, "--no-show-schema") == bot.tokenize("one")
    large = schema | {"description": "é" * 2000}
    result = bot.generate("one", json_schema=large)
    assert result.usage.prompt_tokens == len(bot.tokenize("one"))
    assert "not shown the schema" in result.notices[0]
    with pytest.raises(InputError, match="context"):
        bot.generate("one", json_schema=large, show_schema=True)


def test_an_answer_that_is_cut_off_says_so(tiny_model, capsys):
    words = ["generate", "one", "--no-stdin", "-m", str(tiny_model)]
    commands.main([*words, "-n", "2"], standalone_mode=False)
    assert capsys.readouterr().err.startswith("Cut off after 2 tokens.")
    commands.main([*words, "--choice", "a"], standalone_mode=False)
    assert capsys.readouterr().err.count("Cut off") == 0


def test_a_question_in_the_place_of_a_command_names_generate():
    with pytest.raises(UsageError, match=r"beamchat generate 'What is 2\+2\?'"):
        commands.main(["What is 2+2?"], standalone_mode=False)


def test_a_check_comes_from_no_file_and_no_variable(run, home, tmp_path, monkeypatch):
    command = f"touch {tmp_path.as_posix()}/ran"
    run("generate", {"messages": ASKED, "check": command}, "-n", "1")
    (home / "config.toml").write_text(f'check = "{command}"')
    with pytest.raises(UsageError, match="only from --check"):
        run("generate", ASKED)
    (home / "config.toml").write_text("tries = 9\ncheck_timeout = 3")  # these wait for a check
    run("generate", ASKED, "-n", "1")
    monkeypatch.setenv("BEAMCHAT_CHECK", command)
    with pytest.raises(UsageError, match="only from --check"):
        run("generate", ASKED)
    assert not (tmp_path / "ran").exists()
