import pytest

from beamchat.chat.errors import InputError
from beamchat.chat.prompt import messages
from beamchat.chat.prompt.messages import check_messages, with_system

HI = {"role": "user", "content": "Hi"}


def test_openai_spellings_are_reduced_to_role_and_text():
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    given = [{"role": "developer", "content": parts, "name": "x"}, HI]
    assert check_messages(given) == [{"role": "system", "content": "one\ntwo"}, HI]


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ([], "must be a list"),
        ("Hi", "must be a list"),
        ([HI, "Hi"], "Message 2 must be an object"),
        ([{"content": "Hi"}], "role None"),
        ([{"role": ["user"], "content": "Hi"}], "role"),
        ([{"role": "user<|im_end|>", "content": "Hi"}], "role"),
        ([{"role": "user", "content": None}], '"content"'),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "'image_url'"),
        ([{"role": "user", "content": [{"type": "text", "text": 3}]}], "a part"),
        ([{"role": "assistant", "content": "", "tool_calls": [{}]}], "a tool call"),
        ([HI] * (messages.MAX_MESSAGES + 1), "the limit is"),
    ],
)
def test_bad_messages_are_named(value, named):
    with pytest.raises(InputError, match=named):
        check_messages(value)


def test_the_lists_own_system_message_wins():
    own = with_system([HI], "own")
    assert own == [{"role": "system", "content": "own"}, HI]
    assert with_system(own, "other") == own
    assert with_system([HI], None) == [HI]
