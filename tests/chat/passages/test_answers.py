"""Questions on files, through each way in. The model is random, so only quotes mean anything."""

import csv
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from beamchat import BeamchatError, Chatbot, UsageError
from beamchat.chat.command_line import commands
from beamchat.chat.conversation.record import Conversation

VERSION_3 = Path(__file__).parents[2] / "fixtures/conversations/version-3.json"
DEPOSIT, CUP = "How much is the deposit?", "Who won the cup?"


@pytest.fixture(scope="module")
def bot(tiny_model):
    return Chatbot.load(tiny_model)


@pytest.fixture
def long(folder, bot):
    """More than the context holds."""
    (folder / "digits.txt").write_text("1" * bot._engine.context)
    return folder


@pytest.fixture
def run(tiny_model):
    def run(*words, typed=""):
        stdin = io.BufferedReader(io.BytesIO(typed.encode()))
        flags = ["-m", str(tiny_model), "-n", "12"]
        return CliRunner().invoke(commands, [*words, *flags], input=stdin, catch_exceptions=False)

    return run


def test_a_quote_comes_from_the_best_passage_and_names_it(bot, long):
    [answer] = bot.generate(DEPOSIT, file=long, quote=True).answers
    [source] = answer.sources
    assert answer.text and answer.text in source.text in (long / "lease.txt").read_text()
    assert answer.to_dict()["sources"] == [
        {"file": "notes/lease.txt", "line": 2, "text": source.text}
    ]
    assert "sources" not in bot.generate(DEPOSIT, max_new_tokens=1).answers[0].to_dict()


def test_files_that_fit_are_shown_whole_unless_passages_are_asked_for(bot, folder):
    def asking(**options):
        return bot.generate(CUP, file=folder / "code.py", max_new_tokens=2, **options)

    assert asking().answers[0].token_ids and not asking().notices
    for result in (asking(passages=1), asking(min_relevance=0.1)):
        [answer] = result.answers
        assert (answer.text, answer.sources, answer.finish_reason) == ("", [], "stop")
        assert "don't seem to say" in result.notices[0]


def test_a_folder_that_fits_is_tokenized_whole(bot, folder):
    result = bot.generate(DEPOSIT, file=folder, max_new_tokens=1)
    assert len(bot.tokenize(DEPOSIT, file=folder)) == result.usage.prompt_tokens


def test_a_tool_may_be_called_where_the_files_do_not_say(bot, long):
    result = bot.generate(CUP, file=long, tools=[{"name": "now"}], tool_choice={"name": "now"})
    assert [call.function.name for call in result.answers[0].tool_calls] == ["now"]


def test_a_quote_pays_for_the_words_that_the_question_has(bot, folder):
    (file := folder / "short.txt").write_text("deposit pounds")
    answers = bot.generate("The deposit?", file=file, quote=True, beams=8, top=8).answers
    costs = {answer.text: round(answer.logprob - answer.score, 3) for answer in answers}
    assert costs == {"deposit": 2, "deposit pounds": 1, "pounds": 0}


def test_the_built_in_examples_give_way(bot, folder):
    def extra_tokens(**options):
        file = folder / "code.py"
        result = bot.generate(CUP, file=file, quote=True, max_new_tokens=12, **options)
        return result.usage.prompt_tokens - len(bot.tokenize(CUP, file=file))

    assert (
        extra_tokens(preset="extract") == 0 < extra_tokens(examples=[("a", "b")]) < extra_tokens()
    )


def test_what_cannot_be_honoured_is_refused(bot, long, run):
    with pytest.raises(UsageError, match="ask a question"):
        run("generate", "--file", "notes", "--passages", "2")
    with pytest.raises(UsageError, match="--passages is about --file"):
        run("generate", "hi", "--passages", "2")
    with pytest.raises(UsageError, match="not with --passages off"):
        bot.generate("hi", file=long, passages="off", min_relevance=0.5)
    with pytest.raises(BeamchatError, match="tokens too long"):
        bot.generate("hi", file=long, passages="off")


def test_a_chat_keeps_paths_and_passages_and_sees_changes(long, run, home):
    typed = f"/set quote on\n/file notes\n{DEPOSIT}\n/sources\n{CUP}\n/beams\n/why\n/retry\n/file\n"
    done = run("chat", "--session", "s", typed=typed)
    assert "notes/lease.txt:2\nThe deposit" in done.stderr and "notes is searched" in done.stderr
    assert "don't seem to say" in done.stderr
    saved = json.loads((home / "conversations/s.json").read_text())
    first, _, second, declined = saved["messages"]
    assert (saved["version"], first["paths"]) == (3, [str(long.absolute())])
    assert [each["name"] for each in first["passages"]] == ["notes/lease.txt"]
    assert ("passages" not in second, declined["content"]) == (True, "")

    again = run("generate", "--messages", home / "conversations/s.json", "Well?")
    assert "are not searched now" in again.stderr

    (long / "sport.txt").write_text("Rovers won the cup.")
    done = run(
        "chat", "--session", "s", "--quote", typed=f"{CUP}\n/sources\n/detach notes\n/file\n"
    )
    assert "notes/sport.txt:1" in done.stderr and "Give /file PATH" in done.stderr


def test_a_chat_tells_once_of_a_file_that_it_cannot_read(long, run):
    (long / "cut.pdf").write_bytes(b"%PDF-1.4 cut off")
    for _ in range(2):  # the second finds an index
        assert run("chat", "--file", "notes", typed=f"{DEPOSIT}\n").stderr.count("cut.pdf") == 1


def test_a_saved_chat_of_version_3_opens_whole():
    conversation = Conversation.from_json(VERSION_3.read_bytes())
    assert conversation.paths == ("/notes",)
    places = [(each.name, each.page, each.line) for each in conversation.turns[0].passages]
    assert places == [("notes/lease.pdf", 3, None), ("notes/letter.txt", None, 12)]
    assert json.loads(conversation.to_json()) == json.loads(VERSION_3.read_bytes())


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])
def test_a_batch_has_a_source_column_and_resumes_only_on_the_same_files(long, run, output):
    (long / "ask.csv").write_text(f"prompt\n{DEPOSIT}\n{CUP}\n")
    command = ["batch", "notes/ask.csv", "--file", "notes", "--quote", "-o", f"notes/{output}"]
    run(*command, "--limit", "1")
    run(*command)
    if output == "out.csv":
        rows = list(csv.DictReader((long / output).read_text("utf-8-sig").splitlines(True)))
    else:
        import openpyxl

        header, *cells = openpyxl.load_workbook(long / output).active.values
        rows = [dict(zip(header, row, strict=True)) for row in cells]
    assert rows[0]["source"].startswith("notes/lease.txt:2: ")
    assert not (rows[1]["answer"] or rows[1]["source"] or rows[1]["error"])
    (long / "lease.txt").write_text("Changed.")
    with pytest.raises(BeamchatError, match="was made with --file"):
        run(*command)
