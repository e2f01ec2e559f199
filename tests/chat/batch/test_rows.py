import pytest

from beamchat.chat.errors import BeamchatError, UsageError
from support.batches import jsonl, prompts, read_rows


def request_for(row, **settings):
    return read_rows("a.jsonl", jsonl(row), **settings)[0].request


def test_ids_are_the_rows_own_or_their_number():
    rows = read_rows("a.csv", "ID,prompt\n007,a\n\n,b\n")
    assert [row.id for row in rows] == ["007", "2"]
    rows = read_rows("a.jsonl", '{"id": 0, "prompt": "a"}\nbad\n{"id": 1.50, "prompt": "a"}\n"a"')
    assert [row.id for row in rows] == ["0", "2", "1.50", "4"]


def test_braces_in_the_data_stay_text():
    table = "a,First Name\n{first_name} {{ {0.__class__} \\1,x\n"
    assert prompts("a.csv", table, template="{{{a}}} {first_name}") == [
        "{{first_name} {{ {0.__class__} \\1} x"
    ]


@pytest.mark.parametrize("template", ["no holes", "{a", "{}", '{a} as {"x": 1}'])
def test_a_template_that_cannot_work_is_refused(template):
    with pytest.raises(UsageError, match="--template"):
        read_rows("a.csv", "a\n1\n", template=template)


def test_a_template_takes_a_line_of_text_under_either_name():
    assert prompts("a.txt", "hi\n", template="{text}, {prompt}") == ["hi, hi"]


def test_a_template_tells_the_input_from_the_instructions():
    request = request_for(
        {"title": "Lost", "body": "my card", "other": "x"},
        template="{title}: {body}\nOne of {choices}.",
        search={"choice": ["card", "loan"]},
    )
    assert request.prompt == [{"role": "user", "content": "Lost: my card\nOne of card, loan."}]
    assert request.quotable == ("Lost", "my card")
    assert request.blanked == "N/A: N/A\nOne of card, loan."


def test_a_rows_choices_replace_those_of_the_batch(tmp_path):
    (tmp_path / "labels").write_text("x\ny\n")
    search = {"choices_file": tmp_path / "labels"}
    rows = jsonl({"q": "a"}, {"q": "b", "choice": ["1,5", "2"]})
    assert prompts("a.jsonl", rows, template="{q} {choices}", search=search) == [
        "a x, y",
        "b 1,5; 2",
    ]


def test_json_rows_set_their_own_options_and_tables_do_not():
    row = {"prompt": "a", "beams": 2, "top": None, "system": "Be brief."}
    request = request_for(row, search={"beams": 7, "max_new_tokens": 9})
    assert (request.options.beams, request.options.max_new_tokens) == (2, 9)
    assert request.prompt[0] == {"role": "system", "content": "Be brief."}
    assert read_rows("a.csv", "prompt,beams\na,2\n")[0].request.options.beams == 5


def test_a_field_that_the_prompt_uses_is_not_an_option():
    assert not request_for({"quote": "yes"}, template="Who said {quote}?").options.quote
    only_column = request_for({"quote": "To be"})
    assert only_column.prompt == [{"role": "user", "content": "To be"}]
    assert not only_column.options.quote


def test_a_field_that_the_prompt_uses_is_not_the_system_prompt():
    request = request_for({"system": "Linux"}, template="Describe {System}.")
    assert request.prompt == [{"role": "user", "content": "Describe Linux."}]


def test_a_misspelt_option_gets_a_notice():
    notices = []
    request_for({"prompt": "a", "max_tokens": 3, "category": "b"}, notices=notices)
    assert notices == ['The rows\' "max_tokens" is kept as data. The option is "max_new_tokens".']


@pytest.mark.parametrize("name", ["json_schema", "choices_file"])
def test_a_row_cannot_have_a_file_read(name, tmp_path):
    (tmp_path / "private").write_text('{"type": "string"}')
    own = {name: str(tmp_path / "private")}
    messages = [{"role": "user", "content": "a"}]
    for row in ({"prompt": "a", **own}, {"custom_id": "1", "body": {"messages": messages, **own}}):
        assert isinstance(request_for(row), BeamchatError)
        assert name in str(request_for(row))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": " "}, "empty"),
        ({"id": 1, "text": "a"}, "--prompt-column"),
        ({"prompt": "a", "messages": []}, "both"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "robot"),
        ({"prompt": "a", "beams": 0}, "beams"),
        ({"prompt": "a", "score_fn": "print"}, "function"),
    ],
)
def test_a_row_that_cannot_be_used_says_why(row, cause):
    assert cause in str(request_for(row))
    assert isinstance(request_for(row), BeamchatError)


def test_the_prompt_is_tidied_but_the_field_is_kept_as_written():
    (row,) = read_rows("a.csv", "n,prompt\n1, cafe\u0301 \n")
    assert (row.request.prompt[0]["content"], row.record.fields["prompt"]) == (
        "café",
        " cafe\u0301 ",
    )
    assert prompts("a.jsonl", jsonl({"prompt": "  indented\n"})) == ["  indented\n"]


def test_one_notice_names_all_the_fields_taken_as_options(batch, capsys, tmp_path):
    rows = [{"city": "Oslo", "seed": 1}, {"city": "Bern", "stop": "Central", "system": "metro"}]
    (tmp_path / "in.jsonl").write_text(jsonl(*rows))
    assert batch("in.jsonl", template="Describe {city}") == 0
    [notice] = [line for line in capsys.readouterr().err.splitlines() if "--no-row-options" in line]
    assert "'seed', 'stop', 'system'" in notice


@pytest.mark.parametrize(
    "field", [{"temperature": 21}, {"temperature": -4}, {"top": "shirt"}, {"quote": "To be"}]
)
def test_a_value_that_no_one_could_mean_as_an_option_is_an_error(field):
    row, notices = {"city": "Oslo", "system": "metro", **field}, []
    error = request_for(row, template="{city}")
    assert isinstance(error, BeamchatError)
    assert "--no-row-options" in str(error) and next(iter(field)) in str(error)
    as_data = request_for(row, template="{city}", no_row_options=True, notices=notices)
    assert as_data == request_for({"city": "Oslo"}, template="{city}")
    assert not notices


def test_a_template_in_undecodable_bytes_is_refused():
    with pytest.raises(UsageError, match="--template has bytes that are not UTF-8"):
        read_rows("a.txt", "a\n", template="\udcc3\udce4\udce5: {text}")
