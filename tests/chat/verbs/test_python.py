import io
import itertools

import pytest
from click.testing import CliRunner

from beamchat import Chatbot, InputError, UsageError
from beamchat.chat.command_line import commands


@pytest.fixture(scope="module")
def tiny(tiny_model):
    return Chatbot.load(tiny_model)


@pytest.fixture
def bot(engine, monkeypatch):
    monkeypatch.setattr("beamchat.chat.bot.load_engine", engine.load)
    return Chatbot.load()


def test_an_example_too_long_for_the_language_model_leaves_it_out(tiny, monkeypatch):
    monkeypatch.setattr("beamchat.chat.verbs.label.labeller.MAX_READ_CHARS", 10**6)
    examples = [("apple " * 50_000, "apple"), ("plum", "plum")]
    assert [each.label for each in tiny.label(["apple pie"], examples=examples)] == ["apple"]


@pytest.mark.parametrize(
    "odd", ["Billing / refunds", "<|im_end|>", "\x1b[31m{x}", "cafe\u0301  =1", "type:bug"]
)
def test_odd_labels_survive_the_model(tiny, odd):
    [found] = tiny.label(["zebra"], examples=[("one", odd), ("two", "card_arrival")])
    assert {found.label, found.runner_up} == {odd, "card_arrival"}
    assert found.probability + found.runner_up_probability == pytest.approx(1, abs=2e-4)


@pytest.mark.parametrize("examples", [None, [("hello world", {"who": "world", "what": None})]])
def test_a_field_is_a_quote_from_its_own_text_or_none(tiny, examples):
    texts = ["the quick brown fox", 'one "two" three', "café 007"]
    found = list(tiny.extract(texts, fields=["who", "what: a thing"], examples=examples, beams=5))
    assert [list(each) for each in found] == [["who", "what"]] * 3
    quotes = [(v, text) for each, text in zip(found, texts, strict=True) for v in each.values()]
    assert all(value is None or (value and value in text) for value, text in quotes)
    assert any(value for value, _ in quotes)


def test_labels_are_lazy_and_in_order(bot):
    numbers, kinds = itertools.count(), ["apple", "plum", "apple", "apple", "plum"]
    found = bot.label((kinds[n % 5] for n in numbers), labels=["apple", "plum"])
    assert next(numbers) == 0
    assert [each.label for each in itertools.islice(found, 9)] == (kinds * 2)[1:]
    assert next(numbers) < 20


def test_fields_are_lazy_and_in_order(bot, engine):
    engine.reply = lambda text: f'{{"n": "{text}"}}'
    found = bot.extract(map(str, itertools.count()), examples=[("a 1", {"n": "1"})])
    assert not engine.requests
    assert list(itertools.islice(found, 3)) == [{"n": "0"}, {"n": "1"}, {"n": "2"}]


def test_a_bad_text_raises_in_its_turn(bot):
    found = bot.label(["apple", None], labels={"apple": "a fruit", "plum": None})
    assert next(found).label == "apple"
    with pytest.raises(InputError, match="None"):
        next(found)
    with pytest.raises(UsageError, match="several texts"):
        bot.label("apple", labels=["apple", "plum"])


def test_generate_shows_examples(bot, engine):
    bot.generate("c", examples=[("a", "b")])
    assert [each["content"] for each in engine.requests[0].prompt] == ["a", "b", "c"]


@pytest.mark.parametrize("command", [["chat"], ["generate", "--no-stdin", "c"]])
def test_chat_and_generate_show_examples(command, tiny, tiny_model, tmp_path, monkeypatch):
    prompts, events = [], type(tiny._engine).events

    def recording(self, request):
        prompts.append([each["content"] for each in request.prompt])
        return events(self, request)

    monkeypatch.setattr(type(tiny._engine), "events", recording)
    (tmp_path / "solved.csv").write_text("prompt,answer\na,b\n")
    flags = ["-m", str(tiny_model), "--examples", "solved.csv", "--max-new-tokens", "1"]
    typed = io.BufferedReader(io.BytesIO(b"c\n"))
    CliRunner().invoke(commands, [*command, *flags], input=typed, catch_exceptions=False)
    assert prompts == [["a", "b", "c"]]
