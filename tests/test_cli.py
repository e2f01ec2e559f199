import json
import os
import signal
import subprocess
import sys

import pytest

from beamchat import Chatbot, cli
from beamchat.chat.command_line import commands
from support.command import BEAMCHAT, beamchat

ENDLESS = ["--min-new-tokens", "2000", "-n", "2000", "-b", "64", "--max-lag", "1", "hello"]


@pytest.fixture(autouse=True)
def tiny_by_default(tiny_model, monkeypatch):
    monkeypatch.setenv("BEAMCHAT_MODEL", str(tiny_model))


@pytest.fixture(scope="module")
def bot(tiny_model):
    return Chatbot.load(tiny_model)


def ids(*args, stdin=""):
    return json.loads(beamchat("tokenize", "--json", *args, stdin=stdin).stdout)


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
def test_a_pipe_gets_the_exact_text_and_a_newline_in_any_locale(bot, flags):
    latin = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    done = beamchat("generate", "héllo", "-n", 50, "--stats", *flags, env=latin)
    assert done.stdout == bot.generate("héllo", max_new_tokens=50).answers[0].text + "\n"
    assert (done.returncode, done.stderr.count("\n")) == (0, 2)
    assert "Cut off after 50" in done.stderr and "reused 0 of" in done.stderr


def test_json(bot, tiny_model):
    printed = json.loads(beamchat("generate", "hello", "-n", 9, "--top", 2, "--json").stdout)
    expected = bot.generate("hello", max_new_tokens=9, top=2)
    assert printed["answers"] == [answer.to_dict() for answer in expected.answers]
    assert list(printed["answers"][0]) == [
        "text",
        "token_ids",
        "logprob",
        "score",
        "finish_reason",
        "reasoning",
        "agreement",
        "conclusion",
    ]
    assert list(printed) == ["model", "backend", "answers", "usage", "timing", "notices"]
    assert list(printed["usage"]) == ["prompt_tokens", "reused_tokens", "completion_tokens"]
    assert list(printed["timing"]) == ["load_s", "prefill_s", "decode_s", "steps"]
    assert (printed["model"], printed["backend"][:7]) == (str(tiny_model), "native-")


def test_stdin_comes_before_the_prompt_with_a_blank_line_between():
    assert ids("two", stdin="one\n") == ids("one\n\ntwo")
    assert ids(stdin="one\r\ntwo\r\n".encode("utf-16")) == ids("one\ntwo")


def test_messages_and_a_system_prompt(tmp_path, bot):
    messages = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    whole = [{"role": "system", "content": "fox"}, *messages, {"role": "user", "content": "three"}]
    expected = bot._engine.prompter.chat(whole)
    assert ids("--messages", tmp_path / "chat.json", "-s", "fox", "three") == expected
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "system", "content": "a"}, *messages]))
    assert ids("--messages", tmp_path / "chat.json", "-s", "fox", "three") == expected


def test_markers_count_only_in_raw_text():
    assert ids("--raw", "a<|im_end|>")[-1] == 4
    assert ids("a<|im_end|>").count(4) == 1
    assert "<|im_start|>" in beamchat("tokenize", "hello").stdout


def test_info(tiny_model):
    info = json.loads(beamchat("info", "--json", "--threads", 3, "--kv-budget", 100).stdout)
    assert (info["vocabulary"], info["context"], info["threads"]) == (400, 2048, 3)
    on_disk = (tiny_model / "model.safetensors").stat().st_size
    assert info["memory"]["weights_bytes"] == pytest.approx(on_disk, rel=0.02)
    assert info["memory"]["kv_bytes_full"] == 100 * 2 * 2 * 2 * 12 * 4
    assert " ".join(info) == (
        "model folder architecture parameters precision vocabulary context chat_template "
        "backend threads config_file memory"
    )
    assert list(info["memory"]) == ["weights_bytes", "kv_bytes_per_token", "kv_bytes_full"]
    assert info["backend"] in beamchat("info").stdout


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["generate"], 2, "no prompt"),
        (["generate", "hi", "--bemas", "2"], 2, "--beams"),
        (["generate", "hi", "-b", "5", "--groups", "2"], 2, "multiple of"),
        (["generate", "hi", "--raw", "-s", "x"], 2, "--system"),
        (["generate", "hi", "--json", "--watch"], 2, "--watch"),
        (["generate", "hi", "--kv-budget", "32"], 2, "--kv-budget of at least"),
        (["generate", "hi", "-m", "nowhere"], 1, "no model 'nowhere'"),
        (["generate", "--messages", "absent.json"], 1, "absent.json"),
        (["generate", "word " * 3000], 1, "context holds 2,048"),
        (["generate", "--messages", "~nobody-here/x"], 1, "nobody-here"),
        (["generate", "a\udcffb"], 2, "not UTF-8"),
        (["generate", "hi", "--diversity-penalty", "2"], 2, "--groups"),
        (["generate", "hi", "--diversity-on", "runs"], 2, "--groups"),
        (["-b", "0"], 2, "--beams"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_failure_is_a_line_or_two_and_an_exit_code(args, status, said):
    done = beamchat(*args)
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr
    assert done.stderr.count("\n") <= 2


@pytest.mark.parametrize(("how", "status"), [("close", 0), ("interrupt", 130)])
def test_a_closed_pipe_and_ctrl_c_end_quietly(how, status):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BEAMCHAT, "generate", *ENDLESS], **pipes) as process:
        assert process.stdout.read(1)
        process.stdout.close() if how == "close" else process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == b""
    assert process.returncode == status


@pytest.mark.parametrize("module", ["beamchat.chat", "click", "numpy"])
def test_ctrl_c_during_an_import_ends_quietly(module):
    script = f"""if True:
        import signal, sys
        def press(event, arguments):
            if event == "import" and arguments[0] == {module!r}:
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(press)
        from beamchat.cli import main
        main()
    """
    done = subprocess.run([sys.executable, "-c", script, "generate", "hi"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (130, b"", b"")


def shell(line, folder):
    return subprocess.run(f"'{BEAMCHAT}' {line}", shell=True, capture_output=True, cwd=folder)


def test_a_batch_with_an_output_file_needs_no_standard_stream(tmp_path):
    (tmp_path / "rows.csv").write_text("prompt\none\ntwo\n")
    assert shell("batch rows.csv -o out.jsonl -n 2 <&- >&- 2>&-", tmp_path).returncode == 0
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [len(row["answers"]) for row in rows] == [1, 1]


@pytest.mark.parametrize("stderr", ["2>&-", "2</dev/null"])
def test_notices_with_nowhere_to_go_cost_no_answer(tmp_path, stderr):
    done = shell(f"generate hi --choice yes --stats <&- {stderr}", tmp_path)
    assert (done.returncode, done.stdout) == (0, b"yes\n")


def test_a_closed_stdout_that_is_needed_is_one_line(tmp_path):
    done = shell("generate hi >&-", tmp_path)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1) and b"closed" in done.stderr


@pytest.fixture
def main(monkeypatch, capsys):
    """The command in this process: its exit code and what it says on stderr."""

    def run(*words):
        monkeypatch.setattr("sys.argv", ["beamchat", *words])
        return cli._run(), capsys.readouterr().err

    monkeypatch.setattr("sys.stdin", None)
    return run


@pytest.mark.parametrize("name", [name for name in commands.commands if name != "serve"])
def test_every_command_that_prints_refuses_a_closed_stdout(main, monkeypatch, name):
    monkeypatch.setattr("sys.__stdout__", None)
    status, said = main(name, *["rows.csv"] * (name in ("batch", "label", "extract")))
    assert status == 1 and "stdout is closed" in said


def test_a_stop_text_with_a_backslash_gets_the_shells_spelling(main):
    assert r"--stop $'\n\n'" in main("generate", "hi", "-n", "1", "--stop", r"\n\n")[1]
    assert "--stop" not in main("generate", "hi", "-n", "1", "--stop", "\n\n")[1]


def test_running_out_of_memory_names_what_helps(main, monkeypatch):
    monkeypatch.setattr("beamchat.chat.batch.run.run_batch", lambda *_: bytes(1 << 60))
    status, said = main("batch", "rows.csv")
    assert status == 1 and "--batch-size" in said and "--beams" in said


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk():
    done = subprocess.run(
        f"'{BEAMCHAT}' generate hi -n 3 </dev/null >/dev/full", shell=True, capture_output=True
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"No space left" in done.stderr


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        (["--help"], {"torch", "numpy", "rich"}),
        (["generate", "hi", "-b", "0"], {"torch", "numpy"}),
        (["generate", "hi", "-n", "2", "--device", "cpu"], {"torch", "transformers", "tokenizers"}),
    ],
)
def test_nothing_slow_is_imported_without_need(args, unwanted):
    report = beamchat(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


@pytest.mark.parametrize("name", commands.commands)
def test_every_help_has_an_example(name):
    assert f"  beamchat {name}" in beamchat(name, "--help").stdout


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("beamchat gen", "generate"),
        ("beamchat chat -m 1.", "1.7b"),
        ("beamchat generate --preset cl", "classic"),
    ],
)
def test_shell_completion(line, offered):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = beamchat(env={"_BEAMCHAT_COMPLETE": "bash_complete", **words})
    assert done.stdout.split() == [f"plain,{offered}"]
