import json
from pathlib import Path

import pytest

from beamchat.chat.commands.request_file import read_request_file
from beamchat.chat.errors import InputError

HI = {"role": "user", "content": "Hi"}
JSON = {"response_format": {"type": "json_object"}}
OBJECT = {"json_schema": {"type": "object"}}


@pytest.mark.parametrize("content", [[HI], {"model": "x", "messages": [HI]}])
def test_a_file_holds_a_list_or_a_request(tmp_path, content):
    (tmp_path / "chat.json").write_text(json.dumps(content), encoding="utf-16")
    assert read_request_file(tmp_path / "chat.json", print) == ([HI], {}, None)


def test_a_files_options_are_honoured(tmp_path):
    body = {"messages": [HI], "max_tokens": 9, "n": 7, **JSON}
    (tmp_path / "chat.json").write_text(json.dumps(body))
    _, options, _ = read_request_file(tmp_path / "chat.json", pytest.fail)
    assert options == {"max_new_tokens": 9, "top": 7, "beams": 7, **OBJECT}


def test_a_file_that_is_not_unicode_gets_a_notice(tmp_path):
    messages, notices = [{"role": "user", "content": "Où est le café ?"}], []
    (tmp_path / "chat.json").write_text(json.dumps(messages, ensure_ascii=False), "cp1252")
    assert read_request_file(tmp_path / "chat.json", notices.append) == (messages, {}, None)
    assert "1252" in notices[0]


def test_a_saved_chat_needs_no_notice():
    saved = Path(__file__).parents[2] / "fixtures/conversations/version-1.json"
    assert read_request_file(saved, pytest.fail) == (
        json.loads(saved.read_bytes())["messages"],
        {},
        None,
    )


@pytest.mark.parametrize("content", ["{}", "[1]", "[", json.dumps({"messages": [HI], "n": "x"})])
def test_a_bad_file_is_named(tmp_path, content):
    (tmp_path / "chat.json").write_text(content)
    with pytest.raises(InputError, match=r"chat\.json"):
        read_request_file(tmp_path / "chat.json", print)


def test_a_value_that_was_once_ignored_is_passed_over(tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps({"messages": [HI], "top_p": 1.5}))
    notices = []
    assert read_request_file(tmp_path / "chat.json", notices.append) == ([HI], {}, None)
    assert '"top_p"' in notices[0]
